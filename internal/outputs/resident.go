package outputs

import "github.com/sluice-shuffle/sluice/shuffle"

// A read that is told not to wait is the test of what is in memory. Unlike
// cachestat and mincore it works on anyone's file, and is not fooled by pages
// that are still on their way. But when it misses it starts the disk's read, and
// a busy disk can hold that up. So after a miss the cache is wary for a while,
// and asks cachestat first wherever that is allowed.
const waryTicks = 2

// readSome returns how much of p it could fill from memory.
func (f *File) readSome(p []byte, offset int64) int {
	if f.entry.access != accessProbe {
		return f.readNow(p, offset, false)
	}
	if f.cache.wary.Load() > 0 && f.lacks(shuffle.Extent{Offset: offset, Length: int64(len(p))}) {
		return 0
	}
	n := f.readNow(p, offset, true)
	if n == 0 {
		f.cache.wary.Store(waryTicks)
	}
	return n
}

// lacks reports whether some of the extent is known not to be in memory.
func (f *File) lacks(e shuffle.Extent) bool {
	if f.entry.untold.Load() {
		return false
	}
	missing, told := f.missing(e, f.entry.id)
	if !told {
		f.entry.untold.Store(true)
	} else if missing {
		f.cache.wary.Store(waryTicks)
	}
	return missing
}

// ReadNow fills p from memory, and reports whether it could.
func (f *File) ReadNow(p []byte, offset int64) bool {
	return f.entry.access != accessBlind && f.readSome(p, offset) == len(p)
}

// Resident reports whether the extent seems to be in memory, from a sample of
// one byte in each stride.
func (f *File) Resident(e shuffle.Extent) bool {
	const stride = 256 << 10
	if f.entry.access != accessProbe {
		return f.entry.access == accessMemory
	}
	if f.cache.wary.Load() > 0 && f.lacks(e) {
		return false
	}
	var b [1]byte
	for done := int64(0); done < e.Length; done += stride {
		if f.readNow(b[:], e.Offset+done+min(stride, e.Length-done)/2, true) == 0 {
			f.cache.wary.Store(waryTicks)
			return false
		}
	}
	return true
}

// The next partitions lie after a block, and other reducers may be about to want
// them. Reading ahead for them grows while they do.
const leastAhead, mostAhead = 256 << 10, 1 << 20

// ReadAhead starts to read the extent from the disk, and what follows it.
func (f *File) ReadAhead(e shuffle.Extent) {
	if e.Length == 0 || f.entry.access == accessMemory || f.entry.access == accessProbe && !f.lacks(e) && !f.entry.untold.Load() {
		return
	}
	end, last := f.entry.aheadEnd.Load(), f.entry.aheadLength.Load()
	switch {
	case e.Offset >= end-last && e.Offset+e.Length <= end: // under way, unless it was evicted since
		f.Prefetch(e)
		return
	case e.Offset >= end-last && e.Offset <= end+last:
		e.Length = max(e.Length, min(max(4*last, leastAhead), mostAhead))
	default:
		e.Length = max(e.Length, leastAhead)
	}
	f.entry.aheadEnd.Store(e.Offset + e.Length)
	f.entry.aheadLength.Store(e.Length)
	f.Prefetch(e)
}
