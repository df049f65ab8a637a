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
	ctx = bounded(ctx)
	s.countRemoval(scope, 1)
	defer s.countRemoval(scope, -1)
	h, err := s.lockIf(ctx, func() bool { return s.mayBeOnDisk(scope) })
	if err != nil {
		return 0, err
	}
	if _, one := scope.Output(); !one && len(h.locks) > 1 && !s.opts.Private {
		// A removal that is cut short gets finished only on disks that have its
		// tombstone. What the others kept would win against the name's next writers.
		_ = h.each(context.WithoutCancel(ctx), func(d *disk) error { // remove meets any error again
			return errors.Join(d.bury(scope), d.voidWriters(scope))
		})
	}
	removals, failures := make([]removal, len(h.locks)), make([]error, len(h.locks))
	for i, l := range h.locks {
		removals[i], failures[i] = under(ctx, l, func() (removal, error) { return l.remove(scope) }, nil)
	}
	locks, err := h.locks, h.missed
	removed := s.removeFromTable(scope)
	if err == nil && errors.Join(failures...) == nil {
		s.noteOffDisk(scope)
	}
	h.release()
	for i, l := range locks {
		for failures[i] == nil && len(removals[i].pending) > 0 {
			var batch removal
			pending := removals[i].pending
			batch, failures[i] = locked(ctx, l.disk, func() (removal, error) { return l.resume(scope, pending) })
			removals[i].add(batch)
		}
	}
	for i, l := range locks {
		if failures[i] == nil {
			failures[i] = l.deleteTrash(ctx, removals[i].trash)
		}
		removed, err = removed+removals[i].outputs, errors.Join(err, failures[i])
	}
	if err != nil {
		return removed, fmt.Errorf("removing %v: %w", scope, err)
	}
	return removed, nil
}

// removeFromTable is the part of a removal that needs no disk, and returns how many
// outputs were in memory. It follows the tombstones on disk, so that a new draft
// either finds one or is voided here.
func (s *Store) removeFromTable(scope shuffle.Scope) int {
	if _, one := scope.Output(); !one {
		if s.opts.Private {
			s.table.bury(scope)
		}
		s.table.voidDrafts(scope)
	}
	return s.table.drop(scope, row.inMemory)
}

// noteOffDisk records that no disk has an output in scope any more.
func (s *Store) noteOffDisk(scope shuffle.Scope) {
	s.table.drop(scope, row.onDisk)
	s.quota.removed(scope)
}

func (s *Store) countRemoval(scope shuffle.Scope, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removing[scope] += change
	if s.removing[scope] == 0 {
		delete(s.removing, scope)
	}
}

// isRemoving reports whether a call of Remove is at work on the scope. A sweep
// leaves that one alone, since the call counts what it finds.
func (s *Store) isRemoving(scope shuffle.Scope) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.removing[scope] > 0
}

// removalBatch is how many shuffles Remove, or outputs Discard, takes from a disk
// before it lets others have the lock.
const removalBatch = 64

// A removal is the progress of Remove on one disk.
type removal struct {
	outputs int
	trash   []string     // the entries that it has put there
	pending []shuffle.ID // the shuffles that are left for later batches
}

func (r *removal) add(batch removal) {
	r.outputs += batch.outputs
	r.trash = append(r.trash, batch.trash...)
	r.pending = batch.pending
}

func namedApp(scope shuffle.Scope) (string, error) {
	app, ok := scope.App()
	if !ok {
		return "", shuffle.ErrInvalid.Errorf("the scope must name an app, a shuffle or an output")
	}
	return app, scope.Validate()
}

// remove does the first batch of a removal.
func (d *disk) remove(scope shuffle.Scope) (r removal, err error) {
	if id, ok := scope.Output(); ok {
		r.outputs, err = d.dropOutput(id, func(data string) error {
			entry, err := d.trash(data)
			r.trash = []string{entry}
			return err
		})
		return r, err
	}
	app, _ := scope.App()
	if d.store.opts.Private { // its table has the tombstones and the writers
		ids, err := d.shuffles(app, scope)
		if err != nil {
			return r, err
		}
		return d.dropShuffles(ids, len(ids))
	}
	// A disk that is too full for a tombstone is the one most in need of clearing.
	buryErr := d.bury(scope)
	if buryErr != nil && !vfs.IsFull(buryErr) {
		return r, buryErr
	}
	if err := d.voidWriters(scope); err != nil {
		return r, err
	}
	ids, err := d.shuffles(app, scope)
	if err != nil {
		return r, err
	}
	batch := removalBatch
	if buryErr != nil {
		batch = len(ids) // no tombstone keeps writers out between batches
	}
	r, err = d.dropShuffles(ids, batch)
	if err == nil && buryErr != nil {
		names, _ := d.names(trashDir) // if this frees nothing, bury says so
		for _, name := range names {
			_ = d.fs.RemoveAll(trashDir + "/" + name)
		}
		err = d.bury(scope)
	}
	if err != nil {
		return r, err
	}
	return r, d.syncDirs(removedDir)
}

// resume does the next batch of a removal. If the tombstone has gone, whoever
// lifted it has finished the removal, and the names may be in use again.
func (d *disk) resume(scope shuffle.Scope, pending []shuffle.ID) (removal, error) {
	_, exists, err := d.tombstone(scope)
	if err != nil {
		return removal{}, err
	}
	if !exists {
		return removal{}, d.mounted()
	}
	return d.dropShuffles(pending, removalBatch)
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

// drop removes the shuffles in scope, from memory too, and leaves their files for a
// sweep to delete.
func (d *disk) drop(scope shuffle.Scope) error {
	d.store.table.drop(scope, row.inMemory)
	d.store.quota.removed(scope)
	app, _ := scope.App()
	ids, err := d.shuffles(app, scope)
	if err == nil {
		_, err = d.dropShuffles(ids, len(ids))
	}
	return err
}

// dropShuffles moves at most limit of an app's shuffles to the trash.
func (d *disk) dropShuffles(ids []shuffle.ID, limit int) (r removal, err error) {
	if len(ids) == 0 {
		return r, nil
	}
	limit = min(limit, len(ids))
	for _, id := range ids[:limit] {
		names, err := d.fs.Names(shuffleDir(id))
		if isMissing(err) {
			continue
		} else if err != nil {
			return r, err
		}
		entry, err := d.trash(shuffleDir(id))
		if err != nil {
			return r, err
		}
		r.outputs += len(parseOutputFiles(id, names, indexSuffix))
		r.trash = append(r.trash, entry)
	}
	r.pending = ids[limit:]
	if len(r.pending) > 0 {
		return r, nil
	}
	app := appDir(ids[0].App)
	_ = d.fs.Remove(app) // it fails unless it is empty
	return r, d.syncDirs(app, ".")
}
