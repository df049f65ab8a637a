// Package loadgen is the load generator behind "sluice bench". It writes
// shuffles, reads them over TCP, checks every byte, and removes what it wrote.
package loadgen

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// cleanupTime bounds the removal of what a run wrote, which outlives its context.
const cleanupTime = 30 * time.Second

// A Mode says what a run repeats and times. One repetition is a request.
type Mode string

// The modes. Spark's protocol has only the first.
const (
	ReadMode    Mode = "read"    // a request reads one partition from every map
	WriteMode   Mode = "write"   // a request writes and commits one map
	ShuffleMode Mode = "shuffle" // a request is a shuffle, from its registration to its removal
)

// A Config describes a run.
type Config struct {
	Mode     Mode
	Workload Workload // a run that only reads native outputs takes the writers'
	Load     Load
	Writing  Writing
	// Shuffle is the shuffle of ReadMode. The other modes count up from it.
	Shuffle shuffle.ID
	// Tasks is how many maps, and how many reducers, one shuffle runs at once where
	// they are not the requests themselves.
	Tasks int
	// Pipelined starts the reducers of ShuffleMode together with its maps.
	Pipelined bool

	// A run that only writes keeps its outputs until its context ends.
	Write, Read bool
	// This run writes the maps whose number leaves Writer when divided by Writers.
	Writer, Writers int

	// Addrs are running servers. With none, the run starts Nodes of its own, each
	// of which keeps up to NodeMemory bytes of outputs in memory.
	Addrs      []string
	Nodes      int
	NodeMemory int64
	// Store.Dirs has, for each of Addrs, a directory that it serves. For the run's
	// own nodes it says where to make temporary ones.
	Store blockstore.Options
	// Tracker is the address of a running tracker, or empty for one of the run's own.
	Tracker       string
	TrackerClient tracker.ClientOptions
	// Metrics are the HTTP addresses of running servers.
	Metrics []string

	Fetcher   fetcher.Options
	ReadBytes int64 // bounds each native read

	Spark       bool
	SparkSecret []byte
	SparkCrypto int

	Progress func(step string)
	// OnFirstFailure is called at once, since the run goes on, and may be interrupted.
	OnFirstFailure func(error)
}

// StartsNodes reports whether the run's outputs go to nodes of its own.
func (config Config) StartsNodes() bool {
	trackerPicks := config.Writing.Copies > 0 && config.Tracker != ""
	return config.Write && len(config.Addrs) == 0 && !trackerPicks
}

// site returns which of n servers gets a map that this run writes.
func (config Config) site(m, n int) int { return m / config.Writers % n }

// A target is the servers of one protocol, and the way to write for them and
// read from them.
type target interface {
	// prepare readies the servers for the writing of one shuffle.
	prepare(ctx context.Context, c *content) error
	writeMap(ctx context.Context, c *content, m int, counted *writeTally) error
	// await waits for the other writers, and returns what all wrote.
	await(ctx context.Context) (Workload, error)
	newRequest(c *content, counted *readTally) task
	peakInFlight() int64
	// engines returns the servers that the run started itself.
	engines() []*engine.Engine
	// close removes what was written, however far the run got.
	close(ctx context.Context) error
}

// Run does one run. If some requests failed and others did not, it returns both
// a report and an error. A run that only writes, or that meets a wrong byte, has
// no report.
func Run(ctx context.Context, config Config) (report *Report, err error) {
	native := &nativeTarget{Config: config}
	var t target = native
	if config.Spark {
		t = &sparkTarget{Config: config}
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
		defer cancel()
		if failed := t.close(ctx); failed != nil && errors.Is(err, context.Canceled) {
			err = fmt.Errorf("interrupted, and could not remove what it wrote for app %s: %w", config.Shuffle.App, failed)
		} else if failed != nil {
			err = errors.Join(err, fmt.Errorf("could not remove what it wrote for app %s: %w", config.Shuffle.App, failed))
		}
	}()

	if !config.Spark {
		if err := native.start(ctx); err != nil {
			return nil, err
		}
	}
	switch config.Mode {
	case WriteMode:
		return timeWrites(ctx, native)
	case ShuffleMode:
		return timeShuffles(ctx, native)
	}
	return timeReads(ctx, config, t)
}
