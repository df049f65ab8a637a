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
	// waitingAfter is how long a call of Acquire must take to count as a waiter.
	waitingAfter = time.Millisecond
	// starvedAfter is how long all waiters must get nothing to count as starved.
	starvedAfter = 200 * time.Millisecond
	// overdueAfter is how long one must wait to count as starved while others are
	// served. Those others may be using a different budget.
	overdueAfter = 2 * time.Second
)

// Waiters are counted over the whole process, because two Budget values may be
// views of the same memory, and nothing tells whether they are.
var (
	waiters    atomic.Int64
	overdue    atomic.Int64 // waiters that have waited for overdueAfter
	progressAt atomic.Int64 // when the first waiter came or one was served, since start
	start      = time.Now()
)

// Acquire waits for n bytes. It never tries TryAcquire first, since a caller's Budget
// may keep its waiters in order only within Acquire.
func Acquire(ctx context.Context, b shuffle.Budget, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	becomeWaiter := time.AfterFunc(waitingAfter, func() {
		if waiters.Add(1) == 1 {
			noteProgress()
		}
	})
	becomeOverdue := time.AfterFunc(overdueAfter, func() { overdue.Add(1) })

	err := b.Acquire(ctx, n)

	if !becomeOverdue.Stop() {
		overdue.Add(-1)
	}
	if !becomeWaiter.Stop() {
		waiters.Add(-1)
		if err == nil {
			noteProgress()
		}
	}
	return err
}

func noteProgress() { progressAt.Store(int64(time.Since(start))) }

// reserve returns the part of a budget that TryGrow leaves free: a quarter, up to 64 MiB.
// Of two pieces or more, it is at least the one piece that a read needs to start.
func reserve(b shuffle.Budget) int64 {
	limit := b.Limit()
	if limit < 2*shuffle.PieceSize {
		return limit / 4
	}
	return min(max(limit/4, shuffle.PieceSize), 64<<20)
}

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
	return overdue.Load() > 0 || Awaited() && time.Since(start)-time.Duration(progressAt.Load()) > starvedAfter
}
