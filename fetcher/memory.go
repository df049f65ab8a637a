package fetcher

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// This file is what a read does when memory runs short: its own, or that of others who
// share its budget. All of it runs with Read.mu held, unless it says otherwise.

// floor returns what the read keeps of its budget between rounds of scheduling: the
// consumer's blocks, and room for the next piece.
func (r *Read) floor() int64 { return r.retained + r.block.gathered + shuffle.PieceSize }

func (r *Read) errNoMemory(need int64) error {
	return shuffle.ErrLimit.Errorf("the read needs %d bytes, and blocks that are held take %d of the %d that it can have; release some, or raise the budget",
		need, r.account.held, r.account.drawn)
}

// canWaitFor reports whether need more bytes can come from others giving theirs back.
// A consumer that retains blocks is told instead, since it may be what they wait for,
// unless it needs no more than the piece that every read starts with.
func (r *Read) canWaitFor(need int64) bool {
	total := r.account.held + need
	return r.account.budget != nil && total <= r.account.limit && (r.retained == 0 || total <= shuffle.PieceSize)
}

// reserveEvicting holds n bytes that the consumer needs, at the cost of read-ahead.
func (r *Read) reserveEvicting(n int64) bool {
	for !r.account.Reserve(n, true) {
		if !r.planner.Evict() {
			return false
		}
	}
	return true
}

// draw waits, without the lock, until the account covers need more bytes.
func (r *Read) draw(ctx context.Context, need int64) error {
	a := &r.account
	n := a.held + need - a.drawn
	if n <= 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.interrupt = cancel
	err := r.blocked(forBlocks, func() error { return budget.Acquire(ctx, a.budget, n) })
	r.interrupt = nil
	if err == nil {
		a.drawn += n
	}
	if r.err != nil {
		a.giveBack(0)
		return r.err
	}
	return err
}

// drawUntil is draw with a deadline, at which it returns nil with nothing drawn.
func (r *Read) drawUntil(ctx context.Context, need int64, deadline time.Time) error {
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err := r.draw(bounded, need)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && r.err == nil {
		return nil
	}
	return err
}

// A read that shares a budget looks this often at whether its consumer is away.
const (
	idleCheck     = 50 * time.Millisecond
	slowIdleCheck = 250 * time.Millisecond // when it has no read-ahead to give up
)

// checkIdle runs on a timer, and takes the lock. If the consumer has not called since
// the last time, it may be waiting for the budget elsewhere, and so the read gives way:
// half of its read-ahead while the budget is short, and all that the consumer does not
// have in hand if those who wait are getting nothing.
func (r *Read) checkIdle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return
	}
	a := &r.account
	if r.calls == r.callsAtCheck && !r.waiting {
		switch {
		case r.retained == 0 && budget.Starved():
			r.shrinkTo(a.minimum)
		case a.drawn > r.floor() && budget.Contended(a.budget):
			r.shrinkTo(max(a.drawn/2, r.floor()))
		}
	}
	r.callsAtCheck = r.calls
	r.inbox.wake() // a consumer that waits may be able to draw more by now
	if a.drawn > r.floor() {
		r.idleTimer.Reset(idleCheck)
	} else {
		r.idleTimer.Reset(slowIdleCheck)
	}
}

// shrinkTo evicts read-ahead, and gives the budget back down to target if it can.
func (r *Read) shrinkTo(target int64) {
	r.collect()
	for r.account.held > target {
		if !r.planner.Evict() {
			break
		}
	}
	r.account.giveBack(target)
	r.planner.MarkDue()
}
