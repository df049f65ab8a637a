//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const (
	smallApp = "small"
	// smallPause comes before each read. It is no multiple of the 100 ms in which the
	// kernel hands out a disk's allowance, so the reads meet every part of that period.
	smallPause = 130 * time.Millisecond
)

// A smallLoad is what the small app reads: some shuffles of one partition. It reads each
// of them once after an eviction, so no read-ahead can make one of its reads hot.
type smallLoad struct {
	shape dataset.Shape
	reads int
}

var (
	shortReads = smallLoad{dataset.Shape{Maps: 16, Partitions: 1, Size: 16 * kib}, 9}
	// These take several periods of the disk's allowance even alone.
	longReads = smallLoad{dataset.Shape{Maps: 256, Partitions: 1, Size: 256 * kib}, 2}
)

// passBesideSmallApp times a small app's cold reads, first alone and then during a
// cold pass over the entrant's set.
func (e *entrant) passBesideSmallApp(ctx context.Context, large session, plan load.Plan) (sample report.Sample, err error) {
	var readers []goSession
	defer func() {
		for _, reader := range readers {
			err = errors.Join(err, reader.Close())
		}
	}()
	var sets []*dataset.Set
	for instance := range e.small.reads {
		reader, err := e.dialSmallApp(ctx, instance)
		if err != nil {
			return nil, err
		}
		readers, sets = append(readers, reader), append(sets, reader.set)
	}

	if err := e.lab.volume.evict(ctx, sets...); err != nil {
		return nil, err
	}
	alone, err := timeSmallReads(ctx, readers, nil)
	if err != nil {
		return nil, err
	}

	if err := errors.Join(e.lab.volume.evict(ctx, e.target.set), e.lab.volume.evict(ctx, sets...)); err != nil {
		return nil, err
	}
	var group errgroup.Group
	passEnded := make(chan struct{})
	group.Go(func() (err error) {
		defer close(passEnded)
		sample, err = e.timedCold(ctx, large, plan)
		return err
	})
	beside, err := timeSmallReads(ctx, readers, passEnded)
	if err := errors.Join(err, group.Wait()); err != nil {
		return nil, err
	}
	sample[report.SmallAlone], sample[report.SmallBeside] = load.Median(alone), load.Median(beside)
	sample[report.SmallWorst] = slices.Max(beside)
	sample[report.SmallSlowdown] = sample[report.SmallBeside] / sample[report.SmallAlone]
	return sample, nil
}

// dialSmallApp returns a client of one of the small app's shuffles. The client has
// connected and checked every byte, and so the server has loaded the indexes.
func (e *entrant) dialSmallApp(ctx context.Context, instance int) (goSession, error) {
	set, err := e.lab.setOf(ctx, setKey{app: smallApp, shape: e.small.shape, instance: instance})
	if err != nil {
		return goSession{}, err
	}
	t := e.target
	t.set = set
	client, err := e.peer.client.dial(ctx, t, setting{reducers: 1, connections: 1})
	if err != nil {
		return goSession{}, err
	}
	if _, err := load.Run(ctx, client, set, load.Plan{Reducers: 1, Thorough: true}); err != nil {
		return goSession{}, errors.Join(err, client.Close())
	}
	return goSession{client, set}, nil
}

// timeSmallReads makes one read with each reader, and returns their times in
// milliseconds. It begins no read once stop is closed.
func timeSmallReads(ctx context.Context, readers []goSession, stop <-chan struct{}) (times []float64, err error) {
	for _, reader := range readers {
		select {
		case <-stop:
			if len(times) == 0 {
				return nil, errors.New("the large app ended before the small one began to read")
			}
			return times, nil
		case <-time.After(smallPause):
		}
		result, err := reader.run(ctx, load.Plan{Reducers: 1})
		if err != nil {
			return nil, err
		}
		times = append(times, millis(result.Elapsed))
	}
	return times, nil
}
