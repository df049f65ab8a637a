package transport

import (
	"crypto/cipher"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	outputLimit          = 256 << 10 // bytes of answers that are queued before they are written
	lowMemoryOutputLimit = 8 << 10
	// gatherLimit is the largest block that is copied into the queue. Past it,
	// sendfile costs less than the copy, though it takes a call of its own.
	gatherLimit = 32 << 10
	// groupGatherLimit takes its place for answers that share a header. Their extents
	// lie side by side in the queue, and up to shortExtent they leave through one pipe.
	groupGatherLimit = 2 << 10
	shortExtent      = 128 << 10
	// warmBytes is how much of a file's extent is checked, or read ahead, at a time.
	warmBytes = shuffle.PieceSize
	// residentFor is how long queued bytes are taken to stay in memory. If a slow peer
	// keeps them waiting for longer, they are checked again before they are sent.
	residentFor = 250 * time.Millisecond
	// minFileCost is the least that an extent of a file counts toward the queue's limit.
	// Each holds its file open, so this bounds a connection's descriptors.
	minFileCost = groupGatherLimit
	// maxIdleSegments is the longest list of segments that an empty queue keeps.
	maxIdleSegments = 256
)

// An output is the queue of answers that wait to be written.
type output struct {
	buf      *bufpool.Buffer
	bytes    []byte    // the used start of buf
	segments []segment // in the order of sending
	next     int       // the first segment not yet sent
	inFiles  int64     // what the extents of files count toward limit
	limit    int

	group      Group // whose header is still to come, if any
	groupIndex int   // of the segment that is kept for that header

	cipher  cipher.Stream
	copyBuf *bufpool.Buffer // holds copied
	copied  []byte          // of the next segment, read and not yet written
	warming bool            // a worker is reading ahead for the next segment
}

// A segment is an extent of a file or, if file is nil, of output.bytes.
type segment struct {
	file *outputs.File
	shuffle.Extent
	resident   int64         // how much of a file's extent is known to be in memory
	seenAt     time.Duration // when those bytes were seen there
	blocks     int32         // that end in a file's extent; they are counted when it has been sent
	skipCipher bool          // the bytes are encrypted already, or were queued before the cipher
}

// stale reports whether a file's extent has waited so long that it may have been evicted.
func (s *segment) stale(now time.Duration) bool { return now-s.seenAt > residentFor }

// A Group is a run of answers that share one header, which is known only once the
// run has ended.
type Group interface {
	// EndGroup calls Conn.WriteHeader, unless the run had no answer.
	EndGroup(*Conn)
}

func (o *output) empty() bool { return o.next == len(o.segments) }
func (o *output) full() bool  { return int64(len(o.bytes))+o.inFiles >= int64(o.limit) }

// start prepares the empty queue to be filled.
func (o *output) start(lowOnMemory bool) {
	o.bytes, o.segments = o.bytes[:0], o.segments[:0]
	o.next, o.inFiles, o.limit = 0, 0, outputLimit
	if lowOnMemory {
		o.limit = lowMemoryOutputLimit
	}
}

// space returns a buffer for n more bytes, which commit then queues.
func (o *output) space(n int) []byte {
	used := len(o.bytes)
	if cap(o.bytes)-used < n {
		old := o.buf
		o.buf = bufpool.Get(max(used+n, 2*used, o.limit+2*gatherLimit))
		o.bytes = append(o.buf.B[:0], o.bytes...)
		bufpool.Put(old)
	}
	return o.bytes[used : used+n]
}

func (o *output) commit(n int) {
	if n == 0 {
		return
	}
	start := int64(len(o.bytes))
	o.bytes = o.bytes[:len(o.bytes)+n]
	if !o.empty() {
		last := &o.segments[len(o.segments)-1]
		if last.file == nil && !last.skipCipher && last.Length > 0 && last.Offset+last.Length == start {
			last.Length += int64(n)
			return
		}
	}
	o.segments = append(o.segments, segment{Extent: shuffle.Extent{Offset: start, Length: int64(n)}})
}

func (o *output) addBytes(b []byte) { o.commit(copy(o.space(len(b)), b)) }

// addFile queues an extent whose first warmBytes are in memory.
func (o *output) addFile(f *outputs.File, e shuffle.Extent, blocks int, now time.Duration) {
	f.Retain()
	o.segments = append(o.segments, segment{file: f, Extent: e, resident: min(e.Length, warmBytes), seenAt: now, blocks: int32(blocks)})
	o.inFiles += max(e.Length, minFileCost)
}

// BeginGroup puts one header before the answers that the Sender queues from now on.
// The group ends at the next Write or BeginGroup, or when the queue is to be written.
func (c *Conn) BeginGroup(g Group) {
	c.endGroup()
	o := &c.out
	o.group, o.groupIndex = g, len(o.segments)
	o.segments = append(o.segments, segment{})
}

// WriteHeader queues a copy of b before the answers of the group that is ending.
func (c *Conn) WriteHeader(b []byte) {
	o := &c.out
	copy(o.space(len(b)), b)
	o.segments[o.groupIndex].Extent = shuffle.Extent{Offset: int64(len(o.bytes)), Length: int64(len(b))}
	o.bytes = o.bytes[:len(o.bytes)+len(b)]
}

func (c *Conn) endGroup() {
	o := &c.out
	if o.group == nil {
		return
	}
	o.group.EndGroup(c)
	o.group = nil
	if o.segments[o.groupIndex].Length == 0 {
		o.segments = o.segments[:o.groupIndex]
	}
}

// endsInFile reports whether the segment that was queued last is a file's.
func (o *output) endsInFile() bool { return !o.empty() && o.segments[len(o.segments)-1].file != nil }

// beginsGroup reports whether a group is open and has no answer yet.
func (o *output) beginsGroup() bool { return o.group != nil && o.groupIndex == len(o.segments)-1 }

// shortRun returns the next segment, which is of a file. If it is short, the short
// ones that follow it come too, as far as they are known to be in memory.
func (o *output) shortRun(now time.Duration) []segment {
	end := o.next
	for end < len(o.segments) {
		s := &o.segments[end]
		if s.file == nil || s.file.InMemory() || s.Length > shortExtent || s.stale(now) {
			break
		}
		end++
	}
	return o.segments[o.next:max(end, o.next+1)]
}

// advance removes n bytes that have been sent, and returns how many blocks of files
// ended in them.
func (o *output) advance(n int) (blocks int64) {
	for left := int64(n); left > 0; {
		s := &o.segments[o.next]
		sent := min(left, s.Length)
		s.Offset += sent
		s.Length -= sent
		s.resident -= sent
		left -= sent
		if s.Length > 0 {
			break
		}
		if s.file != nil {
			s.file.Release()
			s.file = nil
			blocks += int64(s.blocks)
		}
		o.next++
	}
	return blocks
}

// encrypt passes all that is queued from now on through a cipher.
func (o *output) encrypt(stream cipher.Stream) {
	o.cipher = stream
	for i := range o.segments {
		o.segments[i].skipCipher = true
	}
}

// shrink frees the memory that the unsent answers do not need, and returns the amount
// that is held until the next turn.
func (o *output) shrink() int {
	if o.empty() {
		o.release()
		return 0
	}
	unsent, left := o.segments[o.next:], 0
	for _, s := range unsent {
		if s.file == nil {
			left += int(s.Length)
		}
	}
	if bufpool.Cap(left) < cap(o.bytes)/2 {
		smaller := bufpool.Get(left)
		kept := smaller.B[:0]
		for i := range unsent {
			if s := &unsent[i]; s.file == nil {
				kept = append(kept, o.bytes[s.Offset:s.Offset+s.Length]...)
				s.Offset = int64(len(kept)) - s.Length
			}
		}
		bufpool.Put(o.buf)
		o.buf, o.bytes = smaller, kept
	}
	return cap(o.bytes) + cap(o.copied)
}

func (o *output) release() {
	for _, s := range o.segments[o.next:] {
		if s.file != nil {
			s.file.Release()
		}
	}
	clear(o.segments)
	bufpool.Put(o.buf)
	bufpool.Put(o.copyBuf)
	o.buf, o.bytes, o.copyBuf, o.copied, o.segments = nil, nil, nil, nil, o.segments[:0]
	o.next, o.inFiles = 0, 0
	if cap(o.segments) > maxIdleSegments {
		o.segments = nil
	}
}
