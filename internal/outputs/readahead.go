package outputs

import (
	"sync"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/disk"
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
	// awaitStride is the distance between the bytes that awaitPages reads.
	awaitStride = 64 << 10
)

// Warm waits until the extent is in memory. It runs as a job of the queue. If the extent
// is not there yet, the chunks that it lies in are read whole.
func (f *File) Warm(e shuffle.Extent, queue *disk.Queue) error {
	how, chunks := f.entry.access, &f.entry.chunks
	switch {
	case e.Length == 0 || how == accessMemory:
		return nil
	case how == accessCachestat && f.inPageCache(e):
		return f.Failure(f.awaitPages(e))
	case how != accessCachestat && chunks.has(e):
		if e.Length > awaitStride {
			f.Prefetch(e) // it may have been evicted since, and awaitPages reads only samples
		}
		return f.Failure(f.awaitPages(e))
	case how == accessCachestat:
		f.cache.misses.note() // before any page is on its way
	}

	// The worker waits for the bytes of needed, and only asks for those of ahead.
	needed := f.widen(e, chunkSize)
	ahead := needed
	if !queue.Shared() && f.followsReadChunk(needed) { // long reads would keep other apps waiting
		ahead = f.widen(e, longRead)
	}
	if how != accessCachestat { // which must know what it has read, since it cannot ask later
		needed = ahead
	}
	queue.Start(func() {
		// Of this the kernel reads what fits in one request, so it costs no further one.
		f.advise(ahead)
		f.Prefetch(needed)
	})
	var last [1]byte
	wasCold := how != accessNoWait || f.handle.readNow(last[:], needed.Offset+needed.Length-1, how) == 0
	var err error
	if wasCold && (how != accessCachestat || !f.inPageCache(needed)) {
		err = f.readThrough(needed) // whatever the kernel has ignored of the advice
	} else {
		err = f.awaitPages(needed)
	}
	if err != nil {
		return f.Failure(f.readThrough(e)) // a fault in a neighbour must not fail this block
	}
	if how != accessCachestat {
		chunks.add(needed, f.entry.size)
		// A fast disk can answer the advice before the probe, so a file that has just
		// missed stays cold. Otherwise each new chunk would cost a miss on an event loop.
		chunks.cold.Store(wasCold || chunks.cold.Load() && f.cache.misses.any())
	}
	return nil
}

// widen returns the chunks that an extent lies in, and as many more as make least bytes.
func (f *File) widen(e shuffle.Extent, least int64) shuffle.Extent {
	start, end := e.Offset/chunkSize*chunkSize, (e.Offset+e.Length+chunkSize-1)/chunkSize*chunkSize
	return shuffle.Extent{Offset: start, Length: min(max(end, start+least), f.entry.size) - start}
}

// followsReadChunk reports whether the byte before an extent has been read.
func (f *File) followsReadChunk(e shuffle.Extent) bool {
	before := shuffle.Extent{Offset: e.Offset - 1, Length: 1}
	switch {
	case e.Offset == 0:
		return false
	case f.entry.access == accessCachestat:
		return f.inPageCache(before)
	}
	return f.entry.chunks.has(before)
}

// Prefetch starts to read an extent, where the system can, and does not wait for it.
func (f *File) Prefetch(e shuffle.Extent) {
	for done := int64(0); done < e.Length; done += chunkSize {
		f.advise(shuffle.Extent{Offset: e.Offset + done, Length: e.Length - done})
	}
}

// awaitPages waits for an extent that is in memory or on its way there, by reading
// all of a short one, and of a long one the last byte of every awaitStride.
func (f *File) awaitPages(e shuffle.Extent) error {
	if e.Length <= awaitStride {
		buf := bufpool.Get(int(e.Length))
		defer bufpool.Put(buf)
		return f.readFull(buf.B, e.Offset)
	}
	var b [1]byte
	for at, end := e.Offset, e.Offset+e.Length; at < end; {
		at = min((at/awaitStride+1)*awaitStride, end)
		if err := f.readFull(b[:], at-1); err != nil {
			return err
		}
	}
	return nil
}

// A chunkSet remembers which chunks of a file the workers have read of late, where
// the kernel will not say.
type chunkSet struct {
	cold atomic.Bool // chunks that are not in the set are probably not in memory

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
