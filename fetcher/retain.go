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
// or Next returned before stays valid, but keeps that whole buffer from the garbage collector,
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
	if r.planner.InHand() > 0 && !copied {
		batch, bytes := r.planner.Retain()
		b.batch = batch
		r.retained += bytes
	}
	r.account.headroom = max(r.account.headroom, b.gathered)
	r.retained += b.ownBytes()
	b.retained = true
	r.block = new(Block)
	return nil
}

// copyIfSmall gives the block a buffer of its own, if that is much smaller than its
// batch and there is memory for it. It reports whether it did.
func (b *Block) copyIfSmall(ctx context.Context) (bool, error) {
	r, cost := b.read, int64(bufpool.Cap(len(b.data)))
	if 2*cost > r.planner.InHand() || r.planner.IsRetained() {
		return false, nil
	}
	r.account.headroom = max(r.account.headroom, batchBytes) // for the next such copy
	for !r.reserveEvicting(cost) {
		// Batches in flight free memory only when they come, and their node may be slow.
		// That is worth waiting for only if keeping the whole batch would take too much.
		isCheap := r.retained+r.planner.InHand() <= r.account.drawn/8
		if isCheap || !r.planner.InFlight() {
			return false, nil
		}
		if err := cmp.Or(r.awaitArrival(ctx), r.update()); err != nil {
			return false, err
		}
	}
	if b.exposed {
		r.planner.Escape()
	}
	b.copy = bufpool.Get(len(b.data))
	copy(b.copy.B, b.data)
	b.data = slices.Clip(b.copy.B)
	return true, nil
}

// ownBytes returns what is charged for the buffers that only this block uses.
func (b *Block) ownBytes() int64 {
	if b.copy != nil {
		return b.gathered + int64(cap(b.copy.B))
	}
	return b.gathered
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
	r.retained -= b.ownBytes()
	r.account.Free(b.ownBytes())
	bufpool.Put(b.copy)
	if b.batch != nil {
		r.retained -= r.planner.Release(b.batch)
	}
	*b = Block{id: b.id, from: b.from, content: b.content, length: b.length}
	if r.err != nil {
		r.account.giveBack(0)
	}
	r.inbox.wake()
}
