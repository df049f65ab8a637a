package fetcher

import (
	"sync"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
)

// An inbox is where connections and disks leave a read's batches when they are done
// with them. It also wakes the consumer for any other reason.
type inbox struct {
	pending atomic.Bool
	woken   chan struct{}
	tracer  *tracer // or nil

	mu             sync.Mutex
	batches, spare []*plan.Batch
	closed         bool
	first          [2][fewSuppliers]*plan.Batch // the memory that those two begin with
}

func (in *inbox) open() {
	in.woken = make(chan struct{}, 1)
	in.batches, in.spare = in.first[0][:0], in.first[1][:0]
}

// put hands a batch back, and ends its trace. The caller must hold no lock.
func (in *inbox) put(b *plan.Batch) {
	if endTrace := in.tracer.take(b); endTrace != nil {
		endTrace()
	}
	in.putTraced(b)
}

// putTraced is put for a caller that ends the trace itself.
func (in *inbox) putTraced(b *plan.Batch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		b.Discard()
		return
	}
	in.batches = append(in.batches, b)
	in.wake()
}

// wake has the consumer look at the inbox and the planner again.
func (in *inbox) wake() {
	in.pending.Store(true)
	select {
	case in.woken <- struct{}{}:
	default:
	}
}

// take returns what has come, in a slice that is valid until the next call.
func (in *inbox) take() []*plan.Batch {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pending.Store(false)
	in.batches, in.spare = in.spare[:0], in.batches
	return in.spare
}

// close discards what has come, and what comes later. The planner must be closed first.
func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, b := range in.batches {
		b.Discard()
	}
	in.closed, in.batches, in.spare = true, nil, nil
	in.wake()
}
