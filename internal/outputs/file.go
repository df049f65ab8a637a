package outputs

import (
	"container/list"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A File is a counted reference to an output's open data file, or to its bytes in
// memory.
type File struct {
	handle
	memory     *shuffle.MemoryOutput // in place of the handle
	refs       atomic.Int32
	checkedAt  atomic.Int64 // when it was last seen not to be deleted
	entry      *entry
	cache      *Cache
	openedAt   time.Duration
	element    *list.Element // in openFiles.files, if it was ever kept
	neighbours neighbourBuffer
	seenChunks [4]atomic.Int64 // see KnownResident: a chunk's number, and when it was seen
}

func (c *Cache) newFile(e *entry, h handle, now time.Duration) *File {
	f := &File{handle: h, entry: e, cache: c, openedAt: now}
	f.neighbours.credit = firstCredit
	f.refs.Store(1)
	f.checkedAt.Store(int64(now))
	c.files.open.Add(1)
	return f
}

func (f *File) tryRetain() bool {
	for n := f.refs.Load(); n > 0; n = f.refs.Load() {
		retained := f.refs.CompareAndSwap(n, n+1)
		if retained {
			return true
		}
	}
	return false
}

// Retain adds a reference to one that the caller holds.
func (f *File) Retain() { f.refs.Add(1) }

// Release drops a reference. It does not wait for a disk.
func (f *File) Release() { f.release(false) }

func (f *File) release(mayWait bool) {
	refs := f.refs.Add(-1)
	if refs > 0 {
		return
	}
	if f.InMemory() {
		f.memory = nil
		memoryFiles.Put(f)
		return
	}
	// Closing waits only if the file was deleted, or is on a network.
	justOpened := f.element == nil && f.cache.Now()-f.openedAt < recheckAfter
	if mayWait || justOpened && !f.Blocking() {
		f.destroy()
	} else {
		f.cache.wg.Go(f.destroy)
	}
}

func (f *File) destroy() {
	f.close()
	f.dropNeighbours()
	f.cache.files.open.Add(-1)
}

// Kept reports whether the cache keeps the file open. Any other takes a descriptor
// beyond the cache's limit until it is released.
func (f *File) Kept() bool { return f.entry.file.Load() == f }

// Disk names the disk that the file is on.
func (f *File) Disk() string { return f.entry.disk }

// App names the app that the file belongs to.
func (f *File) App() string { return f.entry.key.Owner.Value().App }

// ReadFull fills p, waiting for the disk if need be.
func (f *File) ReadFull(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	if f.InMemory() {
		copy(p, f.memory.Data()[offset:])
		return nil
	}
	return f.Failure(f.readFull(p, offset))
}

// Failure gives an error from reading the file its Kind, with io.EOF for a file
// that ended early, and has the output opened anew next time.
func (f *File) Failure(err error) error {
	if err == nil {
		return nil
	}
	f.cache.Drop(f.entry.key)
	if errors.Is(err, io.EOF) {
		return shuffle.ErrCorrupt.Errorf("the data file is shorter than its index says")
	}
	return shuffle.ErrIO.Errorf("reading the data file: %w", err)
}
