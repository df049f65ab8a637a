package shuffle

import (
	"errors"
	"hash/crc32"
	"io"
	"math"
)

// An Extent is a run of bytes in a file.
type Extent struct{ Offset, Length int64 }

// Pieces returns how many pieces a block of this length has: none if empty.
func (e Extent) Pieces() int { return int((e.Length + PieceSize - 1) / PieceSize) }

// An Index says where each block of an output lies in its data file.
type Index struct {
	Content ContentID
	Blocks  []Extent // one for each partition
	// Checksums has the [Checksum] of each piece of each block, in order. An
	// output without them can be read only with verification turned off.
	Checksums []uint32
	Metadata  []byte // the writer's own: codec, schema, row counts
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC32C of b.
func Checksum(b []byte) uint32 { return crc32.Update(0, castagnoli, b) }

// Sizes returns the length of each block on the log scale.
func (x *Index) Sizes() []Size {
	sizes := make([]Size, len(x.Blocks))
	for p, block := range x.Blocks {
		sizes[p] = SizeOf(block.Length)
	}
	return sizes
}

// Validate reports whether the index is within the limits and has either no
// checksums or one for each piece.
func (x *Index) Validate() error {
	if len(x.Blocks) > MaxPartitions || len(x.Metadata) > MaxMetadata {
		return ErrLimit.Errorf("the index has %d partitions and %d bytes of metadata; the limits are %d and %d",
			len(x.Blocks), len(x.Metadata), MaxPartitions, MaxMetadata)
	}
	pieces := 0
	for p, block := range x.Blocks {
		if block.Offset < 0 || block.Length < 0 || block.Length > math.MaxInt64/2-block.Offset {
			return ErrCorrupt.Errorf("partition %d has offset %d and length %d", p, block.Offset, block.Length)
		}
		pieces += block.Pieces()
	}
	if len(x.Checksums) != 0 && len(x.Checksums) != pieces {
		return ErrCorrupt.Errorf("the index has %d checksums for %d pieces", len(x.Checksums), pieces)
	}
	return nil
}

// ComputeChecksums fills in Checksums by reading every block from data. It is
// for those who serve files of their own.
func (x *Index) ComputeChecksums(data io.ReaderAt) error {
	if err := (&Index{Blocks: x.Blocks}).Validate(); err != nil {
		return err
	}
	var sums []uint32
	var buf []byte
	for p, block := range x.Blocks {
		for done := int64(0); done < block.Length; done += PieceSize {
			n := int(min(PieceSize, block.Length-done))
			if n > len(buf) {
				buf = make([]byte, n)
			}
			if got, err := data.ReadAt(buf[:n], block.Offset+done); got < n {
				if errors.Is(err, io.EOF) {
					return ErrCorrupt.Errorf("the data ends within partition %d", p)
				}
				return ErrIO.Errorf("reading partition %d: %w", p, err)
			}
			sums = append(sums, Checksum(buf[:n]))
		}
	}
	x.Checksums = sums
	return nil
}
