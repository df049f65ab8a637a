package outputs

import (
	"sync"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// Reading a tiny block costs mostly the system call. Reducers start in the order
// of their partitions, so the block's neighbours are often wanted next, and one
// call can bring them too.
const (
	windowBytes   = 16 << 10
	windowedBlock = 2 << 10 // the largest block that gains by it
	maxWindows    = 256     // in a cache: 4 MiB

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
	length int
	credit int
}

// ReadNearby is ReadNow for a block whose neighbours may be wanted soon.
func (f *File) ReadNearby(p []byte, offset int64) bool {
	return len(p) <= windowedBlock && f.entry.access != accessBlind && f.readWindow(p, offset) || f.ReadNow(p, offset)
}

func (f *File) readWindow(p []byte, offset int64) bool {
	w, within := &f.window, int(offset%windowBytes)
	start, end := offset-int64(within), within+len(p)
	if end > windowBytes || !w.mu.TryLock() {
		return false
	}
	defer w.mu.Unlock()
	switch {
	case start == w.start && end <= w.length:
		w.credit = min(w.credit+hitCredit, maxCredit)
	case w.credit < fillCost || start == w.start-windowBytes: // a straggler must not pull it back
		w.credit = min(w.credit+missCredit, maxCredit)
		return false
	default:
		if w.credit -= fillCost; !f.fillWindow(start) || end > w.length {
			return false
		}
	}
	copy(p, w.buf.B[within:end])
	return true
}

func (f *File) fillWindow(start int64) bool {
	w := &f.window
	if w.buf == nil {
		if f.cache.windows.Add(1) > maxWindows {
			f.cache.windows.Add(-1)
			return false
		}
		w.buf = bufpool.Get(windowBytes)
	}
	w.start, w.length = start, f.readSome(w.buf.B, start)
	return true
}

func (f *File) dropWindow() {
	if f.window.buf != nil {
		bufpool.Put(f.window.buf)
		f.cache.windows.Add(-1)
	}
}
