package lines

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

var shuffleID = sluice.ID{App: "lines"}

// A job is one shuffle: its nodes, and the tasks that run on them.
type job struct {
	opts    Options
	out     *output
	scratch string
	plan    plan
	mode    mode
	nodes   []*sluice.Node

	mu      sync.Mutex // guards the rest while tasks run
	report  Report
	covered int64 // the input lines that the parts stand for
}

// startNodes starts the nodes; the first hosts the tracker. Other users of the
// machine can reach loopback, so the nodes demand a secret that only they know.
func (j *job) startNodes(ctx context.Context) error {
	key, err := shuffle.ParseKey(rand.Text())
	if err != nil {
		return err
	}
	for i := range j.opts.Nodes {
		options := sluice.Options{
			Dirs: []string{filepath.Join(j.scratch, "node-"+strconv.Itoa(i))}, Key: key,
			Engine:  engine.Options{Loops: max(j.plan.workers/j.opts.Nodes, 1)},
			Fetcher: fetcher.Options{ConnectionsPerAddress: 1, OnFinish: j.addRead},
		}
		if i > 0 {
			options.Tracker = j.nodes[0].Addr()
		}
		node, err := sluice.Start(ctx, options)
		if err != nil {
			return err
		}
		j.nodes = append(j.nodes, node)
	}
	return nil
}

func (j *job) stopNodes() (err error) {
	for _, node := range slices.Backward(j.nodes) {
		err = errors.Join(err, node.Close())
		j.report.ZeroCopyBytes += node.Engine().Stats().Sent.ZeroCopy().Bytes
	}
	return err
}

// each runs tasks 0 to n-1 on the workers, each of which has a buffer of the given size.
func (j *job) each(ctx context.Context, n, buffer int, task func(ctx context.Context, i int, node *sluice.Node, buf []byte) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(j.plan.workers, n) {
		group.Go(func() error {
			buf := make([]byte, buffer)
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				if err := task(ctx, i, j.nodes[i%len(j.nodes)], buf); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (j *job) recordOptions(maxBytes int64) records.Options {
	return records.Options{MaxBytes: maxBytes, SpillDir: j.scratch, OnFinish: j.addSpills}
}

func (j *job) runMaps(ctx context.Context, splits []split) error {
	advance := j.opts.Stage("map", j.plan.bytes)
	check := func(in *input, start []byte) error {
		if j.opts.Binary {
			return nil
		}
		return sniff(in.name, start, j.opts.Warn)
	}
	return j.each(ctx, len(splits), scanBuffer, func(ctx context.Context, m int, node *sluice.Node, buf []byte) error {
		w, err := node.Create(ctx, shuffleID.Output(m, 0), sluice.WriteOptions{MaxBytes: j.plan.transportBytes})
		if err != nil {
			return err
		}
		s := &scanner{buf: buf, check: check, progress: advance}
		lines := func(yield func([]byte) error) error { return s.scan(ctx, splits[m], yield) }
		if err := j.mode.write(ctx, w, lines, j.recordOptions(j.plan.mapBytes)); err != nil {
			return errors.Join(err, w.Abort())
		}
		_, err = w.Commit(ctx)
		j.mu.Lock()
		defer j.mu.Unlock()
		j.report.InputLines += s.lines
		return err
	})
}

func (j *job) runReducers(ctx context.Context) error {
	advance := j.opts.Stage("reduce", j.report.InputLines)
	return j.each(ctx, j.plan.parts, 2*partBuffer, func(ctx context.Context, number int, node *sluice.Node, buf []byte) error {
		out, err := j.out.create(number, buf, advance)
		if err != nil {
			return err
		}
		err = cmp.Or(j.reduce(ctx, node, number, out), out.file.Close())
		j.mu.Lock()
		defer j.mu.Unlock()
		j.report.OutputLines, j.covered = j.report.OutputLines+out.written, j.covered+out.covered
		return err
	})
}

func (j *job) reduce(ctx context.Context, node *sluice.Node, part int, out *part) error {
	for i := range j.plan.fanOut {
		// Reading in order makes the same input give the same parts.
		options := sluice.ReadOptions{InOrder: true, MaxBytes: j.plan.transportBytes}
		read, err := node.Read(ctx, shuffleID, sluice.Partition(part*j.plan.fanOut+i), options)
		if err != nil {
			return err
		}
		if err := cmp.Or(j.mode.read(ctx, read, out, j.recordOptions(j.plan.reduceBytes)), read.Close()); err != nil {
			return err
		}
	}
	return out.flush()
}
