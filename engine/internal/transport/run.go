package transport

import (
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// A run holds at most this many parts, and this many files open.
	maxRunParts, maxRunFiles = 2048, 128
	maxOpenRuns              = 4 // of one connection
	lowMemoryRunCopy         = gatherLimit
	partCost                 = 64
)

// A Run is extents of many outputs that leave as one answer, back to back. Its parts are
// collected in any order, and nothing is queued until all are there, so a disk that is
// slow holds up no other answer. Short parts are copied; long ones keep their files open.
type Run struct {
	conn   *Conn
	parts  []Part
	copies *bufpool.Buffer // the short parts, in order
	held   int
}

// A Part is a place in a Run, which Sender.Collect fills.
type Part struct {
	copied []byte // within the run's copies; nil for a long part
	file   *outputs.File
	extent shuffle.Extent
	seenAt time.Duration // when the start of the extent was seen in memory
	key    outputs.Key
}

// A RunPlan cuts a list of lengths into runs that stay within a connection's limits.
type RunPlan struct {
	maxBytes, maxCopied int64
	bytes, copied       int64
	parts, files        int
}

// PlanRuns returns a plan for runs of at most maxBytes.
func (c *Conn) PlanRuns(maxBytes int64) RunPlan {
	if c.server.lowOnMemory() {
		return RunPlan{maxBytes: maxBytes, maxCopied: lowMemoryRunCopy}
	}
	return RunPlan{maxBytes: maxBytes, maxCopied: outputLimit}
}

// Add adds a part, and reports whether it had to begin another run. The first part of
// a run may have any length.
func (p *RunPlan) Add(length int64) (cut bool) {
	copied, files := length, 0
	if length > gatherLimit {
		copied, files = 0, 1
	}
	cut = p.parts > 0 && (length > p.maxBytes-p.bytes || p.copied+copied > p.maxCopied || p.parts == maxRunParts || p.files+files > maxRunFiles)
	if cut {
		*p = RunPlan{maxBytes: p.maxBytes, maxCopied: p.maxCopied}
	}
	p.bytes += length
	p.copied += copied
	p.parts++
	p.files += files
	return cut
}

// CanOpenRun reports whether the connection may collect another run now. If not, one of
// those that are open must end first.
func (c *Conn) CanOpenRun() bool {
	return len(c.runs) == 0 || len(c.runs) < maxOpenRuns && !c.server.lowOnMemory()
}

// OpenRun begins a run whose parts have these lengths, all above 0, as a RunPlan has cut
// them. The caller ends it with Close, once no part is being collected.
func (c *Conn) OpenRun(lengths []int64) (*Run, error) {
	copied := 0
	for _, length := range lengths {
		if length <= gatherLimit {
			copied += int(length)
		}
	}
	// The plan may date from before memory ran low, so some excess is let through.
	if copied > lowMemoryRunCopy && c.server.Queued.Load()/2 > c.server.MaxQueuedBytes {
		return nil, shuffle.ErrBusy.Errorf("no room for %d bytes of small blocks: far over the limit of %d queued bytes", copied, c.server.MaxQueuedBytes)
	}
	r := &Run{conn: c, parts: make([]Part, len(lengths)), copies: bufpool.Get(copied)}
	free := r.copies.B
	for i, length := range lengths {
		if length <= gatherLimit {
			r.parts[i].copied, free = free[:length], free[length:]
		}
	}
	r.held = cap(r.copies.B) + partCost*len(lengths)
	c.runs = append(c.runs, r)
	return r, nil
}

// Part returns the place of the i-th length.
func (r *Run) Part(i int) *Part { return &r.parts[i] }

// fill takes an extent of the part's length, and reports whether it could. It cannot if
// the bytes are not in memory, unless mayWait is set.
func (p *Part) fill(key outputs.Key, f *outputs.File, e shuffle.Extent, now time.Duration, mayWait bool) (bool, error) {
	p.key = key
	switch {
	case p.copied != nil && mayWait:
		return true, f.ReadFull(p.copied, e.Offset)
	case p.copied != nil:
		return f.ReadNearby(p.copied, e.Offset), nil
	case !mayWait && !f.Resident(shuffle.Extent{Offset: e.Offset, Length: min(e.Length, warmBytes)}, now):
		return false, nil
	}
	f.Retain()
	p.file, p.extent, p.seenAt = f, e, now
	return true, nil
}

// Send queues the header and the parts, which must all have been filled. Each part
// counts as so many blocks.
func (r *Run) Send(header []byte, blocks int) {
	c := r.conn
	c.Write(header)
	copyPath := PathGather
	if c.copying {
		copyPath = PathCopy
	}
	for i := range r.parts {
		p := &r.parts[i]
		length := int64(len(p.copied))
		if p.file != nil {
			length = p.extent.Length
			c.out.addFile(p.file, p.extent, blocks, p.seenAt)
		} else {
			c.out.addBytes(p.copied)
			c.counters.blocks[copyPath] += int64(blocks)
			c.counters.bytes[copyPath] += length
		}
		c.counters.answered(c, p.key.Owner, blocks, length)
	}
	c.counters.protocol.Runs.Add(1)
}

// Close releases what the run holds. What Send has queued stays.
func (r *Run) Close() {
	for i := range r.parts {
		if f := r.parts[i].file; f != nil {
			f.Release()
		}
	}
	bufpool.Put(r.copies)
	r.parts, r.copies = nil, nil
	r.conn.runs = slices.DeleteFunc(r.conn.runs, func(other *Run) bool { return other == r })
}
