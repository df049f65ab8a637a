// Package loadgen is the load generator behind "sluice bench". It writes a
// shuffle, reads it over TCP on either protocol, checks every byte, and removes
// what it wrote.
package loadgen

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// cleanupTime bounds the removal of what a run wrote, which outlives its context.
const cleanupTime = 30 * time.Second

// A Config describes a run.
type Config struct {
	Workload Workload // a run that only reads native outputs takes the writers'
	Load     Load
	Shuffle  shuffle.ID

	// A run that only writes keeps its outputs until its context ends.
	Write, Read bool
	// This run writes the maps whose number leaves Writer when divided by Writers.
	Writer, Writers int

	// Addrs are running servers. With none, the run starts Nodes of its own.
	Addrs []string
	Nodes int
	// Store.Dirs has, for each of Addrs, a directory that it serves. For the run's
	// own nodes it says where to make temporary ones.
	Store   blockstore.Options
	Tracker *tracker.Client // nil for one of the run's own
	// Metrics are the HTTP addresses of running servers.
	Metrics []string

	Fetcher   fetcher.Options
	ReadBytes int64 // bounds each native request

	Spark       bool
	SparkSecret []byte
	SparkCrypto int

	Progress func(step string)
}

// A target is the servers of one protocol, and the way to write for them and
// read from them.
type target interface {
	// prepare readies the servers for writing.
	prepare(ctx context.Context, c *content) error
	writeMap(ctx context.Context, c *content, m int) error
	// await waits for the other writers, and returns what all wrote.
	await(ctx context.Context) (Workload, error)
	newRequest(c *content, t *tally) request
	peakInFlight() int64
	// engines returns the servers that the run started itself.
	engines() []*engine.Engine
	// close removes what was written, however far the run got.
	close(ctx context.Context) error
}

// Run does one run. If it only writes, the report is nil.
func Run(ctx context.Context, config Config) (report *Report, err error) {
	var t target = &nativeTarget{Config: config}
	if config.Spark {
		t = &sparkTarget{Config: config}
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
		defer cancel()
		if failed := t.close(ctx); failed != nil && errors.Is(err, context.Canceled) {
			err = fmt.Errorf("interrupted, and could not remove shuffle %v: %w", config.Shuffle, failed)
		} else if failed != nil {
			err = errors.Join(err, fmt.Errorf("could not remove shuffle %v: %w", config.Shuffle, failed))
		}
	}()

	var writing time.Duration
	if config.Write {
		if writing, err = config.write(ctx, t); err != nil {
			return nil, err
		}
	}
	if !config.Read {
		config.Progress("written; the outputs stay until this command is interrupted")
		<-ctx.Done()
		return nil, nil
	}
	if config.Workload, err = t.await(ctx); err != nil {
		return nil, err
	}
	if report, err = config.read(ctx, t); err != nil {
		return nil, err
	}
	report.WriteSeconds = writing.Seconds()
	return report, nil
}

// site returns which of n servers gets a map that this run writes.
func (config Config) site(m, n int) int { return m / config.Writers % n }

func (config Config) write(ctx context.Context, t target) (time.Duration, error) {
	c := newContent(config.Shuffle, config.Workload)
	if err := t.prepare(ctx, c); err != nil {
		return 0, err
	}
	config.Progress(fmt.Sprintf("writing shuffle %v", config.Shuffle))
	start := time.Now()
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for m := config.Writer; m < c.Maps && writing.Err() == nil; m += config.Writers {
		group.Go(func() error { return t.writeMap(writing, c, m) })
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return time.Since(start), ctx.Err()
}

func (config Config) read(ctx context.Context, t target) (*Report, error) {
	c := newContent(config.Shuffle, config.Workload)
	before, err := config.sent(ctx, t)
	if err != nil {
		return nil, err
	}
	config.Progress("reading")
	var counted tally
	timed, err := config.Load.drive(ctx, 0, c.Partitions, func() request { return t.newRequest(c, &counted) })
	if err != nil {
		return nil, err
	}
	after, err := config.sent(ctx, t)
	if err != nil {
		return nil, err
	}
	report := newReport(config, c, timed, &counted)
	report.PeakInFlight = t.peakInFlight()
	if all := after.all - before.all; all > 0 {
		report.ZeroCopyShare = new((after.zeroCopy - before.zeroCopy) / all)
	}

	if next := timed.latency.count; next < int64(c.Partitions) {
		config.Progress("verifying the partitions that the timed run did not reach")
		rest := Load{Concurrency: config.Load.Concurrency}
		_, err = rest.drive(ctx, int(next), c.Partitions, func() request { return t.newRequest(c, new(tally)) })
	}
	return report, err
}
