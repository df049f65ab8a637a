package loadgen

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Limits of a workload beyond those of any shuffle.
const (
	maxBytes = 1 << 50
	maxSkew  = 10
)

// A Workload is the shape of the shuffle to write and read.
type Workload struct {
	Maps       int   `json:"maps"`
	Partitions int   `json:"partitions"`
	BlockSize  int64 `json:"block_size"` // the mean
	// Skew is the exponent of a Zipf law: partition p weighs (p+1)^-Skew.
	Skew float64 `json:"skew"`
}

// Fit chooses Maps and Partitions where they are zero, so that any block size
// makes a shuffle of about 256 MiB, with a map for each of the writers.
func (w Workload) Fit(writers int) Workload {
	const wanted, mostPerSide = 256 << 20, 512
	blocks := int(max(1, wanted/max(1, w.BlockSize)))
	if w.Maps == 0 {
		w.Maps = int(math.Sqrt(float64(blocks)))
		if w.Partitions > 0 {
			w.Maps = min(w.Maps, blocks/w.Partitions)
		}
		w.Maps = max(1, writers, min(w.Maps, mostPerSide))
	}
	if w.Partitions == 0 {
		w.Partitions = max(1, min(blocks/w.Maps, mostPerSide))
	}
	return w
}

// Validate reports whether the workload is within the limits.
func (w Workload) Validate() error {
	switch {
	case w.Maps < 1 || w.Maps > shuffle.MaxMaps:
		return fmt.Errorf("--maps must be from 1 to %d", shuffle.MaxMaps)
	case w.Partitions < 1 || w.Partitions > shuffle.MaxPartitions:
		return fmt.Errorf("--partitions must be from 1 to %d", shuffle.MaxPartitions)
	case w.BlockSize < 1 || w.BlockSize > maxBytes/int64(w.Maps)/int64(w.Partitions):
		return fmt.Errorf("--block-size must be at least 1, and the whole shuffle at most 1 PiB")
	case !(w.Skew >= 0 && w.Skew <= maxSkew):
		return fmt.Errorf("--skew must be from 0 to %d", maxSkew)
	}
	return nil
}

// period is the length of the pattern. It is small enough to stay in the CPU's
// cache, and prime, so that no two pieces of a block are alike.
const period = 1<<17 - 1

// content knows every byte of a workload without storing it: each block repeats
// one random pattern from a place of its own. Checking a byte costs a compare.
type content struct {
	Workload
	sizes   []int64 // of the blocks of each partition; never 0
	pattern []byte
}

// newContent returns the same content in every process that is given the same
// shuffle, and another for any other.
func newContent(id shuffle.ID, w Workload) *content {
	c := &content{Workload: w, sizes: make([]int64, w.Partitions), pattern: make([]byte, period)}
	var total float64
	for p := range c.sizes {
		total += math.Pow(float64(p+1), -w.Skew)
	}
	for p := range c.sizes {
		share := math.Pow(float64(p+1), -w.Skew) * float64(w.Partitions) / total
		c.sizes[p] = max(1, int64(math.Round(share*float64(w.BlockSize))))
	}
	hash := fnv.New64a()
	hash.Write([]byte(id.String()))
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], hash.Sum64())
	_, _ = rand.NewChaCha8(seed).Read(c.pattern)
	return c
}

// mapBytes returns the length of each map's output.
func (c *content) mapBytes() (n int64) {
	for _, size := range c.sizes {
		n += size
	}
	return n
}

// at returns the next bytes of a block from offset on: at least one, at most limit.
func (c *content) at(m, p int, offset, limit int64) []byte {
	place := (uint64(m)<<32 | uint64(p)) * 0x9e3779b97f4a7c15 >> 24
	run := c.pattern[(place+uint64(offset))%period:]
	return run[:min(int64(len(run)), limit)]
}

// writeMap hands all blocks of a map to emit, in partition order.
func (c *content) writeMap(m int, emit func(p int, b []byte) error) error {
	for p, size := range c.sizes {
		for offset := int64(0); offset < size; {
			b := c.at(m, p, offset, size-offset)
			if err := emit(p, b); err != nil {
				return err
			}
			offset += int64(len(b))
		}
	}
	return nil
}

// A checker proves that a read delivers each block of its partition once, with
// exactly the bytes that were written. It serves one read after another.
type checker struct {
	*content
	partition int
	received  []int64 // bytes so far, for each map
}

func (c *content) newChecker() *checker {
	return &checker{content: c, received: make([]int64, c.Maps)}
}

func (k *checker) begin(partition int) {
	k.partition = partition
	clear(k.received)
}

// next checks the next bytes of one map's block.
func (k *checker) next(m int, b []byte) error {
	if m < 0 || m >= k.Maps || k.received[m]+int64(len(b)) > k.sizes[k.partition] {
		return shuffle.ErrCorrupt.Errorf("map %d, partition %d: more bytes arrived than were written", m, k.partition)
	}
	for len(b) > 0 {
		want := k.at(m, k.partition, k.received[m], int64(len(b)))
		if !bytes.Equal(b[:len(want)], want) {
			return shuffle.ErrCorrupt.Errorf("map %d, partition %d: the %d bytes at offset %d differ from those written",
				m, k.partition, len(want), k.received[m])
		}
		b, k.received[m] = b[len(want):], k.received[m]+int64(len(want))
	}
	return nil
}

// end checks that nothing is missing.
func (k *checker) end() error {
	for m, n := range k.received {
		if want := k.sizes[k.partition]; n != want {
			return shuffle.ErrLost.Errorf("map %d, partition %d: %d of %d bytes arrived", m, k.partition, n, want)
		}
	}
	return nil
}
