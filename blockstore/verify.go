package blockstore

import (
	"context"
	"errors"
	"io"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxReading bounds the files that a store reads whole at once, since each takes a
// buffer of up to 1 MiB.
const maxReading = 16

// readWhole runs read once fewer than maxReading others do.
func (s *Store) readWhole(ctx context.Context, read func() error) error {
	select {
	case s.reading <- none{}:
		defer func() { <-s.reading }()
		return read()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// isSound reports whether an output on disk passes its checksums.
func (s *Store) isSound(ctx context.Context, o output) (bool, error) {
	var damaged []int
	err := s.readWhole(ctx, func() (err error) {
		damaged, err = Verify(ctx, o.data, o.index)
		return err
	})
	return len(damaged) == 0, err
}

// Verify reads a whole data file and returns, in ascending order, the partitions
// that are cut short or fail a checksum. If the index has no checksums it checks
// only that every byte is there. Damage is not an error; a failed read is.
func Verify(ctx context.Context, data io.ReaderAt, index *shuffle.Index) (damaged []int, err error) {
	if index == nil {
		return nil, shuffle.ErrInvalid.Errorf("there is no index to verify against")
	}
	if err := index.Validate(); err != nil {
		return nil, err
	}
	buf := bufpool.Get(int(min(dataLength(index), shuffle.PieceSize)))
	defer bufpool.Put(buf)
	first := 0 // the first piece of partition p
	for p, block := range index.Blocks {
		for i := range block.Pieces() {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			done := int64(i) * shuffle.PieceSize
			piece := buf.B[:min(shuffle.PieceSize, block.Length-done)]
			n, err := data.ReadAt(piece, block.Offset+done)
			if n < len(piece) && !errors.Is(err, io.EOF) {
				return nil, shuffle.ErrIO.Errorf("reading partition %d: %w", p, err)
			}
			if n < len(piece) || len(index.Checksums) > 0 && shuffle.Checksum(piece) != index.Checksums[first+i] {
				damaged = append(damaged, p)
				break
			}
		}
		first += block.Pieces()
	}
	return damaged, nil
}
