package loadgen

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxConcurrency = 10_000
	maxRate        = 1e7
	// maxFailures ends a run whose servers are gone, which would else spin.
	maxFailures = 100
)

var errTooManyFailures = errors.New("too many requests failed")

// A Load says how many requests to make, and when.
type Load struct {
	Concurrency int           // requests at once, at most
	Rate        float64       // requests a second; 0 is flat out
	Duration    time.Duration // 0 goes through one shuffle once
}

// Validate reports whether the load is within the limits.
func (l Load) Validate() error {
	switch {
	case l.Concurrency < 1 || l.Concurrency > maxConcurrency:
		return fmt.Errorf("--concurrency must be from 1 to %d", maxConcurrency)
	case !(l.Rate == 0 || l.Rate >= 0.001 && l.Rate <= maxRate):
		return fmt.Errorf("--rate must be 0, or from 0.001 to %.0f", maxRate)
	case l.Duration < 0:
		return fmt.Errorf("--duration must not be negative")
	}
	return nil
}

// timing is what a run of requests measured.
type timing struct {
	latency histogram // of the requests that succeeded
	elapsed time.Duration

	mu           sync.Mutex
	failed       int64
	firstFailure error
	warn         func(error) // hears of the first failure; may be nil
}

// ended returns how many requests have succeeded or failed.
func (t *timing) ended() int64 { return t.latency.count + t.failed }

// countFailure returns errTooManyFailures once the run should give up.
func (t *timing) countFailure(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failed++
	if t.failed == 1 {
		t.firstFailure = err
		if t.warn != nil {
			t.warn(err)
		}
	}
	if t.failed >= maxFailures {
		return errTooManyFailures
	}
	return nil
}

// failure returns an error if any request failed.
func (t *timing) failure() error {
	if t.failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d requests failed; the first: %w", t.failed, t.ended(), t.firstFailure)
}

// scheduled returns how many requests fall due at a fixed rate, if there is a Duration.
func (l Load) scheduled() int64 {
	return int64(math.Ceil(l.Rate * float64(l.Duration) / float64(time.Second))) // 100 * 1.1 is above 110
}

// dueAfter returns when a request falls due at a fixed rate.
func (l Load) dueAfter(request int64) time.Duration {
	const never = 1 << 62 // a larger float would not convert
	return time.Duration(min(math.Ceil(float64(request)/l.Rate*float64(time.Second)), never))
}

// drive makes requests, numbered from 0, until the time is up or it has made limit
// of them, and adds to t. A request that fails is counted, but wrong bytes end the run.
//
// At a fixed rate the schedule does not wait for slow answers, and latency runs
// from when a request was due: otherwise a stall would hide the very requests
// that it delays.
func (l Load) drive(ctx context.Context, t *timing, limit int, newRequest func() task) error {
	total := int64(limit)
	if l.Duration > 0 && l.Rate > 0 {
		total = min(total, l.scheduled())
	}
	requests := make([]task, min(l.Concurrency, limit))
	for i := range requests {
		requests[i] = newRequest()
	}

	var tickets atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for _, request := range requests {
		group.Go(func() error {
			for {
				due := time.Now()
				if l.Duration > 0 && due.Sub(start) >= l.Duration && tickets.Load() > 0 {
					return nil
				}
				ticket := tickets.Add(1) - 1
				if ticket >= total {
					return nil
				}
				if l.Rate > 0 {
					due = start.Add(l.dueAfter(ticket))
				}
				if err := sleepUntil(ctx, due); err != nil {
					return err
				}
				if err := t.record(ctx, due, request(ctx, int(ticket))); err != nil {
					return err
				}
			}
		})
	}
	err := group.Wait()
	elapsed := time.Since(start)
	if errors.Is(err, errTooManyFailures) {
		err = nil
	} else if l.Rate > 0 && l.Duration > 0 {
		// The last request has its share of the schedule too.
		elapsed = max(elapsed, min(l.dueAfter(int64(limit)), l.Duration))
	}
	t.elapsed += elapsed
	return err
}

// record notes the outcome of a request, and returns an error if the run must end.
func (t *timing) record(ctx context.Context, due time.Time, outcome error) error {
	switch {
	case outcome == nil:
		t.latency.add(time.Since(due))
		return nil
	case isWrongBytes(outcome):
		return outcome
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return t.countFailure(outcome)
}

// sleepUntil ends on time. An idle Go process serves its timers up to a
// millisecond late, which would pass for the servers' latency.
func sleepUntil(ctx context.Context, when time.Time) error {
	const lateness = 1500 * time.Microsecond
	sleep(ctx, time.Until(when)-lateness)
	if rest := time.Until(when); rest > 0 && ctx.Err() == nil {
		sleepPrecisely(rest)
		sleep(ctx, time.Until(when)) // where that could not be done
	}
	return ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}
