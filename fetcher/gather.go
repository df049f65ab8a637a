package fetcher

import (
	"context"
	"time"

	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// gather brings the rest of the block in hand, in one buffer.
func (b *Block) gather(ctx context.Context) error {
	r := b.read
	if r == nil {
		return errReleased
	}
	if b.left == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.unlock()
	if r.err != nil {
		return r.err
	}
	whole := b.data // has the room already, if an earlier call failed halfway
	if size := int64(len(b.data)) + b.left; int64(cap(whole)) < size {
		if err := b.reserve(ctx, size); err != nil {
			return err
		}
		whole = append(make([]byte, 0, size), b.data...)
	}
	defer func() { b.data = whole }() // after a failure too, so that no byte is skipped
	for b.left > 0 {
		if err := b.nextPiece(ctx); err != nil {
			return err
		}
		whole = append(whole, b.data...)
	}
	r.planner.LeavePiece()
	return nil
}

// reserve charges size bytes for gathering the block, once that leaves room for its
// pieces to arrive in.
func (b *Block) reserve(ctx context.Context, size int64) error {
	r := b.read
	a := &r.account
	if size+shuffle.PieceSize > a.limit {
		return shuffle.ErrLimit.Errorf("block %v has %d bytes, too many to hold in a budget of %d; read it in pieces", b.id, size, a.limit)
	}
	a.Free(b.gathered) // an earlier buffer was read to its end
	b.gathered = 0
	deadline := time.Now().Add(r.fetcher.options.Timeout)
	hasWaited := false
	for {
		if err := r.update(); err != nil {
			return err
		}
		// The next piece takes the place of the one in hand.
		forPiece := max(shuffle.PieceSize-r.planner.InHand(), 0)
		need := size + forPiece
		var err error
		switch {
		case r.reserveEvicting(need):
			a.Free(forPiece)
			a.headroom = 0 // until this buffer is released
			b.gathered = size
			return nil
		case r.planner.InFlight():
			err = r.awaitArrival(ctx)
		case !r.canWaitFor(need) || time.Now().After(deadline):
			err = r.errNoMemory(need)
		case !hasWaited && !budget.Awaited():
			// A short wait is often enough, and saves fetching the piece in hand again.
			hasWaited = true
			err = r.drawUntil(ctx, need, time.Now().Add(idleCheck))
		default:
			// Reads that each held a piece while they waited could wait for each other.
			need += r.planner.InHand()
			b.giveUpPiece()
			a.giveBack(0)
			err = r.drawUntil(ctx, need, deadline)
		}
		if err != nil {
			return err
		}
	}
}

// giveUpPiece frees the piece in hand. What was not taken of it comes again.
func (b *Block) giveUpPiece() {
	r := b.read
	if len(b.data) == 0 {
		r.planner.LeavePiece()
		return
	}
	r.planner.Rewind()
	b.skip = len(r.piece.Data) - len(b.data)
	b.left += int64(len(b.data))
	r.suppliers.of(r.piece.Node).metrics.Bytes -= int64(len(b.data))
	b.data = nil
}
