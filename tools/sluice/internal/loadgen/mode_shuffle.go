package loadgen

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// The phases of a shuffle, in order. Each lasts from the end of the one before,
// so that they add up to the whole, also where the work overlaps.
const (
	registerPhase = iota
	writePhase    // ends at the last commit
	lookupPhase   // ends when the first reducer has begun its read
	readPhase     // ends at the last byte
	removePhase
	phaseCount
)

// A shuffler runs whole shuffles, and sums what they did.
type shuffler struct {
	*nativeTarget
	phases [phaseCount]histogram
	writes writeTally
	reads  readTally
	// writeTime sums the write phases, of failed shuffles too, as writes sums their maps.
	writeTime atomic.Int64
}

// timeShuffles runs whole shuffles, each under a new number.
func timeShuffles(ctx context.Context, t *nativeTarget) (*Report, error) {
	first := newContent(t.Shuffle, t.Workload)
	limit := math.MaxInt
	if t.Load.Duration == 0 {
		limit = 1
	}
	s := &shuffler{nativeTarget: t}
	timed := timing{warn: t.OnFirstFailure}
	cost := newMeter(t.Config, t)
	err := cost.measure(ctx, func() error {
		t.Progress("running shuffles")
		return t.Load.drive(ctx, &timed, limit, shared(func(ctx context.Context, n int) error { return s.run(ctx, first.later(n)) }))
	})
	if err != nil {
		return nil, err
	}
	report := newReport(t.Config, first, &timed, s.writes.report(t.Writing, first, time.Duration(s.writeTime.Load())))
	report.addReads(&s.reads, cost, t.peakInFlight())
	report.Shuffles = &ShuffleReport{
		Pipelined: t.Pipelined, Tasks: t.Tasks, PerSec: ratio(float64(report.Requests), report.Seconds),
		Phases: Phases{
			Register: s.phases[registerPhase].summary(),
			Write:    s.phases[writePhase].summary(),
			Lookup:   s.phases[lookupPhase].summary(),
			Read:     s.phases[readPhase].summary(),
			Remove:   s.phases[removePhase].summary(),
		},
	}
	return report.conclude(&timed)
}

// run takes one shuffle through its phases.
func (s *shuffler) run(ctx context.Context, c *content) error {
	var ends [phaseCount]time.Time
	start := time.Now()
	if err := s.register(ctx, c); err != nil {
		return fmt.Errorf("registering shuffle %v: %w", c.id, err)
	}
	ends[registerPhase] = time.Now()
	if err := s.exchange(ctx, c, &ends); err != nil {
		_ = s.remove(ctx, c.id) // If this fails too, the end of the run tries again.
		return err
	}
	if err := s.remove(ctx, c.id); err != nil {
		return fmt.Errorf("removing shuffle %v: %w", c.id, err)
	}
	ends[removePhase] = time.Now()

	for phase, end := range ends {
		took := max(0, end.Sub(start))
		s.phases[phase].add(took)
		start = start.Add(took)
	}
	return nil
}

// exchange runs the maps and the reducers, and notes when their phases end.
func (s *shuffler) exchange(ctx context.Context, c *content, ends *[phaseCount]time.Time) error {
	write := func(ctx context.Context) error {
		start := time.Now()
		err := runTasks(ctx, c.Maps, s.Tasks, shared(func(ctx context.Context, m int) error { return s.writeMap(ctx, c, m, &s.writes) }))
		ends[writePhase] = time.Now()
		s.writeTime.Add(int64(time.Since(start)))
		if err != nil {
			return fmt.Errorf("writing shuffle %v: %w", c.id, err)
		}
		return nil
	}
	lookedUp := sync.OnceFunc(func() { ends[lookupPhase] = time.Now() })
	read := func(ctx context.Context) error {
		err := runTasks(ctx, c.Partitions, s.Tasks, func() task {
			r := s.newReducer(c, &s.reads)
			r.begun = lookedUp
			return r.read
		})
		ends[readPhase] = time.Now()
		if err != nil {
			return fmt.Errorf("reading shuffle %v: %w", c.id, err)
		}
		return nil
	}

	if s.Pipelined {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return read(ctx) })
		group.Go(func() error { return write(ctx) })
		return group.Wait()
	}
	if err := write(ctx); err != nil {
		return err
	}
	return read(ctx)
}
