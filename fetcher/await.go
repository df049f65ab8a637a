package fetcher

import (
	"context"
	"io"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// This file is the loop that drives a read's planner. It runs on the consumer's
// goroutine, with Read.mu held.

// await puts the piece that take yields in r.piece, as soon as there is one.
func (r *Read) await(ctx context.Context, take func(*plan.Planner, *plan.Piece) bool) error {
	r.calls++
	for {
		if err := r.update(); err != nil {
			return err
		}
		if take(r.planner, &r.piece) {
			if r.planner.Due() {
				r.schedule(false)
			}
			return nil
		}
		short := r.schedule(true)
		r.queueLosses()
		var err error
		switch {
		case r.planner.Err() != nil: // update ends the read
		case r.planner.Done():
			r.finish(io.EOF)
			return io.EOF
		case take(r.planner, &r.piece): // it was behind blocks that turned out to be empty
			return nil
		case r.planner.Stalled():
			r.releaseWhileStalled()
			err = r.wait(ctx, forMaps)
		case short == 0 || r.planner.InFlight():
			err = r.wait(ctx, forBlocks)
		case r.canWaitFor(short):
			r.account.giveBack(0) // so that those who wait do not hold each other up
			err = r.draw(ctx, max(short, shuffle.PieceSize-r.account.held))
		default:
			err = r.errNoMemory(short)
		}
		if err != nil {
			return err
		}
	}
}

// update passes the batches that have come to the planner, and the losses that it
// finds to the callbacks. It ends the read if that cannot go on.
func (r *Read) update() error {
	if r.err != nil {
		return r.err
	}
	r.collect()
	r.queueLosses()
	if err := r.planner.Err(); err != nil {
		r.finish(err)
	}
	return r.err
}

func (r *Read) queueLosses() {
	if losses := r.planner.TakeLosses(); len(losses) > 0 {
		r.callbacks = append(r.callbacks, func() { r.options.reportLost(losses) })
	}
}

// collect passes the batches in the inbox to the planner.
func (r *Read) collect() {
	if !r.inbox.pending.Load() {
		return
	}
	if r.fetcher.life.Err() != nil { // whatever has failed, that is why
		r.planner.Abort(errClosed)
		return
	}
	now := r.now()
	for _, b := range r.inbox.take() {
		r.planner.Return(b, now)
	}
}

// now returns the time on the planner's clock, which is never zero.
func (r *Read) now() time.Duration { return time.Since(r.metrics.Started) + 1 }

// schedule sends what the planner has to send, and returns what it is short of.
func (r *Read) schedule(blocked bool) (short int64) {
	r.account.giveBack(r.floor()) // which lets in those who wait for the budget
	batches, short := r.planner.Schedule(r.now(), blocked)
	for _, b := range batches {
		r.suppliers.fetch(b)
	}
	r.updater.locateIfDue()
	r.updater.feedIfDue()
	return short
}

// awaitArrival waits for a batch in flight, and sends no new one. It follows the
// Locator meanwhile, so that it does not wait for a node that is known to be lost.
func (r *Read) awaitArrival(ctx context.Context) error {
	if r.planner.Expire(r.now()) {
		return nil
	}
	r.updater.locateIfDue()
	return r.wait(ctx, forBlocks)
}

// A waitReason says what a blocked consumer waits for, which decides how the time is counted.
type waitReason uint8

const (
	forBlocks waitReason = iota // or for the memory that they need
	forMaps
)

// wait blocks until something may have changed.
func (r *Read) wait(ctx context.Context, reason waitReason) error {
	var timeout <-chan time.Time
	at, ok := r.planner.Deadline()
	pause := at - r.now()
	var watchIn time.Duration
	var due bool
	switch {
	case r.planner.AwaitsRerun(): // A new copy or a standby would do as well.
		watchIn, due = r.updater.watchIfSlow(watchAfter)
	case reason == forBlocks:
		watchIn, due = r.updater.watchIfSlow(r.unattributedWait)
	}
	if due && (!ok || watchIn < pause) {
		pause, ok = watchIn, true
	}
	if ok {
		if r.waitTimer == nil {
			r.waitTimer = time.NewTimer(pause)
		} else {
			r.waitTimer.Reset(pause)
		}
		defer r.waitTimer.Stop()
		timeout = r.waitTimer.C
	}
	err := r.blocked(reason, func() error {
		select {
		case <-r.inbox.woken:
		case <-timeout:
		case <-ctx.Done():
			return ctx.Err()
		}
		return nil
	})
	if r.err != nil {
		return r.err
	}
	return err
}

// blocked runs wait without the lock, and counts the time.
func (r *Read) blocked(reason waitReason, wait func() error) error {
	start := time.Now()
	r.waiting = true
	r.unlock()
	err := wait()
	r.mu.Lock()
	r.waiting = false
	switch waited := time.Since(start); {
	case r.err != nil:
	case reason == forMaps:
		r.metrics.MapWait += waited
	default:
		r.metrics.FetchWait += waited
		r.unattributedWait += waited
	}
	return err
}
