package outputs

import (
	"container/list"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An access says what can be known about a file without waiting for its disk.
type access uint8

const (
	accessBlind  access = iota // nothing: every use goes to a worker first
	accessProbe                // a read can be told not to wait
	accessMemory               // the file lives in memory
)

// A File is a counted reference to an output's table and open data file.
type File struct {
	*Table
	handle
	refs    atomic.Int32
	checked atomic.Int64 // when it was last seen to be there
	entry   *entry
	cache   *Cache
	opened  time.Duration
	place   *list.Element // in Cache.files
	window  window
}

func (c *Cache) newFile(e *entry, h handle, now time.Duration) *File {
	f := &File{Table: &e.Table, handle: h, entry: e, cache: c, opened: now}
	f.window.credit = firstCredit
	f.refs.Store(1)
	f.checked.Store(int64(now))
	c.open.Add(1)
	return f
}

func (f *File) tryRetain() bool {
	for n := f.refs.Load(); n > 0; n = f.refs.Load() {
		if f.refs.CompareAndSwap(n, n+1) {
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
	if f.refs.Add(-1) > 0 {
		return
	}
	// Closing waits only if the file was deleted, or is on a network.
	if mayWait || f.entry.access != accessBlind && f.place == nil && f.cache.Now()-f.opened < recheckAfter {
		f.finish()
	} else {
		f.cache.wg.Go(f.finish)
	}
}

func (f *File) finish() {
	f.close()
	f.dropWindow()
	f.cache.open.Add(-1)
}

// Disk names the disk that the file is on.
func (f *File) Disk() string { return f.entry.disk }

// ReadFull fills p, waiting for the disk if need be.
func (f *File) ReadFull(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	return f.Failure(f.readFull(p, offset))
}

// Warm waits until the extent is in memory.
func (f *File) Warm(e shuffle.Extent) error {
	if e.Length == 0 {
		return nil
	}
	return f.Failure(f.warm(e))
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

// Verify checks b, the bytes of a Cut, against the stored checksums.
func (f *File) Verify(b []byte, first, piece, blocks int) error {
	for p := first; p < first+blocks && f.Checksums; p++ {
		n := min(f.Block(p).Length, int64(len(b)))
		if n > 0 && shuffle.Checksum(b[:n]) != f.Checksum(p, piece) {
			return shuffle.ErrCorrupt.Errorf("piece %d of partition %d fails its checksum as read from the disk", piece, p)
		}
		b = b[n:]
	}
	return nil
}
