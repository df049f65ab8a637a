package spark

import "github.com/sluice-shuffle/sluice/shuffle"

// MaxGatherMaps is the most maps, and the most executors, in one [Gather].
const MaxGatherMaps = 1 << 16

// Gather asks for the same partitions of many maps, back to back in a few chunks.
// The reply is [Gathered].
type Gather struct {
	App        string
	Shuffle    int32
	Start, End int32 // partitions; End is left out
	ChunkBytes int32 // the most in one chunk, unless it holds a single map
	Executors  []ExecutorMaps
}

// ExecutorMaps names some of the maps that one executor, real or made up, holds.
type ExecutorMaps struct {
	Executor string
	Maps     []int64
}

// Append implements Message.
func (m *Gather) Append(b []byte) []byte {
	b = appendInt32(appendBytes(append(b, byte(KindGather)), m.App), m.Shuffle)
	b = appendInt32(appendInt32(appendInt32(b, m.Start), m.End), m.ChunkBytes)
	b = appendInt32(b, len(m.Executors))
	for _, e := range m.Executors {
		b = appendInt64s(appendBytes(b, e.Executor), e.Maps)
	}
	return b
}

// Decode implements Message.
func (m *Gather) Decode(body []byte) error {
	c := open(body, KindGather)
	*m = Gather{App: c.string(), Shuffle: c.int32(), Start: c.int32(), End: c.int32(), ChunkBytes: c.int32()}
	executors, maps := c.count(8), 0
	for range executors {
		e := ExecutorMaps{c.string(), c.int64s()}
		maps += len(e.Maps)
		if max(maps, executors) > MaxGatherMaps {
			return shuffle.ErrLimit.Errorf("a gathered read may name %d maps, and as many executors", MaxGatherMaps)
		}
		m.Executors = append(m.Executors, e)
	}
	return c.err
}

// Missing stands in [Gathered] for the length of a map that the server cannot give.
const Missing = -1

// Gathered says what the stream of a [Gather] holds. The maps are numbered in the
// order of the request.
type Gathered struct {
	Stream    int64   // 0 if there is no chunk
	Lengths   []int64 // the bytes of each map, or Missing
	ChunkEnds []int32 // for each chunk, the number of the first map after it
	Error     string  // why the first Missing map is
}

// Append implements Message.
func (m *Gathered) Append(b []byte) []byte {
	b = appendInt64s(appendInt64(append(b, byte(KindGathered)), m.Stream), m.Lengths)
	return appendBytes(appendInt32s(b, m.ChunkEnds), m.Error)
}

// Decode implements Message.
func (m *Gathered) Decode(body []byte) error {
	c := open(body, KindGathered)
	*m = Gathered{c.int64(), c.int64s(), c.int32s(nil), c.string()}
	return c.err
}

// CloseStream gives up the chunks of a stream that were not asked for. The reply is empty.
type CloseStream struct{ Stream int64 }

// Append implements Message.
func (m *CloseStream) Append(b []byte) []byte {
	return appendInt64(append(b, byte(KindCloseStream)), m.Stream)
}

// Decode implements Message.
func (m *CloseStream) Decode(body []byte) error {
	c := open(body, KindCloseStream)
	m.Stream = c.int64()
	return c.err
}
