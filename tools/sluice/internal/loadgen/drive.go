package loadgen

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxConcurrency = 10_000
	maxRate        = 1e7
)

// A Load says how hard to read. A request reads one partition from every map,
// as a reduce task does, and requests go through the partitions in turn.
type Load struct {
	Concurrency int           // requests at once, at most
	Rate        float64       // requests a second; 0 is flat out
	Duration    time.Duration // 0 reads each partition once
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

// A request reads and verifies one partition. Each worker has its own.
type request func(ctx context.Context, partition int) error

// timing is what a run of requests measured.
type timing struct {
	latency histogram
	elapsed time.Duration
	missed  int64 // requests that fell due and never began
}

// drive makes requests for the partitions from first up to end, and round again
// until the time is up. At a fixed rate the schedule does not wait for slow
// answers, and latency runs from when a request was due: otherwise a stall
// would hide the very requests that it delays.
func (l Load) drive(ctx context.Context, first, end int, newRequest func() request) (*timing, error) {
	total := int64(math.MaxInt64)
	if l.Duration == 0 {
		total = int64(end - first)
	} else if l.Rate > 0 {
		total = int64(math.Ceil(l.Rate * float64(l.Duration) / float64(time.Second))) // 100 * 1.1 is above 110
	}
	requests := make([]request, l.Concurrency)
	for i := range requests {
		requests[i] = newRequest()
	}

	var t timing
	var tickets atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for _, read := range requests {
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
					due = start.Add(time.Duration(float64(ticket) / l.Rate * float64(time.Second)))
				}
				if err := sleepUntil(ctx, due); err != nil {
					return err
				}
				if err := read(ctx, first+int(ticket%int64(end-first))); err != nil {
					return err
				}
				t.latency.add(time.Since(due))
			}
		})
	}
	err := group.Wait()
	t.elapsed = max(time.Since(start), l.Duration)
	if l.Rate > 0 {
		t.missed = total - t.latency.count
	}
	return &t, err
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
