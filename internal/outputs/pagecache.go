package outputs

import (
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An access says what can be learned about a file without waiting for its disk.
//
// The test of what is in memory is a read with RWF_NOWAIT. It works on anyone's file,
// and is not fooled by pages that are still on their way. But when it misses, it
// starts a small read from the disk, which wastes one of the disk's operations and
// can block on a full device queue. So once there have been misses, the read is tried
// only where it is likely to hit.
type access uint8

const (
	accessBlocking  access = iota // nothing: every use goes to a worker first
	accessNoWait                  // RWF_NOWAIT works; after a miss, trust only what workers have read
	accessCachestat               // RWF_NOWAIT works; after a miss, ask cachestat first
	accessMemory                  // the file lives in memory
)

// recentMisses knows whether any file has missed in the last second or two.
type recentMisses struct{ ticksLeft atomic.Int32 }

func (m *recentMisses) note()     { m.ticksLeft.Store(3) }
func (m *recentMisses) any() bool { return m.ticksLeft.Load() > 0 }

// tick is called once a second.
func (m *recentMisses) tick() {
	if left := m.ticksLeft.Load(); left > 0 {
		m.ticksLeft.CompareAndSwap(left, left-1)
	}
}

// likelyResident reports whether a read of the extent is worth trying without a worker.
func (f *File) likelyResident(e shuffle.Extent) bool {
	switch f.entry.access {
	case accessNoWait:
		return !f.entry.chunks.cold.Load() || f.entry.chunks.has(e)
	case accessCachestat:
		if !f.cache.misses.any() || f.inPageCache(e) {
			return true
		}
		f.cache.misses.note()
		return false
	}
	return f.entry.access == accessMemory
}

// noteMiss is called when bytes that seemed to be in memory were not.
func (f *File) noteMiss() {
	f.cache.misses.note()
	if f.entry.access == accessNoWait {
		f.entry.chunks.clear()
		f.entry.chunks.cold.Store(true)
	}
}

// readNow fills p from memory, and reports whether it could.
func (f *File) readNow(p []byte, offset int64) bool {
	if !f.likelyResident(shuffle.Extent{Offset: offset, Length: int64(len(p))}) {
		return false
	}
	if f.handle.readNow(p, offset, f.entry.access) < len(p) {
		f.noteMiss()
		return false
	}
	return true
}

// Resident reports whether the extent seems to be in memory, from a sample of its
// last byte in each chunk.
func (f *File) Resident(e shuffle.Extent, now time.Duration) bool {
	if f.KnownResident(e, now) {
		return true
	}
	if !f.likelyResident(e) {
		return false
	}
	var b [1]byte
	for at, end := e.Offset, e.Offset+e.Length; at < end; {
		at = min((at/chunkSize+1)*chunkSize, end)
		if f.handle.readNow(b[:], at-1, f.entry.access) == 0 {
			f.noteMiss()
			return false
		}
	}
	return true
}

// trustFor is how long a chunk that was seen in memory is taken to stay there.
const trustFor = 100 * time.Millisecond

// KnownResident reports whether the extent is known to be in memory without a probe of
// its own, because its whole chunk is. While nothing misses, no page is on its way from
// the disk, so cachestat's word is enough, and serves all the blocks of the chunk.
func (f *File) KnownResident(e shuffle.Extent, now time.Duration) bool {
	if f.entry.access == accessMemory {
		return true
	}
	n := e.Offset / chunkSize
	if f.entry.access != accessCachestat || (e.Offset+e.Length-1)/chunkSize != n || f.cache.misses.any() {
		return false
	}
	slot, stamp := &f.seenChunks[n%int64(len(f.seenChunks))], n<<32|int64(uint32(now/trustFor+1))
	if slot.Load() == stamp {
		return true
	}
	if !f.inPageCache(shuffle.Extent{Offset: n * chunkSize, Length: min(chunkSize, f.entry.size-n*chunkSize)}) {
		return false
	}
	slot.Store(stamp)
	return true
}

// Blocking reports whether the kernel cannot tell what is in memory of this file.
// ReadNearby and Resident then always fail, even just after Warm.
func (f *File) Blocking() bool { return f.entry.access == accessBlocking }
