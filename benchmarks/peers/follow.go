//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const echoPeer = "echo"

// The nodes of a pipeline. Node 0 is the tracker.
const (
	writerNode       = 1
	firstReducerNode = 2
)

// A pipeline is one shuffle whose reducers follow its maps.
type pipeline struct {
	cluster  *whole.Sluice
	source   *dataset.Source
	number   int
	reducers int           // each reads its own partition on its own node
	lockstep bool          // a map waits until every reducer has the block before
	pause    time.Duration // before each commit
}

// run returns, in lockstep, the time from each commit to the last of its blocks.
func (p pipeline) run(ctx context.Context) (latencies []time.Duration, err error) {
	if err := p.cluster.Register(ctx, p.number, p.source.Shape); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	arrivals := make(chan time.Time, p.reducers*p.source.Maps)
	for partition := range p.reducers {
		node := p.cluster.Nodes[firstReducerNode+partition]
		read, err := node.Read(ctx, whole.ID(p.number), sluice.Partition(partition), sluice.ReadOptions{Follow: true})
		if err != nil {
			cancel()
			return nil, errors.Join(err, group.Wait())
		}
		group.Go(func() error {
			tally := p.source.NewTally(true)
			tally.Reset(partition)
			for block, err := range read.All(ctx) {
				if err != nil {
					return err
				}
				data, err := block.Bytes(ctx)
				if err != nil {
					return err
				}
				arrivals <- time.Now()
				tally.Add(block.ID().Map, data)
			}
			return tally.Check()
		})
	}
	group.Go(func() (err error) {
		latencies, err = p.commitAll(ctx, arrivals)
		return err
	})
	err = group.Wait()
	return latencies, err
}

func (p pipeline) commitAll(ctx context.Context, arrivals <-chan time.Time) (latencies []time.Duration, err error) {
	for m := range p.source.Maps {
		w, err := p.cluster.Fill(ctx, writerNode, p.number, m, p.source)
		if err != nil {
			return nil, err
		}
		time.Sleep(p.pause)
		start := time.Now()
		if _, err := w.Commit(ctx); err != nil {
			return nil, errors.Join(err, w.Abort())
		}
		if !p.lockstep {
			continue
		}
		var last time.Time
		for range p.reducers {
			select {
			case last = <-arrivals:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		latencies = append(latencies, last.Sub(start))
	}
	return latencies, nil
}

func (l *lab) enterFollowMessages(_ context.Context, _ *row, w workload, _ peer) (contestant, error) {
	turn := func(ctx context.Context) (_ report.Sample, err error) {
		reducers := w.shape.Partitions
		cluster, err := whole.StartSluice(ctx, firstReducerNode+reducers, "", sluice.Options{})
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, cluster.Close()) }()
		source := dataset.NewSource(w.shape)
		alone, err := pipeline{cluster: cluster, source: source}.countMessages(ctx)
		if err != nil {
			return nil, err
		}
		followed, err := pipeline{cluster: cluster, source: source, number: 1, reducers: reducers, lockstep: w.lockstep}.countMessages(ctx)
		messages := followed - alone
		return report.Sample{report.Messages: messages, report.MessageRate: (messages - float64(reducers)) / float64(w.shape.Maps*reducers)}, err
	}
	return trial{setting: "defaults", measure: turn}, nil
}

// countMessages runs the pipeline, and returns how many calls the tracker got meanwhile.
func (p pipeline) countMessages(ctx context.Context) (float64, error) {
	calls := func() (total uint64) {
		for name, n := range p.cluster.Nodes[0].Registry().Stats().Calls {
			if name != "poll" { // a node's heartbeat
				total += n
			}
		}
		return total
	}
	before := calls()
	_, err := p.run(ctx)
	return float64(calls() - before), err
}

func (l *lab) enterFollowLatency(_ context.Context, _ *row, w workload, p peer) (contestant, error) {
	measure, setting := followLatencies, "defaults"
	if p.name == echoPeer {
		measure, setting = roundTrips, "1 connection"
	}
	// The pause lets the reducer's next question reach the tracker.
	pause := 2 * time.Millisecond
	if w.delayed {
		pause += 2 * linkDelay
	}
	turn := func(ctx context.Context) (report.Sample, error) {
		network := &network{lab: l, delayed: w.delayed}
		defer network.close()
		latencies, err := measure(ctx, network, w.shape, pause)
		if err != nil {
			return nil, err
		}
		return report.Sample{report.Latency: micros(load.Median(latencies))}, nil
	}
	return trial{setting: setting, measure: turn}, nil
}

func followLatencies(ctx context.Context, network *network, shape dataset.Shape, pause time.Duration) (_ []time.Duration, err error) {
	cluster := new(whole.Sluice)
	defer func() { err = errors.Join(err, cluster.Close()) }()
	for range firstReducerNode + 1 {
		ln, addr, err := network.listen(ctx)
		if err != nil {
			return nil, err
		}
		if err := cluster.Add(ctx, sluice.Options{Listener: ln, Advertise: addr}); err != nil {
			return nil, err
		}
	}
	return pipeline{cluster: cluster, source: dataset.NewSource(shape), reducers: 1, lockstep: true, pause: pause}.run(ctx)
}

// roundTrips times one exchange for each map of the shape.
func roundTrips(ctx context.Context, network *network, shape dataset.Shape, pause time.Duration) (times []time.Duration, err error) {
	const size = 64
	ln, addr, err := network.listen(ctx)
	if err != nil {
		return nil, err
	}
	defer ln.Close()
	go func() {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		// The wrappers keep the copy from using splice, which is slower for so few bytes.
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	}()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	message := make([]byte, size)
	for range shape.Maps {
		time.Sleep(pause)
		start := time.Now()
		if _, err := conn.Write(message); err != nil {
			return nil, err
		}
		if _, err := io.ReadFull(conn, message); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	return times, nil
}
