package spark

import (
	"math/bits"
	"slices"
	"sync"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

const (
	streamCost = 320      // a stream without its lists, and its place in the map
	modestUse  = 32 << 10 // of MaxStreamBytes, which a connection may always have
)

// A stream is the blocks that a client has said it will ask for, one chunk each.
// Like Spark's own service, it gives them out in order and once.
type stream struct {
	// For RDD blocks, Maps holds the partitions and Partitions the RDD ids.
	wire.FetchBlocks
	rdd    bool
	source source
	gather *gather // if set, it has the chunks, and the fields above are unused
	handle wire.StreamHandle
	pool   *sync.Pool

	next  int32 // the chunk
	group int   // its place in Maps, once the used-up Counts are passed
}

// streamPools has a pool for each doubling of a request's length, up to 128 KiB, so
// that a short stream is not charged for the lists of a long one.
var streamPools [18]sync.Pool

func newStream(requestLen int) *stream {
	class := bits.Len(uint(requestLen))
	if class >= len(streamPools) {
		return new(stream)
	}
	if st, ok := streamPools[class].Get().(*stream); ok {
		return st
	}
	return &stream{pool: &streamPools[class]}
}

func (st *stream) size() int64 {
	if st.gather != nil {
		return int64(2*streamCost + memberCost*len(st.gather.members))
	}
	return int64(streamCost + 8*cap(st.Maps) + 4*cap(st.Counts) + 4*cap(st.Partitions))
}

func (st *stream) release() {
	if st.pool != nil {
		*st = stream{FetchBlocks: st.FetchBlocks, pool: st.pool}
		st.pool.Put(st)
	}
}

// take fills in what the next chunk is.
func (st *stream) take(b *block) {
	i := st.next
	b.source = st.source
	switch {
	case st.rdd:
		b.file, b.start, b.end = sparkstore.File{RDD: true, ID: st.Partitions[i], Map: st.Maps[i]}, 0, 1
	case st.Batch:
		b.file, b.start, b.end = sparkstore.File{ID: st.Shuffle, Map: st.Maps[i]}, st.Partitions[2*i], st.Partitions[2*i+1]
	default:
		for st.Counts[st.group] == 0 {
			st.group++
		}
		st.Counts[st.group]--
		b.file, b.start, b.end = sparkstore.File{ID: st.Shuffle, Map: st.Maps[st.group]}, st.Partitions[i], st.Partitions[i]+1
	}
}

func (st *stream) decode(body []byte) error {
	if wire.Kind(body[0]) == wire.KindFetchBlocks {
		return st.Decode(body)
	}
	var m wire.OpenBlocks
	if err := m.Decode(body); err != nil {
		return err
	}
	n := len(m.Blocks)
	st.FetchBlocks = wire.FetchBlocks{
		App: m.App, Executor: m.Executor,
		Maps: slices.Grow(st.Maps[:0], n), Counts: slices.Grow(st.Counts[:0], n), Partitions: slices.Grow(st.Partitions[:0], n),
	}
	for i, name := range m.Blocks {
		block, err := wire.ParseBlock(name)
		switch {
		case err != nil:
			return err
		case i == 0:
			st.rdd, st.Shuffle = block.RDD, block.ID
		case block.RDD != st.rdd || !st.rdd && block.ID != st.Shuffle:
			return shuffle.ErrInvalid.Errorf("blocks %.100q and %.100q cannot share a request", m.Blocks[0], name)
		}
		if st.rdd {
			block.Map, block.Partition = int64(block.Partition), block.ID
		}
		st.Maps, st.Counts, st.Partitions = append(st.Maps, block.Map), append(st.Counts, 1), append(st.Partitions, block.Partition)
	}
	return nil
}

func (s *session) openStream(id int64, body []byte) (err error) {
	st := newStream(len(body))
	err = st.decode(body)
	if err == nil {
		st.source, err = s.source(st.App, st.Executor, st.rdd)
	}
	if err != nil {
		return err
	}
	if st.Chunks() > 0 {
		if err := s.charge(st.size()); err != nil {
			return err
		}
	}
	s.addStream(st, st.Chunks())
	s.reply(id, &st.handle)
	return nil
}

// addStream gives a stream its id, and opens it unless it has no chunk.
func (s *session) addStream(st *stream, chunks int) (id int64) {
	s.lastStream++
	st.handle = wire.StreamHandle{Stream: s.lastStream, Chunks: int32(chunks)}
	if chunks > 0 {
		if s.streams == nil {
			s.streams = map[int64]*stream{}
		}
		s.streams[s.lastStream] = st
	}
	return s.lastStream
}

// charge takes memory for a stream. Waiting for it would never end, since the
// requests that free it come later on the same connection.
func (s *session) charge(n int64) error {
	s.held += n
	total := s.streamBytes.Add(n)
	if s.held > modestUse && (s.held > s.MaxStreamBytes/2 || total > s.MaxStreamBytes) {
		return shuffle.ErrLimit.Errorf("unread streams take %d bytes on this connection and %d in all; the limits are %d and %d; %w",
			s.held, total, s.MaxStreamBytes/2, s.MaxStreamBytes, errLoad)
	}
	return nil
}

func (s *session) closeStream(st *stream) {
	delete(s.streams, st.handle.Stream)
	s.current = nil
	s.held -= st.size()
	s.streamBytes.Add(-st.size())
	st.release()
}
