// Package budget holds the rules by which reads, writers and sorters share a
// [shuffle.Budget] without deadlock. They use only the Budget's own methods, so they
// hold for a caller's implementation too.
//
//   - Memory that a task cannot do without is waited for, with Acquire.
//   - Memory that only makes it faster is taken with TryGrow, which leaves a part of
//     the budget free for the needs of others.
//   - A read whose consumer is away gives up its read-ahead while the budget is
//     Contended, and even its last piece while somebody is Starved.
package budget

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// starvedAfter is how long all waiters must get nothing to count as starved.
	starvedAfter = 200 * time.Millisecond
	// overdueAfter is how long one must wait to count as starved while others are
	// served. Those others may be using a different budget.
	overdueAfter = 2 * time.Second
)

// Waiters are counted over the whole process, because two Budget values may be
// views of the same memory, and nothing tells whether they are.
var (
	waiters atomic.Int64
	overdue atomic.Int64 // waiters that have waited for overdueAfter
	movedAt atomic.Int64 // when the first waiter came or one was served, since start
	start   = time.Now()
)

// Acquire waits for n bytes.
func Acquire(ctx context.Context, b shuffle.Budget, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.TryAcquire(n) {
		return nil
	}
	if waiters.Add(1) == 1 {
		movedAt.Store(int64(time.Since(start)))
	}
	defer waiters.Add(-1)
	timer := time.AfterFunc(overdueAfter, func() { overdue.Add(1) })
	defer func() {
		if !timer.Stop() {
			overdue.Add(-1)
		}
	}()
	if err := b.Acquire(ctx, n); err != nil {
		return err
	}
	movedAt.Store(int64(time.Since(start)))
	return nil
}

// reserve is the part of a budget that is kept for needs: a quarter, up to 64 MiB.
func reserve(b shuffle.Budget) int64 { return min(b.Limit()/4, 64<<20) }

// TryGrow takes n bytes if the reserve stays free after that.
func TryGrow(b shuffle.Budget, n int64) bool {
	if !b.TryAcquire(n + reserve(b)) {
		return false
	}
	b.Release(reserve(b))
	return true
}

// Awaited reports whether a call of Acquire is waiting.
func Awaited() bool { return waiters.Load() > 0 }

// Contended reports whether someone may be waiting for the budget. That includes
// the caller's own code, which shows as a budget that does not grant its reserve.
func Contended(b shuffle.Budget) bool { return Awaited() || !TryGrow(b, 0) }

// Starved reports whether calls of Acquire have waited for a while, none of them
// being served, or one of them has waited for long.
func Starved() bool {
	return overdue.Load() > 0 || Awaited() && time.Since(start)-time.Duration(movedAt.Load()) > starvedAfter
}
