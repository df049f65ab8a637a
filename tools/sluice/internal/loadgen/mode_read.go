package loadgen

import (
	"context"
	"fmt"
	"math"
	"time"
)

// timeReads writes one shuffle, and reads it again and again.
func timeReads(ctx context.Context, config Config, t target) (report *Report, err error) {
	var written *WriteReport
	if config.Write {
		if written, err = writeShare(ctx, config, t); err != nil {
			return nil, err
		}
	}
	if !config.Read {
		config.Progress(fmt.Sprintf("written at %s; the outputs stay until this command is interrupted", throughput(written.BytesPerSec, written.BlocksPerSec)))
		<-ctx.Done()
		return nil, nil
	}
	if config.Workload, err = t.await(ctx); err != nil {
		return nil, err
	}

	c := newContent(config.Shuffle, config.Workload)
	order := c.fairOrder()
	readerOf := func(partitions []int, counted *readTally) func() task {
		return func() task {
			read := t.newRequest(c, counted)
			return func(ctx context.Context, i int) error { return read(ctx, partitions[i%len(partitions)]) }
		}
	}
	limit := math.MaxInt
	if config.Load.Duration == 0 {
		limit = c.Partitions
	}
	timed := timing{warn: config.OnFirstFailure}
	var counted readTally
	cost := newMeter(config, t)
	err = cost.measure(ctx, func() error {
		config.Progress("reading")
		return config.Load.drive(ctx, &timed, limit, readerOf(order, &counted))
	})
	if err != nil {
		return nil, err
	}
	report = newReport(config, c, &timed, written)
	report.addReads(&counted, cost, t.peakInFlight())

	if reached := timed.ended(); timed.failed == 0 && reached < int64(c.Partitions) {
		config.Progress("verifying the partitions that the timed run did not reach")
		rest := order[reached:]
		if err := runTasks(ctx, len(rest), config.Load.Concurrency, readerOf(rest, new(readTally))); err != nil {
			return nil, err
		}
	}
	return report.conclude(&timed)
}

// writeShare writes this writer's maps, once each.
func writeShare(ctx context.Context, config Config, t target) (*WriteReport, error) {
	c := newContent(config.Shuffle, config.Workload)
	if err := t.prepare(ctx, c); err != nil {
		return nil, err
	}
	config.Progress(fmt.Sprintf("writing shuffle %v", config.Shuffle))
	share := (c.Maps - config.Writer + config.Writers - 1) / config.Writers
	var counted writeTally
	var elapsed time.Duration
	cost := newMeter(config, t)
	err := cost.measure(ctx, func() error {
		start := time.Now()
		defer func() { elapsed = time.Since(start) }()
		return runTasks(ctx, share, config.Tasks, shared(func(ctx context.Context, i int) error {
			return t.writeMap(ctx, c, config.Writer+i*config.Writers, &counted)
		}))
	})
	if err != nil {
		return nil, err
	}
	written := counted.report(config.Writing, c, elapsed)
	written.CPU = cost.cpuFor(written.Bytes)
	return written, nil
}
