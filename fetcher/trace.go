package fetcher

import (
	"context"
	"sync"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// FetchInfo describes one request for blocks, to [Options.OnFetch].
type FetchInfo struct {
	Addr    string
	Local   bool // the blocks are read from this node's store, not over the network
	Shuffle shuffle.ID
	// Blocks and Bytes are the most that the request can bring. A long block takes
	// a request for each piece.
	Blocks int
	Bytes  int64
}

// A tracer calls OnFetch around the batches of one read. It is nil without that hook.
type tracer struct {
	ctx     context.Context
	shuffle shuffle.ID
	hook    func(context.Context, FetchInfo) func(error)

	mu   sync.Mutex
	open map[*plan.Batch]func(error)
}

func (t *tracer) begin(b *plan.Batch) {
	if t == nil {
		return
	}
	end := t.hook(t.ctx, FetchInfo{Addr: b.Node.Addr, Local: b.Node.Local, Shuffle: t.shuffle, Blocks: b.Blocks, Bytes: int64(b.Bytes)})
	if end != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.open[b] = end
	}
}

// take returns what must be called now that a batch has come back, or nil.
func (t *tracer) take(b *plan.Batch) func() {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	end := t.open[b]
	if end == nil {
		return nil
	}
	delete(t.open, b)
	err := b.Failure()
	return func() { end(err) }
}

// close ends the requests that the read has abandoned.
func (t *tracer) close() {
	t.mu.Lock()
	open := t.open
	t.open = nil
	t.mu.Unlock()
	for _, end := range open {
		end(context.Canceled)
	}
}
