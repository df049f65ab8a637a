package spark

import (
	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine/internal/transport"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

// fetching is the part of a session that answers requests for chunks.
type fetching struct {
	sender     *transport.Sender[block]
	streams    map[int64]*stream
	current    *stream // the one last asked for
	lastStream int64
	held       int64 // its share of protocol.streamBytes
	want       outputs.Want
	// work, unless nil, has blocks that are yet to go to the sender. The input waits for it.
	work joint
	// behind is set if the answer to a StreamRequest may be waiting for its disk.
	behind bool
}

// A chunk is a client's request for a chunk of a stream.
type chunk struct {
	stream int64
	index  int32
	byName bool // it came as a StreamRequest
}

// A block is a request to the sender for partitions of one file, with all that its answer
// needs. It is a chunk by itself, or else a part of a joint.
type block struct {
	source
	file       sparkstore.File
	start, end int32 // partitions
	length     int64 // once it is located

	chunk chunk
	joint joint
	place int32 // in the joint
}

// A joint is a request of the client's that has one answer for many blocks.
type joint interface {
	// step hands the next block to the sender, and reports whether that was the last.
	step(*session) (done bool)
	// accept checks a block that has been located. It may run on any goroutine.
	accept(*block) error
	// settle ends a block. An error is one that will not pass.
	settle(*session, *block, error)
}

// mustWait reports whether a request for a chunk of this stream has to wait for earlier ones.
func (s *session) mustWait(id int64) bool {
	if s.conn.CanOpenRun() {
		return false
	}
	st := s.streams[id]
	return st != nil && st.gather != nil
}

// sendInOrder answers a StreamRequest, unless an earlier one is not yet answered.
// Spark matches these by position alone, and would take one block for another.
func (s *session) sendInOrder(name []byte) bool {
	if s.behind && s.sender.Pending() > 0 {
		return false
	}
	id, index, ok := wire.ParseStreamName(name)
	if !ok {
		s.fail(wire.Header{Type: wire.StreamFailure, Name: name[:min(len(name), maxFailureText)]}, shuffle.ErrInvalid.Errorf("%.100q names no chunk of a stream", name))
		return true
	}
	if s.mustWait(id) {
		return false
	}
	s.behind = s.send(chunk{id, index, true})
	return true
}

// send answers a request for a chunk, and reports whether that may have to wait for a disk.
func (s *session) send(c chunk) (postponed bool) {
	st := s.current
	if st == nil || st.handle.Stream != c.stream {
		st = s.streams[c.stream]
		s.current = st
	}
	switch {
	case st == nil:
		s.fail(c.failure(), shuffle.ErrInvalid.Errorf("Requested chunk not available since streamId %d is closed", c.stream))
		return false
	case c.index != st.next:
		s.fail(c.failure(), shuffle.ErrInvalid.Errorf("Received out-of-order chunk index %d (expected %d)", c.index, st.next))
		return false
	}
	b, g := block{chunk: c}, st.gather
	if g == nil {
		st.take(&b)
	}
	st.next++
	if st.next == st.handle.Chunks {
		s.closeStream(st)
	}
	if g != nil {
		s.sendGathered(g, c)
		return true
	}
	sender := s.aim(&b)
	before := sender.Pending()
	sender.Send(&s.want, b)
	return sender.Pending() > before
}

// aim sets s.want to a block, and returns the sender to give both to.
func (s *session) aim(b *block) *transport.Sender[block] {
	if s.sender == nil {
		s.sender = transport.NewSender[block](s.conn, handler{s}, s.DiskTimeout)
	}
	s.want.Key = b.key(b.file)
	s.want.Partitions = shuffle.Range{Start: int(b.start), End: int(b.end)}
	s.want.Fresh = b.file.RDD // an RDD can be dropped and cached again, under the same names
	return s.sender
}

// fits checks that an answer of this length can be sent.
func (c chunk) fits(length int64) error {
	if length > wire.MaxChunk && !c.byName {
		return shuffle.ErrLimit.Errorf("%d bytes do not fit in a frame: set spark.network.maxRemoteBlockSizeFetchToMem below 2g", length)
	}
	return nil
}

// header appends what goes before an answer of this length.
func (c chunk) header(b []byte, length int64) []byte {
	h := wire.Header{Type: wire.ChunkSuccess, ID: c.stream, Chunk: c.index, BodyLen: length}
	if c.byName {
		var name [32]byte
		h.Type, h.Name = wire.StreamResponse, wire.AppendStreamName(name[:0], c.stream, c.index)
	}
	return h.Append(b)
}

func (c chunk) failure() wire.Header {
	if c.byName {
		return wire.Header{Type: wire.StreamFailure, Name: wire.AppendStreamName(nil, c.stream, c.index)}
	}
	return wire.Header{Type: wire.ChunkFailure, ID: c.stream, Chunk: c.index}
}

// handler is the session as its Sender sees it.
type handler struct{ s *session }

func (h handler) Opener(b *block) outputs.Opener { return b.opener(h.s.protocol, b.file) }

func (handler) Locate(b *block, t *outputs.Table) (extent shuffle.Extent, err error) {
	defer t.Release() // a range can cover a whole index, and may wait long for a slow client
	switch {
	case b.start < 0 || b.end < b.start || int(b.end) > t.Partitions:
		err = shuffle.ErrInvalid.Errorf("IndexOutOfBoundsException: partitions [%d, %d) of %d", b.start, b.end, t.Partitions)
	case b.uploaded():
		extent, err = joinBlocks(t, int(b.start), int(b.end))
	case b.start < b.end:
		// Spark's partitions lie back to back, so even an empty one has a true offset.
		first, last := t.Block(int(b.start)), t.Block(int(b.end)-1)
		extent = shuffle.Extent{Offset: first.Offset, Length: last.Offset + last.Length - first.Offset}
	}
	b.length = extent.Length
	switch {
	case err != nil:
		return shuffle.Extent{}, err
	case b.joint != nil:
		return extent, b.joint.accept(b)
	}
	return extent, b.chunk.fits(extent.Length)
}

// joinBlocks returns the extent of a range of a stored output. Those that Spark uploads lie
// back to back, but the store takes any layout from other writers.
func joinBlocks(t *outputs.Table, start, end int) (joined shuffle.Extent, _ error) {
	for p := start; p < end; p++ {
		switch e := t.Block(p); {
		case e.Length == 0:
		case joined.Length == 0:
			joined = e
		case e.Offset == joined.Offset+joined.Length:
			joined.Length += e.Length
		default:
			return joined, shuffle.ErrCorrupt.Errorf("partition %d does not follow the one before, so Spark did not upload this output", p)
		}
	}
	return joined, nil
}

func (handler) Header(buf []byte, b *block, _ *outputs.Table, e shuffle.Extent) []byte {
	return b.chunk.header(buf, e.Length)
}

func (h handler) Queued(b *block) (blocks int) {
	if b.joint != nil {
		b.joint.settle(h.s, b, nil)
	}
	return int(b.end - b.start)
}

func (h handler) Fail(b *block, err error) {
	err = b.blame(b.file, b.start, err)
	switch {
	case b.joint == nil:
		h.s.fail(b.chunk.failure(), err)
	case mayPass(err):
		h.s.conn.Abort(err)
	default:
		b.joint.settle(h.s, b, err)
	}
}
