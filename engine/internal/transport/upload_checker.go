package transport

import (
	"hash/crc32"

	"github.com/sluice-shuffle/sluice/shuffle"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A checker compares a body with its index's checksums. It takes the bytes in order,
// in parts of any length.
type checker struct {
	index   *shuffle.Index
	block   int    // that the next byte belongs to, or one before it that is complete
	inBlock int64  // bytes of that block so far
	piece   int    // the position of the current piece's checksum
	sum     uint32 // of that piece so far
}

func newChecker(index *shuffle.Index) *checker { return &checker{index: index} }

// check takes the next bytes, which must not reach past the end of the body.
func (c *checker) check(b []byte) error {
	for len(b) > 0 {
		length := c.index.Blocks[c.block].Length
		if c.inBlock == length {
			c.block, c.inBlock = c.block+1, 0
			continue
		}
		pieceLeft := min(length-c.inBlock, shuffle.PieceSize-c.inBlock%shuffle.PieceSize)
		n := min(pieceLeft, int64(len(b)))
		c.sum = crc32.Update(c.sum, castagnoli, b[:n])
		c.inBlock += n
		b = b[n:]
		if n < pieceLeft {
			break
		}
		if c.sum != c.index.Checksums[c.piece] {
			return shuffle.ErrGarbled.Errorf("partition %d of the upload fails its checksum", c.block)
		}
		c.piece, c.sum = c.piece+1, 0
	}
	return nil
}
