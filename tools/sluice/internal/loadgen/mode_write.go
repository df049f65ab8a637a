package loadgen

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// timeWrites writes one shuffle after another. The clock stops while each is read
// back and removed, so the disks never hold more than one.
func timeWrites(ctx context.Context, t *nativeTarget) (*Report, error) {
	first := newContent(t.Shuffle, t.Workload)
	timed := timing{warn: t.OnFirstFailure}
	var counted writeTally
	cost := newMeter(t.Config, t)
	t.Progress("writing")
	for n, load := 0, t.Load; ; n++ {
		c := first.later(n)
		if err := t.register(ctx, c); err != nil {
			return nil, err
		}
		committed := make([]bool, c.Maps)
		err := cost.measure(ctx, func() error {
			return load.drive(ctx, &timed, c.Maps, shared(func(ctx context.Context, m int) error {
				err := t.writeMap(ctx, c, m, &counted)
				committed[m] = err == nil
				return err
			}))
		})
		if err != nil {
			return nil, err
		}
		if err := readBack(ctx, t, c, committed); err != nil {
			return nil, fmt.Errorf("reading back shuffle %v: %w", c.id, err)
		}
		if err := t.remove(ctx, c.id); err != nil {
			return nil, err
		}
		load.Duration = t.Load.Duration - timed.elapsed
		if load.Duration <= 0 || timed.failed >= maxFailures {
			break
		}
	}
	written := counted.report(t.Writing, first, timed.elapsed)
	written.CPU = cost.cpuFor(written.Bytes)
	report := newReport(t.Config, first, &timed, written)
	report.CPU = written.CPU
	return report.conclude(&timed)
}

// readBack checks every byte of the maps that were committed.
func readBack(ctx context.Context, t *nativeTarget, c *content, committed []bool) error {
	for maps := (shuffle.Range{}); slices.Contains(committed[maps.End:], true); {
		maps.Start = maps.End + slices.Index(committed[maps.End:], true)
		maps.End = maps.Start
		for maps.End < c.Maps && committed[maps.End] {
			maps.End++
		}
		err := runTasks(ctx, c.Partitions, t.Tasks, func() task {
			r := t.newReducer(c, new(readTally))
			r.check.maps = maps
			return r.read
		})
		if err != nil {
			return err
		}
	}
	return nil
}
