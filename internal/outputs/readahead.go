package outputs

import (
	"sync"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A data file is read from its disk in aligned chunks. The partitions beside a block
// are wanted by other reducers, in whatever order those run, and a rented disk charges
// the same operation for 4 KiB as for a chunk.
const (
	chunkSize = 256 << 10
	// longRead is read at once from a file that is being read in order. A hard disk
	// takes little longer for it than for one chunk.
	longRead = 4 * chunkSize
)

// Warm waits until the extent is in memory. If it is not there yet, the chunks that
// it lies in are read whole; with readFar, and if the chunk before them was read too,
// so are the next few.
func (f *File) Warm(e shuffle.Extent, readFar bool) error {
	if e.Length == 0 || f.entry.access == accessMemory {
		return nil
	}
	chunks := &f.entry.chunks
	if f.entry.access == accessCachestat && f.cached(e) || f.entry.access != accessCachestat && chunks.has(e) {
		return f.Failure(f.awaitPages(e))
	}

	if f.entry.access == accessCachestat {
		f.cache.misses.note() // before any page is on its way
	}
	start, end := e.Offset/chunkSize*chunkSize, (e.Offset+e.Length+chunkSize-1)/chunkSize*chunkSize
	if readFar && e.Offset >= chunkSize && chunks.has(shuffle.Extent{Offset: start - 1, Length: 1}) {
		end = max(end, start+longRead)
	}
	wide := shuffle.Extent{Offset: start, Length: min(end, f.entry.size) - start}
	scratch := bufpool.Get(int(min(wide.Length, 64<<10)))
	defer bufpool.Put(scratch)
	waited, err := f.readThrough(wide, f.entry.access, scratch.B)
	if err != nil && wide != e {
		// The fault may lie in a neighbour, which must not fail this block.
		_, err = f.readThrough(e, accessBlocking, scratch.B)
		return f.Failure(err)
	}
	if err != nil {
		return f.Failure(err)
	}
	if waited {
		f.cache.misses.note()
	}
	if waited || f.entry.access != accessCachestat {
		chunks.add(wide, f.entry.size)
	}
	chunks.cold.Store(waited)
	return nil
}

// awaitPages waits for an extent that is in memory or on its way there, by reading
// all of a short one, and of a long one the last byte of every 64 KiB.
func (f *File) awaitPages(e shuffle.Extent) error {
	const stride = 64 << 10
	if e.Length <= stride {
		buf := bufpool.Get(int(e.Length))
		defer bufpool.Put(buf)
		return f.readFull(buf.B, e.Offset)
	}
	var b [1]byte
	for at, end := e.Offset, e.Offset+e.Length; at < end; {
		at = min((at/stride+1)*stride, end)
		if err := f.readFull(b[:], at-1); err != nil {
			return err
		}
	}
	return nil
}

// A chunkSet remembers which chunks of a file the workers have read of late.
type chunkSet struct {
	cold atomic.Bool // the last read of new chunks had to wait for the disk

	mu   sync.Mutex
	bits []uint64
}

func (s *chunkSet) add(e shuffle.Extent, fileSize int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bits == nil {
		s.bits = make([]uint64, fileSize/chunkSize/64+1)
	}
	for n := e.Offset / chunkSize; n*chunkSize < e.Offset+e.Length; n++ {
		s.bits[n/64] |= 1 << (n % 64)
	}
}

// has reports whether all chunks of an extent within the file are in the set.
func (s *chunkSet) has(e shuffle.Extent) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := e.Offset / chunkSize; n*chunkSize < e.Offset+e.Length; n++ {
		if s.bits == nil || s.bits[n/64]&(1<<(n%64)) == 0 {
			return false
		}
	}
	return true
}

func (s *chunkSet) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bits = nil
}
