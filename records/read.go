package records

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Read returns the records in the blocks of a read, in the order the blocks come.
//
// Like every method here that takes a read, it adds the records to the read's
// metrics, returns the read's errors as they are, and closes the read once the
// stream has taken its blocks or has failed.
func (s Schema[K, V]) Read(ctx context.Context, read *fetcher.Read) Stream[K, V] {
	return closing(read, s.read(ctx, blocksOf(read)))
}

// ReadSorted returns the records of a read in key order. Those with equal keys
// stay in the order they arrived. With [ByRange], partitions read in turn give one
// sorted whole.
func (s Schema[K, V]) ReadSorted(ctx context.Context, read *fetcher.Read, opts Options) Stream[K, V] {
	return closing(read, s.readSorted(ctx, blocksOf(read), opts))
}

// Read returns one combiner for each key in the blocks of a read. It yields the
// first only after the last block has arrived, so a lost map fails it before any
// result is out.
func (a Aggregation[K, V, C]) Read(ctx context.Context, read *fetcher.Read, opts Options) Stream[K, C] {
	return closing(read, a.read(ctx, blocksOf(read), opts))
}

// Read returns each key in the blocks of a read with its values.
func (g Grouping[K, V]) Read(ctx context.Context, read *fetcher.Read, opts Options) Stream[K, iter.Seq2[V, error]] {
	return closing(read, g.read(ctx, blocksOf(read), opts))
}

// closing closes the read of a stream that fails before it comes to the blocks.
func closing[K, V any](read *fetcher.Read, s Stream[K, V]) Stream[K, V] {
	return func(yield func(K, V) error) error {
		if read != nil {
			defer read.Close()
		}
		return s(yield)
	}
}

func blocksOf(read *fetcher.Read) source {
	return func(t *task, f format, yield rawFunc) error {
		if read == nil {
			return shuffle.ErrInvalid.Errorf("the read is nil")
		}
		defer read.Close()
		if read.Metrics().TotalBlocks > 0 {
			return shuffle.ErrClosed.Errorf("blocks have been taken from this read already; start another")
		}
		d := newDecoder(f, yield)
		defer d.close()
		for block, err := range read.All(t.ctx) {
			if err != nil {
				return err
			}
			err = decodeBlock(t.ctx, d, block)
			read.AddRecords(d.records)
			t.metrics.RecordsRead, d.records = t.metrics.RecordsRead+d.records, 0
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func decodeBlock(ctx context.Context, d *decoder, block *fetcher.Block) error {
	for done := false; !done; {
		piece, err := block.Next(ctx)
		switch {
		case err == nil:
			err = d.write(piece)
		case errors.Is(err, io.EOF):
			done, err = true, d.endBlock()
		default:
			return err
		}
		if err != nil && !d.refused {
			return &shuffle.BlockError{Block: block.ID(), Location: block.Location(), Content: block.Content(), Err: err}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
