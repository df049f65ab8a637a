package outputs

import (
	"sync"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// Reading a tiny block from the page cache costs mostly the system call. Reducers
// start in the order of their partitions, so the block's neighbours are often wanted
// next, and one call can bring them too.
const (
	tinyBlock                       = 2 << 10 // the largest block that gains by it
	leastNeighbours, mostNeighbours = 1 << 10, 16 << 10
	neighbourMemory                 = 16 << 20 // of a cache

	// A buffer is refilled only if it has been useful. Two hits pay for one fill; with
	// no hits, one miss in sixteen tries again.
	missCredit, hitCredit = 1, 8
	fillCost, maxCredit   = 16, 64
	firstCredit           = fillCost - 2*missCredit
)

// A neighbourBuffer is a copy of an aligned part of a file, kept for as long as the
// file is open.
type neighbourBuffer struct {
	mu     sync.Mutex
	buf    *bufpool.Buffer
	start  int64
	length int // that was read, of buf
	credit int
}

// ReadNearby fills p from memory, and reports whether it could. The blocks beside
// it are expected to be read soon.
func (f *File) ReadNearby(p []byte, offset int64) bool {
	if f.InMemory() {
		return f.ReadFull(p, offset) == nil
	}
	return len(p) == 0 || len(p) <= tinyBlock && !f.Blocking() && f.readBuffered(p, offset) || f.readNow(p, offset)
}

func (f *File) readBuffered(p []byte, offset int64) bool {
	b := &f.neighbours
	if !b.mu.TryLock() {
		return false
	}
	defer b.mu.Unlock()
	size := f.neighbourSize()
	within := int(offset & int64(size-1))
	start, end := offset-int64(within), within+len(p)
	switch {
	case end > size:
		return false
	case start == b.start && end <= b.length:
		b.credit = min(b.credit+hitCredit, maxCredit)
	case b.credit < fillCost || start == b.start-int64(size): // a straggler must not pull it back
		b.credit = min(b.credit+missCredit, maxCredit)
		return false
	default:
		b.credit -= fillCost
		f.fillNeighbours(start, size)
		if end > b.length {
			return false
		}
	}
	copy(p, b.buf.B[within:end])
	return true
}

// neighbourSize returns a power of two, which is smaller the more files are open.
func (f *File) neighbourSize() int {
	if f.neighbours.buf != nil {
		return len(f.neighbours.buf.B)
	}
	size, files := mostNeighbours, f.cache.files.kept.Load()
	for size > leastNeighbours && files*int64(size) > neighbourMemory {
		size /= 2
	}
	return size
}

func (f *File) fillNeighbours(start int64, size int) {
	b := &f.neighbours
	if b.buf == nil {
		total := f.cache.neighbourBytes.Add(int64(size))
		if total > neighbourMemory {
			f.cache.neighbourBytes.Add(-int64(size))
			return
		}
		b.buf = bufpool.Get(size)
	}
	b.start, b.length = start, 0
	if n := min(int64(size), f.entry.size-start); n > 0 && f.readNow(b.buf.B[:n], start) {
		b.length = int(n)
	}
}

func (f *File) dropNeighbours() {
	if buf := f.neighbours.buf; buf != nil {
		f.cache.neighbourBytes.Add(-int64(len(buf.B)))
		bufpool.Put(buf)
	}
}
