package spark

import (
	"math"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// FetchBlocks is Spark's FetchShuffleBlocks. It opens a stream with one chunk for
// each of Partitions; the reply is a [StreamHandle].
type FetchBlocks struct {
	App, Executor string
	Shuffle       int32
	Maps          []int64
	Counts        []int32 // how many of Partitions belong to each of Maps; they add up to its length
	Partitions    []int32
	// With Batch each map has two numbers, start and end, and one chunk: its
	// partitions from start up to but not including end.
	Batch bool
}

// Chunks returns how many chunks the stream has.
func (m *FetchBlocks) Chunks() int {
	if m.Batch {
		return len(m.Maps)
	}
	return len(m.Partitions)
}

// Append implements Message.
func (m *FetchBlocks) Append(b []byte) []byte {
	b = appendInt32(appendExecutor(b, KindFetchBlocks, m.App, m.Executor), m.Shuffle)
	b = appendInt32(b, len(m.Maps))
	for _, id := range m.Maps {
		b = appendInt64(b, id)
	}
	b = appendInt32(b, len(m.Counts))
	rest := m.Partitions
	for _, count := range m.Counts {
		n := max(0, min(int(count), len(rest)))
		b, rest = appendInt32s(b, rest[:n]), rest[n:]
	}
	if m.Batch {
		return append(b, 1)
	}
	return append(b, 0)
}

// Decode implements Message. It reuses the memory of the slices in m.
func (m *FetchBlocks) Decode(body []byte) error {
	c := open(body, KindFetchBlocks)
	m.App, m.Executor, m.Shuffle = c.reuse(m.App), c.reuse(m.Executor), c.int32()
	n := c.count(8)
	m.Maps, m.Counts, m.Partitions = slices.Grow(m.Maps[:0], n), slices.Grow(m.Counts[:0], n), m.Partitions[:0]
	for range n {
		m.Maps = append(m.Maps, c.int64())
	}
	if c.count(4) != n {
		c.malformed("it has not one list of partitions for each map")
		return c.err
	}
	m.Partitions = slices.Grow(m.Partitions, len(c.b)/4-n)
	pairs := true
	for range n {
		before := len(m.Partitions)
		m.Partitions = c.int32s(m.Partitions)
		m.Counts = append(m.Counts, int32(len(m.Partitions)-before))
		pairs = pairs && len(m.Partitions)-before == 2
	}
	if m.Batch = c.byte() != 0; m.Batch && !pairs {
		c.malformed("a batch needs a start and an end for each map")
	}
	return c.err
}

// OpenBlocks opens a stream with one chunk for each named block; the reply is a
// [StreamHandle]. Spark uses it for cached RDD blocks and the old fetch protocol.
type OpenBlocks struct {
	App, Executor string
	Blocks        []string
}

// Append implements Message.
func (m *OpenBlocks) Append(b []byte) []byte {
	return appendStrings(appendExecutor(b, KindOpenBlocks, m.App, m.Executor), m.Blocks)
}

// Decode implements Message. The names share one allocation.
func (m *OpenBlocks) Decode(body []byte) error {
	c := open(body, KindOpenBlocks)
	*m = OpenBlocks{c.string(), c.string(), make([]string, c.count(4))}
	text := string(c.b)
	for i := range m.Blocks {
		n := len(c.bytes())
		end := len(text) - len(c.b)
		m.Blocks[i] = text[end-n : end]
	}
	return c.err
}

// A Block is what a name in [OpenBlocks] stands for: shuffle_ID_MAP_PARTITION, or
// rdd_ID_PARTITION.
type Block struct {
	RDD       bool
	ID        int32 // of the shuffle or the RDD
	Map       int64
	Partition int32
}

// ParseBlock reads the name of a block.
func ParseBlock(name string) (Block, error) {
	prefix, _, _ := strings.Cut(name, "_")
	rest, valid := name[len(prefix):], prefix == "shuffle" || prefix == "rdd"
	field := func(limit int64) (n int64) {
		if rest, valid = strings.CutPrefix(rest, "_"); valid {
			n, rest, valid = number(rest, limit)
		}
		return n
	}
	block := Block{RDD: prefix == "rdd"}
	if valid {
		block.ID = int32(field(math.MaxInt32))
	}
	if valid && !block.RDD {
		block.Map = field(math.MaxInt64)
	}
	if valid {
		block.Partition = int32(field(math.MaxInt32))
	}
	if !valid || rest != "" {
		return Block{}, shuffle.ErrInvalid.Errorf("block id %.100q is neither shuffle_ID_MAP_PARTITION nor rdd_ID_PARTITION", name)
	}
	return block, nil
}

// A StreamHandle names a stream whose chunks the client may now ask for.
type StreamHandle struct {
	Stream int64
	Chunks int32
}

// Append implements Message.
func (m *StreamHandle) Append(b []byte) []byte {
	return appendInt32(appendInt64(append(b, byte(KindStreamHandle)), m.Stream), m.Chunks)
}

// Decode implements Message.
func (m *StreamHandle) Decode(body []byte) error {
	c := open(body, KindStreamHandle)
	*m = StreamHandle{c.int64(), c.int32()}
	return c.err
}
