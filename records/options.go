package records

import (
	"cmp"
	"context"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Options bound the memory of one call. The zero value is ready to use.
type Options struct {
	// MaxBytes is the most memory that the call holds in records, combiners and
	// buffers: 64 MiB by default, and at least 64 KiB. More than 2 GiB is not
	// used. A record or combiner that is larger by itself is still held whole.
	// The map's writer and the fetcher's read have limits of their own.
	MaxBytes int64
	// Budget, if set, is drawn on as well, and the call spills early when it runs
	// low. The call never waits for it, since the task's own writer or read may
	// be what holds it; instead it overdraws by up to 1 MiB.
	Budget shuffle.Budget
	// SpillDir is the directory for spill files. The default is [os.TempDir].
	SpillDir string
	// OnFinish, if set, is called when the work ends, whether or not it failed.
	OnFinish func(Metrics)
}

// Metrics count what one call did.
type Metrics struct {
	RecordsRead    int64 // taken from the input stream or the blocks
	RecordsWritten int64 // put into blocks or yielded; groups count as one
	BytesWritten   int64 // put into blocks, after compression
	Spills         int   // sorted runs written from memory
	SpilledBytes   int64 // written to spill files, in all passes
	MergePasses    int   // passes over the runs, the last one included
	PeakBytes      int64 // the most memory held, as counted against MaxBytes
}

const (
	defaultMaxBytes = 64 << 20
	minMaxBytes     = 64 << 10
	maxMaxBytes     = 2 << 30 // keeps a position in an arena within 32 bits
)

// A task is the state of one call.
type task struct {
	pacer
	opts    Options
	mem     memory
	frames  memory // for a map's open frames, where it also holds combiners in mem
	metrics Metrics
}

// run gives work a task, and cleans up after it.
func run(ctx context.Context, opts Options, work func(*task) error) error {
	limit := cmp.Or(opts.MaxBytes, defaultMaxBytes)
	if limit < minMaxBytes {
		return shuffle.ErrInvalid.Errorf("MaxBytes is %d; it must be at least %d", limit, minMaxBytes)
	}
	t := &task{pacer: pacer{ctx: ctx}, opts: opts}
	t.mem = memory{limit: min(limit, maxMaxBytes), overdraft: maxOverdraft, budget: opts.Budget}
	defer func() {
		t.mem.give(t.mem.used)
		t.frames.give(t.frames.used)
		if opts.OnFinish != nil {
			t.metrics.PeakBytes = t.mem.peak + t.frames.peak
			opts.OnFinish(t.metrics)
		}
	}()
	if err := ctx.Err(); err != nil {
		return err
	}
	return work(t)
}
