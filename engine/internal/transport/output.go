package transport

import (
	"crypto/cipher"
	"errors"
	"io"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	batchBytes   = 256 << 10 // of answers queued before they are written
	crowdedBatch = 8 << 10
	// gatherLimit is the largest block that is copied into the batch. Past it,
	// sendfile costs less than the copy, though it takes a call of its own.
	gatherLimit = 32 << 10
	// warmBytes is how much of a segment is checked, or read ahead, at a time.
	warmBytes = shuffle.PieceSize
)

// An output is the queue of answers: bytes, with file segments between them.
type output struct {
	buf      *bufpool.Buffer
	bytes    []byte // the start of buf
	sent     int
	segments []segment
	next     int   // the first segment not yet sent
	inFiles  int64 // bytes that were queued as segments
	limit    int

	cipher  cipher.Stream
	sealed  int             // bytes before this need no encrypting
	chunk   *bufpool.Buffer // holds copied
	copied  []byte          // of the next segment, read and not yet written
	warming bool            // a worker is reading ahead for the next segment
}

type segment struct {
	after int // how many of the bytes go before it
	file  *outputs.File
	shuffle.Extent
	warm int64 // how much of its start is known to be in memory
}

func (o *output) empty() bool { return o.sent == len(o.bytes) && o.next == len(o.segments) }
func (o *output) room() bool  { return int64(len(o.bytes))+o.inFiles < int64(o.limit) }

// start begins a batch in the empty queue.
func (o *output) start(crowded bool) {
	o.bytes, o.segments = o.bytes[:0], o.segments[:0]
	o.sent, o.next, o.sealed, o.inFiles, o.limit = 0, 0, 0, 0, batchBytes
	if crowded {
		o.limit = crowdedBatch
	}
}

// extend queues n more bytes, for the caller to fill.
func (o *output) extend(n int) []byte {
	start := len(o.bytes)
	if cap(o.bytes)-start < n {
		o.move(max(start+n, 2*start, o.limit+2*gatherLimit))
	}
	o.bytes = o.bytes[:start+n]
	return o.bytes[start:]
}

func (o *output) move(size int) {
	old := o.buf
	o.buf = bufpool.Get(size)
	o.bytes = append(o.buf.B[:0], o.bytes...)
	bufpool.Put(old)
}

// addSegment queues an extent whose first warmBytes are in memory.
func (o *output) addSegment(f *outputs.File, e shuffle.Extent) {
	f.Retain()
	o.segments = append(o.segments, segment{len(o.bytes), f, e, min(e.Length, warmBytes)})
	o.inFiles += e.Length
}

// shrink returns the memory that is held until the next turn.
func (o *output) shrink() int {
	if o.empty() {
		o.release()
		return 0
	}
	if left := len(o.bytes) - o.sent; bufpool.Cap(left) < cap(o.bytes)/2 {
		for i := o.next; i < len(o.segments); i++ {
			o.segments[i].after -= o.sent
		}
		o.bytes, o.sealed, o.sent = o.bytes[o.sent:], max(o.sealed-o.sent, 0), 0
		o.move(left)
	}
	return cap(o.bytes) + cap(o.copied)
}

func (o *output) release() {
	for _, s := range o.segments[o.next:] {
		s.file.Release()
	}
	clear(o.segments)
	bufpool.Put(o.buf)
	bufpool.Put(o.chunk)
	o.buf, o.bytes, o.chunk, o.copied, o.segments = nil, nil, nil, nil, o.segments[:0]
	o.sent, o.next, o.sealed, o.inFiles = 0, 0, 0, 0
}

// flush writes until the queue is empty or limit bytes have gone.
func (c *Conn) flush(limit int) (total int, err error) {
	o := &c.out
	for err == nil && total < limit && !o.empty() {
		var n int
		switch {
		case o.next == len(o.segments):
			n, err = c.writeBytes(len(o.bytes))
		case o.sent < o.segments[o.next].after:
			n, err = c.writeBytes(o.segments[o.next].after)
		default:
			n, err = c.writeSegment(&o.segments[o.next])
		}
		total += n
	}
	if total > 0 {
		c.now = c.server.Cache.Now()
		c.moved = c.now
	}
	if o.empty() {
		c.usage.written(c)
	}
	return total, err
}

func (c *Conn) writeBytes(end int) (int, error) {
	o := &c.out
	if o.cipher != nil && o.sealed < end {
		o.cipher.XORKeyStream(o.bytes[o.sealed:end], o.bytes[o.sealed:end])
		o.sealed = end
	}
	n, err := c.socket.write(o.bytes[o.sent:end], o.next < len(o.segments))
	o.sent += n
	return n, err
}

func (c *Conn) writeSegment(s *segment) (n int, err error) {
	o := &c.out
	if s.warm == 0 {
		ahead := shuffle.Extent{Offset: s.Offset, Length: min(s.Length, warmBytes)}
		if o.warming || !s.file.Resident(ahead) {
			c.warmAhead(s)
			return 0, errWouldBlock
		}
		s.warm = ahead.Length
	}
	path := PathCopy
	if c.copying {
		n, err = c.copySegment(s)
	} else if n, path, err = c.socket.sendFile(s.file, shuffle.Extent{Offset: s.Offset, Length: s.warm}); errors.Is(err, errors.ErrUnsupported) {
		c.copying, err = true, nil
	} else if errors.Is(err, io.EOF) || diskFault(err) {
		err = s.file.Failure(err)
		c.Report(err) // the header has gone, so closing is the only answer
	}
	c.usage.bytes[path] += int64(n)
	c.usage.segmentPath = path
	s.Offset, s.Length, s.warm = s.Offset+int64(n), s.Length-int64(n), s.warm-int64(n)
	if s.Length == 0 {
		s.file.Release()
		s.file = nil
		o.next++
	}
	return n, err
}

func (c *Conn) copySegment(s *segment) (int, error) {
	o := &c.out
	if len(o.copied) == 0 {
		o.chunk = bufpool.Get(int(min(s.warm, int64(o.limit))))
		o.copied = o.chunk.B
		if err := s.file.ReadFull(o.copied, s.Offset); err != nil {
			c.Report(err)
			return 0, err
		}
		if o.cipher != nil {
			o.cipher.XORKeyStream(o.copied, o.copied)
		}
	}
	n, err := c.socket.write(o.copied, false)
	if o.copied = o.copied[n:]; len(o.copied) == 0 {
		bufpool.Put(o.chunk)
		o.chunk, o.copied = nil, nil
	}
	return n, err
}

// A warming reads the next part of a long segment on a worker.
type warming struct {
	conn   *Conn
	file   *outputs.File
	extent shuffle.Extent
	left   int64 // in the segment
	err    error
}

func (c *Conn) warmAhead(s *segment) {
	if !c.out.warming {
		c.out.warming = true
		s.file.Retain()
		w := &warming{conn: c, file: s.file, extent: shuffle.Extent{Offset: s.Offset, Length: min(s.Length, warmBytes)}, left: s.Length}
		c.server.disk(s.file.Disk()).add(w)
	}
}

func (w *warming) begin() {
	w.file.Prefetch(w.extent)
	w.file.Prefetch(shuffle.Extent{Offset: w.extent.Offset + w.extent.Length, Length: min(w.left-w.extent.Length, 2*warmBytes)})
}

func (w *warming) finish() {
	w.err = w.file.Warm(w.extent)
	w.conn.post(w)
}

func (w *warming) discard() { w.file.Release() }

func (w *warming) deliver() {
	defer w.discard()
	c := w.conn
	c.out.warming = false
	if w.err != nil {
		c.Abort(w.err)
		c.out.release()
		return
	}
	c.out.segments[c.out.next].warm = w.extent.Length
}
