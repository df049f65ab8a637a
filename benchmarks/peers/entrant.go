//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const (
	hangTimeout = 3 * time.Minute // that a run may take past its planned time
	longRead    = 10_000          // blocks
)

// A session is a client with its connections. Each turn has a new one, so that the
// luck of which thread gets which connection shows in the spread.
type session interface {
	run(context.Context, load.Plan) (load.Result, error)
	Close() error
}

type goSession struct {
	load.Client
	set *dataset.Set
}

func (s goSession) run(ctx context.Context, plan load.Plan) (load.Result, error) {
	return load.Run(ctx, s.Client, s.set, plan)
}

// An entrant is a contestant that fetches a set.
type entrant struct {
	lab     *lab
	row     *row
	name    string    // of the case
	random  bool      // the case takes partitions in random order
	small   smallLoad // beside the case's set, if the row has a small app
	peer    peer
	server  *server
	target  target
	setting setting
	probe   *proc.Process // of hot fetches, if the row has one
}

// A tuning is what the best setting depends on.
type tuning struct {
	peer       string
	shape      dataset.Shape
	cold, link bool
	checksums  bool
}

// enter starts a peer's server, warms it, checks every byte that it serves, and
// finds its best setting.
func (l *lab) enter(ctx context.Context, r *row, w workload, p peer) (_ contestant, err error) {
	p.server.descriptors = r.descriptors
	p.server.namedLoops = p.server.kind == sluiceServer && l.sluice == "" && slices.Contains(r.Columns, report.LoopShare)
	e := &entrant{lab: l, row: r, name: w.name, random: w.random, small: w.small, peer: p}
	if e.server, err = l.server(ctx, p.server); err != nil {
		return nil, err
	}
	e.target = l.target(e.server, p.server)
	if err := e.warmUp(ctx); err != nil {
		return nil, err
	}
	e.target.checksums = r.checksums && (p.client == nativeClient || p.client.leavesSums())
	if e.target.set, err = l.set(ctx, w.shape); err != nil {
		return nil, err
	}
	if err := l.setOwner(e.target.set, r.foreign); err != nil {
		return nil, err
	}
	settings := p.client.settings(w)
	if err := e.once(ctx, settings[0], load.Plan{Thorough: true}); err != nil {
		return nil, err
	}
	if r.link {
		if e.target.addr, err = l.linkTo(ctx, e.server); err != nil {
			return nil, err
		}
	}
	// A control must do the same work as its peer, so the two share a setting.
	key := tuning{strings.TrimSuffix(p.name, controlSuffix), w.shape, r.cold, r.link, e.target.checksums}
	if best, known := l.tuned[key]; !known || !slices.Contains(settings, best) {
		best, err := fastest(l, settings, briefTries, func(s setting) (float64, error) {
			sample, err := e.measure(ctx, s, l.duration/5)
			return sample[report.Rate], err
		})
		if err != nil {
			return nil, err
		}
		l.tuned[key] = best
	}
	e.setting = l.tuned[key]
	if r.probe {
		e.probe, err = e.startProbe(ctx)
	}
	return e, err
}

// warmUp has a JVM, be it client or server, compile its code. Small blocks do that
// soonest.
func (e *entrant) warmUp(ctx context.Context) (err error) {
	jvm := e.peer.client == javaClient || e.peer.server.kind == sparkServer
	if !jvm || e.server.warm[e.peer.client] || e.lab.warmup == 0 {
		return nil
	}
	e.server.warm[e.peer.client] = true
	if e.target.set, err = e.lab.set(ctx, dataset.OfSize(512)); err != nil {
		return err
	}
	// Fresh connections halfway take the paths that would otherwise undo the work.
	for range 2 {
		if err := e.once(ctx, setting{reducers: 4, connections: 2}, load.Plan{Duration: e.lab.warmup / 2}); err != nil {
			return err
		}
	}
	return nil
}

// with gives use a new session, and a limit on its time.
func (e *entrant) with(ctx context.Context, s setting, planned time.Duration, use func(context.Context, session) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, planned+hangTimeout)
	defer cancel()
	var client session
	if e.peer.client == javaClient {
		client, err = e.lab.openJava(ctx, e.target, e.peer.server, s)
	} else {
		var c load.Client
		c, err = e.peer.client.dial(ctx, e.target, s)
		client = goSession{c, e.target.set}
	}
	if err != nil {
		return err
	}
	return errors.Join(use(ctx, client), client.Close())
}

// once runs a plan that is not measured.
func (e *entrant) once(ctx context.Context, s setting, plan load.Plan) error {
	plan.Reducers = s.reducers
	return e.with(ctx, s, plan.Duration, func(ctx context.Context, client session) error {
		if _, err := client.run(ctx, plan); err != nil {
			return e.server.Explain(err)
		}
		return nil
	})
}

func (e *entrant) plan(s setting, duration time.Duration) load.Plan {
	return load.Plan{Reducers: s.reducers, Duration: duration, Random: e.random, Thorough: e.target.checksums && e.peer.client.leavesSums()}
}

func (e *entrant) measure(ctx context.Context, s setting, duration time.Duration) (sample report.Sample, err error) {
	runtime.GC() // so that no peer's turn collects another's garbage
	err = e.with(ctx, s, duration, func(ctx context.Context, client session) (err error) {
		if e.row.smallApp {
			sample, err = e.passBesideSmallApp(ctx, client, e.plan(s, 0))
			return err
		}
		if e.row.cold {
			sample, err = e.coldPass(ctx, client, e.plan(s, 0))
			return err
		}
		// Untimed, to open the connections and grow their buffers. Beside a long read
		// that is nothing, and this would double the turn.
		if e.target.set.Maps < longRead {
			if _, err := client.run(ctx, e.plan(s, duration/10)); err != nil {
				return err
			}
		}
		if sample, err = e.timed(ctx, client, e.plan(s, duration)); err != nil || !s.apart {
			return err
		}
		open, err := e.server.Descriptors()
		if err == nil && open < s.connections {
			err = fmt.Errorf("the server has %d descriptors open, too few for %d connections", open, s.connections)
		}
		return err
	})
	return sample, err
}

func (e *entrant) timed(ctx context.Context, client session, plan load.Plan) (report.Sample, error) {
	var result load.Result
	sample, err := e.server.meter(func() (_ int64, err error) {
		result, err = client.run(ctx, plan)
		return result.Blocks, err
	})
	if err != nil {
		return nil, err
	}
	bytesPerSecond := result.Rate() * float64(e.target.set.Size)
	sample[report.Rate], sample[report.Megabytes] = result.Rate(), bytesPerSecond/1e6
	sample[report.ClientCPU], sample[report.P99] = micros(result.CPU)/float64(result.Blocks), millis(result.P99)
	if e.row.link {
		sample[report.LinkShare] = 100 * bytesPerSecond / e.lab.linkBytesPerSecond()
	}
	return sample, nil
}

func (e *entrant) turn(ctx context.Context) (report.Sample, error) {
	return e.measure(ctx, e.setting, e.lab.duration)
}

func (e *entrant) describe() string { return e.setting.String() }

func (e *entrant) finish(ctx context.Context) (err error) {
	if e.lab.profile != "" && e.peer.server.kind == sluiceServer && ctx.Err() == nil {
		err = e.writeProfiles(ctx)
	}
	if e.probe != nil {
		e.probe.Stop()
	}
	return err
}
