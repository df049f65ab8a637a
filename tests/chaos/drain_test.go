//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxRetained is how many blocks a reader keeps at once.
const maxRetained = 4

// A consumer takes the blocks of one read.
type consumer struct {
	*query
	read     *fetcher.Read
	got      []shuffle.BlockID
	retained []*fetcher.Block
	did      map[string]bool // the events to count if the read succeeds
}

// drain checks each byte as it comes: a read that fails later may not have handed
// over a wrong one either. The blocks must be those of the attempts that the read
// reports at its end.
func (q *query) drain(ctx context.Context, read *fetcher.Read) error {
	defer read.Close()
	if err := q.checkCurrent(); err != nil {
		return err
	}
	first, expect := read.Attempts(), q.expect
	if q.options.Follow {
		expect = q.expectSoFar
	}
	if _, err := expect(first, q.maps, q.partitions); err != nil {
		return err
	}
	c := &consumer{query: q, read: read, did: map[string]bool{}}
	failure := c.takeAll(ctx)
	_ = read.Close() // Retained blocks outlive their read.
	if err := c.releaseAll(); err != nil {
		return err
	}
	if failure == nil {
		expect = q.expect
	}
	last := read.Attempts()
	owed, err := expect(last, q.maps, q.partitions)
	if err != nil {
		return err
	}
	for _, id := range c.got {
		i := slices.Index(owed, id)
		if i < 0 || i > 0 && q.options.InOrder {
			return violated("block %v came, and %v are owed", id, owed)
		}
		owed = slices.Delete(owed, i, i+1)
	}
	if failure != nil {
		return failure
	}
	if len(owed) > 0 {
		return violated("the read ended without %v", owed)
	}
	if !q.options.Follow {
		q.countStandby(first, last)
	}
	for event := range c.did {
		q.events.add(event)
	}
	return nil
}

func (c *consumer) takeAll(ctx context.Context) error {
	for {
		block, err := c.read.Next(ctx)
		if err == io.EOF { //nolint:errorlint // only a bare EOF is the end
			return nil
		}
		if err == nil {
			c.got = append(c.got, block.ID())
			err = c.take(ctx, block)
		} else {
			err = c.makeRoom(err)
		}
		if err != nil {
			return err
		}
	}
}

// take streams, gathers or retains a block.
func (c *consumer) take(ctx context.Context, block *fetcher.Block) error {
	want := c.block(block.ID())
	if block.Len() != int64(len(want)) {
		return violated("block %v has %d bytes, not %d", block.ID(), block.Len(), len(want))
	}
	if !c.gathers {
		return c.stream(ctx, block, want)
	}
	if len(c.retained) == maxRetained {
		if err := c.releaseAll(); err != nil {
			return err
		}
	}
	var err error
	if c.rng.IntN(2) == 0 {
		err = block.Retain(ctx)
		if err == nil {
			c.retained = append(c.retained, block)
			c.did[retainedBlocks] = true
		}
	}
	if err == nil {
		err = c.checkWhole(ctx, block)
	}
	if errors.Is(err, shuffle.ErrLimit) && c.tight() {
		return c.stream(ctx, block, want)
	}
	if len(want) > shuffle.PieceSize && c.options.Budget == c.shared {
		c.did[gatheredShared] = true
	}
	return err
}

// tight reports whether the read's memory may be too small to hold its blocks.
func (c *consumer) tight() bool { return c.options.Budget != nil || c.options.MaxBytes > 0 }

// makeRoom releases the retained blocks if err may be for lack of their memory.
// It returns any other error.
func (c *consumer) makeRoom(err error) error {
	if errors.Is(err, shuffle.ErrLimit) && c.tight() && len(c.retained) > 0 {
		return c.releaseAll()
	}
	return err
}

func (c *consumer) checkWhole(ctx context.Context, block *fetcher.Block) error {
	got, err := block.Bytes(ctx)
	if err != nil {
		return err
	}
	return c.check(block.ID(), got)
}

// releaseAll checks that the retained blocks still have their bytes, and releases them.
func (c *consumer) releaseAll() (failure error) {
	for _, block := range c.retained {
		if err := c.checkWhole(context.Background(), block); err != nil {
			failure = violated("a retained block: %w", err)
		}
		block.Release()
	}
	c.retained = nil
	return failure
}

// stream takes a block piece by piece. It leaves a few blocks half read.
func (c *consumer) stream(ctx context.Context, block *fetcher.Block, want []byte) error {
	for more := true; more; more = len(want) == 0 || c.rng.IntN(20) > 0 {
		piece, err := block.Next(ctx)
		switch {
		case err == io.EOF && len(want) == 0: //nolint:errorlint // only a bare EOF is the end
			return nil
		case err != nil:
			if err := c.makeRoom(err); err != nil {
				return err
			}
		case len(piece) == 0 || !bytes.HasPrefix(want, piece):
			return violated("block %v is wrong %d bytes before its end", block.ID(), len(want))
		}
		want = want[len(piece):]
	}
	return nil
}
