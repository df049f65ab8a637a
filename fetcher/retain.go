package fetcher

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// Retain keeps the block, and its share of the budget, until Release, even past
// the end of the read. It gathers a long block as Bytes does.
//
// A small block is copied out of the buffer that it arrived in with others. What Bytes
// returned before stays valid, but keeps that whole buffer from the garbage collector,
// outside the budget. To keep a slice for long, call Bytes after Retain.
func (b *Block) Retain(ctx context.Context) error {
	if err := b.gather(ctx); err != nil || b.retained {
		return err
	}
	r := b.read
	r.mu.Lock()
	defer r.unlock()
	if r.err != nil {
		return r.err
	}
	copied, err := b.copyIfSmall(ctx)
	if err != nil {
		return err
	}
	if inHand := r.planner.InHand(); inHand > 0 && !copied {
		b.batch, b.charge = r.planner.Retain(), inHand
	}
	b.charge += b.gathered
	r.account.headroom = max(r.account.headroom, b.gathered)
	r.retained += b.charge
	b.retained = true
	r.block = new(Block)
	return nil
}

// copyIfSmall gives the block a buffer of its own, if that is much smaller than its
// batch and there is room for it. It reports whether it did.
func (b *Block) copyIfSmall(ctx context.Context) (bool, error) {
	r, cost := b.read, int64(bufpool.Cap(len(b.data)))
	if 2*cost > r.planner.InHand() {
		return false, nil
	}
	r.account.headroom = max(r.account.headroom, batchBytes) // for the next such copy
	for !r.reserveEvicting(cost) {
		if !r.planner.InFlight() {
			return false, nil
		}
		if err := cmp.Or(r.wait(ctx), r.update()); err != nil {
			return false, err
		}
	}
	if b.exposed {
		r.planner.Escape()
	}
	b.copy = bufpool.Get(len(b.data))
	copy(b.copy.B, b.data)
	b.data, b.charge = slices.Clip(b.copy.B), cost
	return true, nil
}

// Release gives a retained block back. Any goroutine may call it, once nothing
// uses the bytes. On another block it does nothing.
func (b *Block) Release() {
	if !b.retained {
		return
	}
	r := b.read
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retained -= b.charge
	r.account.Free(b.gathered)
	if b.copy != nil {
		r.account.Free(int64(cap(b.copy.B)))
		bufpool.Put(b.copy)
	}
	if b.batch != nil {
		r.planner.Release(b.batch)
	}
	*b = Block{id: b.id, from: b.from, content: b.content, length: b.length}
	if r.err != nil {
		r.account.giveBack(0)
	}
	r.inbox.wake()
}
