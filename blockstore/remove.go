package blockstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Remove deletes the outputs in scope and returns how many there were.
//
// Removing an app or a shuffle, even one with no outputs, leaves a tombstone:
// writers under way fail with [shuffle.ErrRemoved], and so do new writers and
// readers until Options.TombstoneTTL has passed. Removing a single output leaves
// none, so its name can be written again at once.
//
// If a disk fails, Remove clears the others and returns their count with the
// error. It is safe to repeat, and must succeed before the name is used again.
func (s *Store) Remove(ctx context.Context, scope shuffle.Scope) (int, error) {
	if _, err := namedApp(scope); err != nil {
		return 0, err
	}
	h, err := s.lock(ctx)
	if err != nil {
		return 0, err
	}
	if _, one := scope.Output(); !one && len(h.locks) > 1 {
		// A removal that is cut short gets finished only on disks that have its
		// tombstone. What the others kept would win against the name's next writers.
		_ = h.each(context.WithoutCancel(ctx), func(d *disk) error { // remove meets any error again
			return errors.Join(d.bury(scope), d.voidWriters(scope))
		})
	}
	removed, err := 0, h.missed
	var cleared []*disk
	for _, l := range h.locks {
		n, failed := under(ctx, l, func() (int, error) { return l.remove(scope) }, nil)
		removed, err = removed+n, errors.Join(err, failed)
		if failed == nil {
			cleared = append(cleared, l.disk)
		}
	}
	h.release()
	for _, d := range cleared {
		err = errors.Join(err, d.emptyTrash(ctx))
	}
	if err != nil {
		return removed, fmt.Errorf("removing %v: %w", scope, err)
	}
	return removed, nil
}

func namedApp(scope shuffle.Scope) (string, error) {
	app, ok := scope.App()
	if !ok {
		return "", shuffle.ErrInvalid.Errorf("the scope must name an app, a shuffle or an output")
	}
	return app, scope.Validate()
}

func (d *disk) remove(scope shuffle.Scope) (int, error) {
	if id, ok := scope.Output(); ok {
		return d.dropOutput(id, d.trash)
	}
	// A disk that is too full for a tombstone is the one most in need of clearing.
	buryErr := d.bury(scope)
	if buryErr != nil && !vfs.IsFull(buryErr) {
		return 0, buryErr
	}
	if err := d.voidWriters(scope); err != nil {
		return 0, err
	}
	n, err := d.drop(scope)
	if err == nil && buryErr != nil {
		names, _ := d.names(trashDir) // if this frees nothing, bury says so
		for _, name := range names {
			_ = d.fs.RemoveAll(trashDir + "/" + name)
		}
		err = d.bury(scope)
	}
	if err != nil {
		return n, err
	}
	return n, d.syncDirs(removedDir)
}

// voidWriters takes their files from the writers in scope, so that they cannot
// commit even after the tombstone has gone.
func (d *disk) voidWriters(scope shuffle.Scope) error {
	names, err := d.names(tempDir)
	prefix := tempPrefix(scope)
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && !strings.HasSuffix(name, voidSuffix) {
			err = errors.Join(err, d.displace(tempDir+"/"+name, tempDir+"/"+name+voidSuffix))
		}
	}
	return err
}

// displace moves something out of the way, or deletes it where it cannot be
// moved: on a full disk, or on Windows while a file beneath it is open.
func (d *disk) displace(from, to string) error {
	err := d.fs.Rename(from, to)
	if err == nil {
		return nil
	}
	if _, absent := d.fs.Stat(from); errors.Is(absent, fs.ErrNotExist) {
		return d.mounted()
	}
	if vfs.IsFull(err) || vfs.IsDenied(err) || isMissing(err) {
		return d.fs.RemoveAll(from)
	}
	return err
}

// trash removes a name at once. The slow work of deleting is left to emptyTrash,
// which needs no lock.
func (d *disk) trash(name string) error { return d.displace(name, trashDir+"/"+randomName()) }

// dropOutput removes one output, the index first, and returns 1 if it was there.
func (d *disk) dropOutput(id shuffle.OutputID, dispose func(data string) error) (n int, err error) {
	switch err := d.fs.Remove(outputFile(id, indexSuffix)); {
	case err == nil:
		n = 1
	case errors.Is(err, vfs.ErrNotPlain):
		return 0, nil
	case !errors.Is(err, fs.ErrNotExist):
		return 0, err
	}
	if err := dispose(outputFile(id, dataSuffix)); err != nil {
		return n, err
	}
	if d.fs.Remove(shuffleDir(id.ID)) == nil { // it fails unless this was the last
		_ = d.fs.Remove(appDir(id.App))
	}
	return n, d.syncShuffle(id.ID)
}

// drop removes the shuffles in scope, and returns how many outputs they had.
func (d *disk) drop(scope shuffle.Scope) (n int, err error) {
	app, _ := scope.App()
	ids, err := d.shuffles(app, scope)
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	for _, id := range ids {
		names, err := d.fs.Names(shuffleDir(id))
		if isMissing(err) {
			continue
		}
		if err == nil {
			err = d.trash(shuffleDir(id))
		}
		if err != nil {
			return n, err
		}
		n += len(parseOutputFiles(id, names, indexSuffix))
	}
	_ = d.fs.Remove(appDir(app)) // it fails unless it is empty
	return n, d.syncDirs(appDir(app), ".")
}

// emptyTrash deletes what has been removed, file by file so that a long job is
// not taken for a hung disk. Other processes may be doing the same.
func (d *disk) emptyTrash(ctx context.Context) error {
	list := func(dir string) ([]string, error) {
		return call(ctx, d, func() ([]string, error) { return d.names(dir) }, nil)
	}
	remove := func(name string) error { return d.do(ctx, func() error { return d.fs.RemoveAll(name) }) }
	entries, err := list(trashDir)
	for _, entry := range entries {
		entry = trashDir + "/" + entry
		names, failed := list(entry)
		for i := 0; failed == nil && i < len(names); i++ {
			failed = remove(entry + "/" + names[i])
		}
		if failed == nil {
			failed = remove(entry)
		}
		if failed != nil && !errors.Is(failed, fs.ErrPermission) { // another user's is for that user to delete
			return d.report(failed)
		}
	}
	return d.report(err)
}
