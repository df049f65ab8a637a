package dataset

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Source supplies the blocks of a set that is yet to be written. The blocks are
// overlapping windows on one small buffer, so producing them costs a map nothing.
type Source struct {
	Set
	buffer []byte // the stamps of all blocks, and then random bytes
}

// NewSource returns the source of a shape. No two of its blocks are equal.
func NewSource(shape Shape) *Source {
	blocks := shape.Maps * shape.Partitions
	s := &Source{Set: Set{Shape: shape, ID: shuffle.ID{App: App}}, buffer: make([]byte, int64(blocks*stampLen)+shape.Size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.buffer)
	for i := range blocks {
		binary.BigEndian.PutUint64(s.buffer[i*stampLen:], stamp(i/shape.Partitions, i%shape.Partitions))
	}
	for i := range blocks {
		s.Sums = append(s.Sums, shuffle.Checksum(s.Block(i/shape.Partitions, i%shape.Partitions)))
	}
	return s
}

// Block returns the bytes of a block, which the caller must not change.
func (s *Source) Block(m, partition int) []byte {
	return s.buffer[(m*s.Partitions+partition)*stampLen:][:s.Size]
}

// Bytes returns the size of all blocks together.
func (s Shape) Bytes() int64 { return int64(s.Maps*s.Partitions) * s.Size }
