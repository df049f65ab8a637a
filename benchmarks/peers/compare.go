//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/disk"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
)

// A contestant is a peer that is ready to take turns in a case.
type contestant interface {
	turn(context.Context) (report.Sample, error)
	describe() string // its setting
	finish(context.Context) error
}

// compare runs the selected cases, and hands each to keep. After a case fails it
// goes on with the others.
func compare(ctx context.Context, o *options, progress io.Writer, keep func(report.Case) error) (err error) {
	l, err := newLab(ctx, o, progress)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	about, start := l.describeRun(ctx), time.Now()
	for _, r := range rows() {
		for _, w := range r.cases {
			if !o.rows.selects(r.Row) || !o.cases.selects(w.name) || !slices.ContainsFunc(r.peers, o.peers.selects) {
				continue
			}
			l.logf("%4.0f s  %s %s", time.Since(start).Seconds(), r.Row, w.name)
			c := report.Case{Row: r.Row, Name: w.name, Run: about}
			failure := l.runCase(ctx, &r, w, &c)
			if failure == nil {
				failure = keep(c)
			}
			if ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			if failure != nil {
				l.logf("        failed: %v", failure)
				err = errors.Join(err, fmt.Errorf("%s %s: %w", r.Row, w.name, failure))
			}
		}
		l.endRow()
	}
	l.logf("%4.0f s  done", time.Since(start).Seconds())
	return err
}

// lacks returns why a peer cannot run in a row, or "".
func (l *lab) lacks(r *row, p peer) string {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	switch {
	case l.spark == nil && (r.job || p.server.kind == sparkServer || p.client == javaClient):
		return "it " + sparktest.HowTo
	case l.nginx == "" && p.server.kind == nginxServer:
		return "nginx is not installed"
	case p.server.kind == sparkServer && p.server.tls && l.spark.IsSpark3():
		return "this Spark has no TLS"
	case r.disk != nil && disk.Unavailable() != "":
		return disk.Unavailable()
	case r.foreign && l.user == os.Geteuid():
		return "only root can run servers as another user"
	case uint64(r.descriptors) > limit.Max:
		return fmt.Sprintf("it needs %d descriptors, and the limit is %d", r.descriptors, limit.Max)
	}
	return ""
}

func (l *lab) runCase(ctx context.Context, r *row, w workload, c *report.Case) (err error) {
	var field []contestant
	defer func() {
		for _, e := range field {
			err = errors.Join(err, e.finish(ctx))
		}
	}()
	for _, name := range r.peers {
		if !l.peers.selects(name) {
			continue
		}
		p := peerNamed(name)
		if reason := l.lacks(r, p); reason != "" {
			l.logf("        skipped %s: %s", name, reason)
			c.Skipped = append(c.Skipped, name+": "+reason)
			continue
		}
		if err := l.useDisk(r.disk); err != nil {
			return err
		}
		e, err := r.enter(l, ctx, r, w, p)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		field = append(field, e)
		c.Series = append(c.Series, report.Series{Peer: name, Label: p.label, Setting: e.describe()})
	}

	rounds := l.rounds
	if limit := cmp.Or(w.maxRounds, r.maxRounds); limit > 0 {
		rounds = min(rounds, limit)
	}
	for round := range rounds {
		for i := range field {
			i = (i + round) % len(field) // none is always first
			sample, err := field[i].turn(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", c.Series[i].Peer, err)
			}
			c.Series[i].Samples = append(c.Series[i].Samples, sample)
		}
	}
	return nil
}

// meter runs work, which returns how many blocks it fetched, and returns what that
// cost the server.
func (s *server) meter(work func() (blocks int64, err error)) (report.Sample, error) {
	before, err := s.CPU()
	if err := errors.Join(err, s.ResetPeak()); err != nil {
		return nil, s.Explain(err)
	}
	blocks, err := work()
	after, cpuErr := s.CPU()
	peak, peakErr := s.Peak()
	if err := errors.Join(err, cpuErr, peakErr); err != nil {
		return nil, s.Explain(err)
	}
	return report.Sample{report.ServerCPU: micros(after-before) / float64(blocks), report.Memory: float64(peak) / 1e6}, nil
}

func micros(d time.Duration) float64 { return d.Seconds() * 1e6 }
func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }
