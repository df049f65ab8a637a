package blockstore

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A file doubles between looks at the free space, within these bounds.
const (
	minGrowth = 1 << 20
	maxGrowth = 8 << 20
)

// smallFile is how much a file may take on the look at the free space that began its output.
const smallFile = 16 << 10

// checkInterval is how many bytes a writer takes between looks at whether its
// shuffle has been removed.
const checkInterval = 256 << 10

// A temp is a file being written. Unless the store is private, it is locked for as
// long as it is open, which tells sweepers in any process that its writer lives.
type temp struct {
	disk     *disk
	name     string
	shuffle  shuffle.ID // that it is written for
	file     *vfs.File
	size     int64
	credit   int64 // bytes it may take before the next look at the free space
	reserved bool  // it may own blocks past its end
	gone     atomic.Bool
}

// createTempFor makes a file that a removal of the shuffle takes away.
func (d *disk) createTempFor(id shuffle.ID) (*temp, error) {
	t, err := d.createTemp(tempPrefix(shuffle.ShuffleScope(id)))
	if err == nil {
		t.shuffle = id
	}
	return t, err
}

func (d *disk) createTemp(prefix string) (*temp, error) {
	const tries = 8
	for range tries {
		t := &temp{disk: d, name: tempDir + "/" + prefix + randomName()}
		err := d.withRepair(func() (err error) {
			t.file, err = d.fs.Create(t.name)
			return err
		})
		if err != nil {
			return nil, d.report(err)
		}
		ours, err := t.claim()
		if ours {
			return t, nil
		}
		t.drop()
		if err != nil {
			return nil, d.report(err)
		}
	}
	return nil, shuffle.ErrBusy.Errorf("new files in %q keep being deleted", d.fs.Abs(tempDir))
}

// lock locks a new file. Until then it looks abandoned, so a sweeper may have
// been quicker.
func (t *temp) lock() (bool, error) {
	if locked, err := t.file.TryLock(); !locked {
		return false, err
	}
	if err := t.disk.fs.Exists(t.name); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, nil
}

// claim keeps sweepers off a new file, and leaves it for Close to delete.
func (t *temp) claim() (bool, error) {
	s := t.disk.store
	if !s.opts.Private {
		if locked, err := t.lock(); !locked {
			return false, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.temps == nil {
		return false, errClosed
	}
	s.temps[t] = none{}
	return true, nil
}

var errRemovedUnderWriter = shuffle.ErrRemoved.Errorf("the shuffle or its app was removed while the output was being written")

// check fails if the file can no longer be committed. A removal in any process
// renames it, or on a full disk deletes it.
func (t *temp) check() error {
	err := t.disk.fs.Exists(t.name)
	if !errors.Is(err, fs.ErrNotExist) {
		return t.blame(err)
	}
	if _, absent := t.disk.fs.Stat(t.name + voidSuffix); absent == nil {
		return errRemovedUnderWriter
	}
	if _, err := t.disk.tombstones(t.shuffle); err != nil {
		return t.blame(err)
	}
	return t.blame(fmt.Errorf("the file was deleted while it was being written: %w", err))
}

// write appends b, unless that would take the disk below its floor.
func (t *temp) write(b []byte) error {
	size := t.size + int64(len(b))
	if size/checkInterval != t.size/checkInterval {
		if err := t.check(); err != nil {
			return err
		}
	}
	err := t.blame(t.grow(b))
	if errors.Is(err, shuffle.ErrNoSpace) {
		t.disk.wanted.Store(size)
	}
	return err
}

func (t *temp) grow(b []byte) error {
	n := int64(len(b))
	if n > t.credit {
		room, err := t.disk.roomFor(n)
		if err != nil {
			return err
		}
		t.credit = max(n, min(room/8, max(t.size, minGrowth), maxGrowth)) // others share the room
		if t.size > minGrowth/2 {
			t.reserved = t.file.Reserve(t.size, t.credit) || t.reserved
		}
	}
	t.credit, t.size = t.credit-n, t.size+n
	return t.file.Write(b)
}

// trim gives back the blocks that were reserved and not needed.
func (t *temp) trim() error {
	if !t.reserved {
		return nil
	}
	return t.blame(t.file.Truncate(t.size))
}

// blame is disk.report for a file that Store.Close may have closed.
func (t *temp) blame(err error) error {
	if err != nil && t.disk.store.life.Err() != nil {
		return errClosed
	}
	return t.disk.report(err)
}

// forget gives up the file, and reports whether it was still to be given up.
func (t *temp) forget() bool {
	s := t.disk.store
	s.mu.Lock()
	delete(s.temps, t)
	s.mu.Unlock()
	t.disk.incoming.remove(t)
	return !t.gone.Swap(true)
}

// discard closes and deletes the file, unless it is nil or has been published.
func (t *temp) discard() error {
	switch {
	case t == nil || !t.forget():
		return nil
	case t.disk.hung():
		go func() { _ = t.delete() }() // it ends when the disk answers
		return nil
	}
	return t.delete()
}

// drop is discard for when another outcome matters more. A sweeper gets what it
// fails to delete.
func (t *temp) drop() { _ = t.discard() }

func (t *temp) delete() error {
	_ = t.file.Close() // its bytes are not wanted
	err := t.disk.fs.Remove(t.name)
	if errors.Is(err, fs.ErrNotExist) {
		err = t.disk.fs.Remove(t.name + voidSuffix)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return t.disk.report(err)
}

// publish moves the file to its final name. The caller holds the disk's lock,
// which keeps sweepers off the file once closing has unlocked it.
func (t *temp) publish(name string) error {
	if err := t.file.Close(); err != nil { // some file systems report failed writes only now
		return err
	}
	err := t.disk.fs.Rename(t.name, name)
	if err == nil {
		t.forget()
	} else if _, absent := t.disk.fs.Stat(t.name + voidSuffix); absent == nil {
		return errRemovedUnderWriter
	}
	return err
}
