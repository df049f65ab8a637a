package blockstore

import (
	"context"
	"errors"
	"io/fs"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
)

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
	if errors.Is(err, fs.ErrNotExist) { // the directory that it is to go to was deleted
		err = d.withRepair(func() error { return d.fs.Rename(from, to) })
	}
	if vfs.IsFull(err) || vfs.IsDenied(err) || isMissing(err) {
		return d.fs.RemoveAll(from)
	}
	return err
}

// trash removes a name at once, and returns its entry in the trash. The slow work
// of deleting is left to deleteTrash, which needs no lock.
func (d *disk) trash(name string) (entry string, err error) {
	entry = randomName()
	return entry, d.displace(name, trashDir+"/"+entry)
}

// discard is trash for a caller that leaves the deleting to a sweep.
func (d *disk) discard(name string) error {
	_, err := d.trash(name)
	return err
}

// emptyTrash deletes all that has been removed, by any process.
func (d *disk) emptyTrash(ctx context.Context) error {
	entries, err := call(ctx, d, func() ([]string, error) { return d.names(trashDir) }, nil)
	if err != nil {
		return d.report(err)
	}
	return d.deleteTrash(ctx, entries)
}

// deleteTrash deletes entries of the trash, file by file so that a long job is
// not taken for a hung disk. Other processes may be doing the same.
func (d *disk) deleteTrash(ctx context.Context, entries []string) error {
	remove := func(name string) error { return d.do(ctx, func() error { return d.fs.RemoveAll(name) }) }
	for _, entry := range entries {
		entry = trashDir + "/" + entry
		names, err := call(ctx, d, func() ([]string, error) { return d.names(entry) }, nil)
		for i := 0; err == nil && i < len(names); i++ {
			err = remove(entry + "/" + names[i])
		}
		if err == nil {
			err = remove(entry)
		}
		if err != nil && !errors.Is(err, fs.ErrPermission) { // another user's is for that user to delete
			return d.report(err)
		}
	}
	return nil
}
