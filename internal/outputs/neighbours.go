package outputs

import (
	"sync"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// Reading a tiny block costs mostly the system call. Reducers start in the order
// of their partitions, so the block's neighbours are often wanted next, and one
// call can bring them too.
const (
	windowedBlock           = 2 << 10 // the largest block that gains by it
	leastWindow, mostWindow = 4 << 10, 16 << 10
	windowMemory            = 16 << 20 // of a cache

	// A window must earn its reads. Two hits pay for one; with no hits, one miss
	// in sixteen tries again.
	missCredit, hitCredit = 1, 8
	fillCost, maxCredit   = 16, 64
	firstCredit           = fillCost - 2*missCredit
)

// A window is an aligned part of a file, kept for as long as the file is open.
type window struct {
	mu     sync.Mutex
	buf    *bufpool.Buffer
	start  int64
	length int // that was read, of buf
	credit int
}

// ReadNearby is ReadNow for a block whose neighbours may be wanted soon.
func (f *File) ReadNearby(p []byte, offset int64) bool {
	return len(p) <= windowedBlock && f.entry.access != accessBlind && f.readWindow(p, offset) || f.ReadNow(p, offset)
}

func (f *File) readWindow(p []byte, offset int64) bool {
	w := &f.window
	if !w.mu.TryLock() {
		return false
	}
	defer w.mu.Unlock()
	size := f.windowSize()
	within := int(offset & int64(size-1))
	start, end := offset-int64(within), within+len(p)
	switch {
	case end > size:
		return false
	case start == w.start && end <= w.length:
		w.credit = min(w.credit+hitCredit, maxCredit)
	case w.credit < fillCost || start == w.start-int64(size): // a straggler must not pull it back
		w.credit = min(w.credit+missCredit, maxCredit)
		return false
	default:
		if w.credit -= fillCost; !f.fillWindow(start, size) || end > w.length {
			return false
		}
	}
	copy(p, w.buf.B[within:end])
	return true
}

// windowSize returns a power of two, which is smaller the more files are open.
func (f *File) windowSize() int {
	if f.window.buf != nil {
		return len(f.window.buf.B)
	}
	size, files := mostWindow, f.cache.kept.Load()
	for size > leastWindow && files*int64(size) > windowMemory {
		size /= 2
	}
	return size
}

func (f *File) fillWindow(start int64, size int) bool {
	w := &f.window
	if w.buf == nil {
		if f.cache.windowBytes.Add(int64(size)) > windowMemory {
			f.cache.windowBytes.Add(-int64(size))
			return false
		}
		w.buf = bufpool.Get(size)
	}
	w.start, w.length = start, f.readSome(w.buf.B, start)
	return true
}

func (f *File) dropWindow() {
	if f.window.buf != nil {
		f.cache.windowBytes.Add(-int64(len(f.window.buf.B)))
		bufpool.Put(f.window.buf)
	}
}
