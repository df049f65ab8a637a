package shuffle

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// A Budget is memory that writers and reads draw on, in bytes. Each waits in
// Acquire only for the least it needs to go on. It takes more through TryAcquire,
// and only while a quarter of the budget (up to 64 MiB) stays free. A read that is not
// being consumed gives its read-ahead back when the budget runs short, so a task can
// have several reads and writers open. A Budget must be safe for concurrent use.
type Budget interface {
	// Acquire waits until n bytes are free and takes them.
	Acquire(ctx context.Context, n int64) error
	// TryAcquire takes n bytes if they are free now. It must not block.
	TryAcquire(n int64) bool
	// Release gives n bytes back. It must not block.
	Release(n int64)
	// Limit returns the most that can ever be held at once.
	Limit() int64
}

// NewBudget returns a Budget of limit bytes that serves waiters in turn. Asking
// it for more than the limit fails with [ErrLimit].
func NewBudget(limit int64) Budget { return &budget{semaphore.NewWeighted(limit), limit} }

type budget struct {
	*semaphore.Weighted
	limit int64
}

func (b *budget) Limit() int64 { return b.limit }

func (b *budget) Acquire(ctx context.Context, n int64) error {
	if n > b.limit {
		return ErrLimit.Errorf("%d bytes are needed from a memory budget of %d", n, b.limit)
	}
	return b.Weighted.Acquire(ctx, n)
}
