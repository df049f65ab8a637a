package spark

import (
	"context"
	"fmt"
	"os"
	"unique"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine/internal/transport"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

// The values of outputs.Owner.Kind.
const (
	ownerOfMaps = 1
	ownerOfRDDs = 2
)

// fetching is the part of a session that answers requests for chunks.
type fetching struct {
	sender     *transport.Sender[chunk]
	streams    map[int64]*stream
	current    *stream // the one last asked for
	lastStream int64
	held       int64 // its share of protocol.streamBytes
	want       outputs.Want
	// behind is set if the answer to a StreamRequest may be waiting for its disk.
	behind bool
}

// A chunk is one request, with all that its answer needs.
type chunk struct {
	executor   *sparkstore.Executor
	owner      unique.Handle[outputs.Owner]
	file       sparkstore.File
	stream     int64
	index      int32
	start, end int32 // partitions
	byName     bool  // it came as a StreamRequest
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
	s.behind = s.send(id, index, true)
	return true
}

// send answers a request for a chunk, and reports whether that must wait for a disk.
func (s *session) send(id int64, index int32, byName bool) (postponed bool) {
	c, st := chunk{stream: id, index: index, byName: byName}, s.current
	if st == nil || st.handle.Stream != id {
		st = s.streams[id]
		s.current = st
	}
	switch {
	case st == nil:
		s.fail(c.failure(), shuffle.ErrInvalid.Errorf("Requested chunk not available since streamId %d is closed", id))
		return false
	case index != st.next:
		s.fail(c.failure(), shuffle.ErrInvalid.Errorf("Received out-of-order chunk index %d (expected %d)", index, st.next))
		return false
	}
	st.take(&c)
	if st.next == st.handle.Chunks {
		s.closeStream(st)
	}
	if s.sender == nil {
		s.sender = transport.NewSender[chunk](s.conn, handler{s}, s.DiskTimeout)
	}
	s.want.Key = outputs.Key{Owner: c.owner, Shuffle: int64(c.file.ID), Map: c.file.Map, Attempt: c.executor.Generation()}
	s.want.Partitions = shuffle.Range{Start: int(c.start), End: int(c.end)}
	s.want.Fresh = c.file.RDD // an RDD can be dropped and cached again, under the same names
	before := s.sender.Pending()
	s.sender.Send(&s.want, c)
	return s.sender.Pending() > before
}

func (c *chunk) failure() wire.Header {
	if c.byName {
		return wire.Header{Type: wire.StreamFailure, Name: wire.AppendStreamName(nil, c.stream, c.index)}
	}
	return wire.Header{Type: wire.ChunkFailure, ID: c.stream, Chunk: c.index}
}

// handler is the session as its Sender sees it.
type handler struct{ s *session }

func (h handler) Opener(c *chunk) outputs.Opener { return opener{h.s.protocol, c.executor, c.file} }

// An opener reads one of an executor's files.
type opener struct {
	protocol *protocol
	executor *sparkstore.Executor
	file     sparkstore.File
}

func (o opener) Disk() string {
	data, index := o.executor.Disks(o.file)
	if data != index {
		// Workers of their own, lest another disk that hangs hold all of this one's.
		return data + " (index on another disk)"
	}
	return data
}

func (o opener) Open(ctx context.Context) (*os.File, *shuffle.Index, error) {
	return o.protocol.open(o.executor, ctx, o.file)
}

func (o opener) ReadIndex(ctx context.Context, blocks, _ shuffle.Range) (*shuffle.Index, error) {
	return o.executor.ReadIndex(ctx, o.file, blocks)
}

func (handler) Locate(c *chunk, t *outputs.Table) (shuffle.Extent, error) {
	defer t.Release() // a range can cover a whole index, and may wait long for a slow client
	if c.start < 0 || c.end < c.start || int(c.end) > t.Partitions {
		return shuffle.Extent{}, shuffle.ErrInvalid.Errorf("IndexOutOfBoundsException: partitions [%d, %d) of %d", c.start, c.end, t.Partitions)
	}
	if c.start == c.end {
		return shuffle.Extent{}, nil
	}
	// Spark's partitions lie back to back, so even an empty one has a true offset.
	first, last := t.Block(int(c.start)), t.Block(int(c.end)-1)
	extent := shuffle.Extent{Offset: first.Offset, Length: last.Offset + last.Length - first.Offset}
	if extent.Length > wire.MaxChunk && !c.byName {
		return shuffle.Extent{}, shuffle.ErrLimit.Errorf("%d bytes do not fit in a frame: set spark.network.maxRemoteBlockSizeFetchToMem below 2g", extent.Length)
	}
	return extent, nil
}

func (handler) Header(b []byte, c *chunk, _ *outputs.Table, e shuffle.Extent) []byte {
	h := wire.Header{Type: wire.ChunkSuccess, ID: c.stream, Chunk: c.index, BodyLen: e.Length}
	if c.byName {
		var name [32]byte
		h.Type, h.Name = wire.StreamResponse, wire.AppendStreamName(name[:0], c.stream, c.index)
	}
	return h.Append(b)
}

func (handler) Queued(c *chunk) (blocks int) { return int(c.end - c.start) }

func (h handler) Fail(c *chunk, err error) {
	owner := c.owner.Value()
	h.s.fail(c.failure(), blockError(owner.App, owner.Executor, c.file, c.start, err))
}

func blockError(app, executor string, file sparkstore.File, partition int32, err error) error {
	if file.RDD {
		return fmt.Errorf("app %s, executor %s, block %v: %w", app, executor, file, err)
	}
	return fmt.Errorf("app %s, executor %s, block shuffle_%d_%d_%d: %w", app, executor, file.ID, file.Map, partition, err)
}
