package fetcher

import (
	"context"

	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// An account is the memory of one read: what it holds, within its own limit and within
// what it has drawn from a shared budget. It implements plan.Memory.
type account struct {
	budget shuffle.Budget // or nil
	limit  int64
	drawn  int64 // from the budget; without one, the limit
	held   int64
	peak   int64
	// minimum is what it keeps of the budget until it is closed, even when others wait.
	minimum int64

	// mayGrow is set once the read is used. Until then it holds one piece, so that
	// opening many reads before using any takes little of the budget.
	mayGrow bool
	// headroom is what read-ahead leaves free for a consumer that gathers long blocks,
	// so that batches need not be evicted for each of them.
	headroom int64
}

// openEmpty sets the account's limit, and draws nothing from the budget.
func (a *account) openEmpty(ctx context.Context, options *ReadOptions) (err error) {
	a.limit, err = options.limit()
	if err != nil {
		return err
	}
	a.budget = options.Budget
	if a.budget == nil {
		a.drawn = a.limit
	}
	return ctx.Err()
}

// open waits for the read's first piece.
func (a *account) open(ctx context.Context, options *ReadOptions) error {
	if err := a.openEmpty(ctx, options); err != nil || a.budget == nil {
		return err
	}
	if err := budget.Acquire(ctx, a.budget, shuffle.PieceSize); err != nil {
		return err
	}
	a.drawn = shuffle.PieceSize
	return nil
}

// split moves one piece to a new account, which keeps that until it is closed, and can
// draw more from the same budget up to limit.
func (a *account) split(limit int64) account {
	if a.budget == nil {
		return account{limit: limit, drawn: limit}
	}
	a.drawn -= shuffle.PieceSize
	return account{budget: a.budget, limit: limit, drawn: shuffle.PieceSize, minimum: shuffle.PieceSize}
}

// Reserve holds n more bytes, if it can without waiting.
func (a *account) Reserve(n int64, needed bool) bool {
	total := a.held + n
	if !needed {
		total += min(a.headroom, a.drawn/2)
	}
	if !a.cover(total, needed) {
		return false
	}
	a.held += n
	a.peak = max(a.peak, a.held)
	return true
}

// Free undoes Reserve.
func (a *account) Free(n int64) { a.held -= n }

// cover tries to have total bytes drawn.
func (a *account) cover(total int64, needed bool) bool {
	step := total - a.drawn
	switch {
	case step <= 0:
		return true
	case total > a.limit:
		return false
	case needed:
		if !a.budget.TryAcquire(step) {
			return false
		}
	default:
		step = min(max(step, shuffle.PieceSize), a.limit-a.drawn)
		if !a.mayGrow || !budget.TryGrow(a.budget, step) {
			return false
		}
	}
	a.drawn += step
	return true
}

// drawAll draws as much as read-ahead could.
func (a *account) drawAll() {
	a.mayGrow = true
	for more := true; more; {
		more = a.cover(a.drawn+1, false)
	}
}

// giveBack returns to the budget what is drawn beyond floor and not held.
func (a *account) giveBack(floor int64) {
	if spare := a.drawn - max(a.held, a.minimum, floor); a.budget != nil && spare > 0 {
		a.drawn -= spare
		a.budget.Release(spare)
	}
}

// close returns to the budget all that is not held.
func (a *account) close() {
	a.minimum = 0
	a.giveBack(0)
}
