package loadgen

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"math/rand/v2"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// period is the length of the pattern. It is small enough to stay in the CPU's
// cache, and prime, so that no two pieces of a block are alike.
const period = 1<<17 - 1

// content knows every byte of a workload without storing it: each block repeats
// one random pattern from a place of its own. Checking a byte costs a compare.
type content struct {
	Workload
	id      shuffle.ID
	shift   uint64  // moves every block along the pattern
	sizes   []int64 // of the blocks of each partition; never 0
	pattern []byte
}

// newContent returns the same content in every process that is given the same
// shuffle, and another for any other.
func newContent(id shuffle.ID, w Workload) *content {
	c := &content{Workload: w, id: id, sizes: make([]int64, w.Partitions), pattern: make([]byte, period)}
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

// later returns the content of the shuffle whose number is n higher. Its bytes
// differ, so a block that is left from another shuffle does not pass.
func (c *content) later(n int) *content {
	next := *c
	next.id.Shuffle += n
	next.shift += uint64(n)
	return &next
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
	run := c.pattern[(place+c.shift+uint64(offset))%period:]
	return run[:min(int64(len(run)), limit)]
}
