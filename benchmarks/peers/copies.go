//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// copyOptions are the options of the peers that differ in where their copies are.
var copyOptions = map[string]sluice.WriteOptions{
	"remote-1": {InOrder: true, Copies: 1, Remote: true},
	"remote-2": {InOrder: true, Copies: 2, Remote: true},
	"local-1":  {InOrder: true, Copies: 1},
	"local-2":  {InOrder: true, Copies: 2},
}

func (l *lab) enterCopies(_ context.Context, _ *row, w workload, p peer) (contestant, error) {
	w.shape.Maps = w.count
	source := dataset.NewSource(w.shape)
	turn := func(ctx context.Context) (report.Sample, error) {
		return l.inScratch(func(dir string) (_ report.Sample, err error) {
			cluster, err := whole.StartSluice(ctx, whole.Nodes, dir, sluice.Options{Uploads: true})
			if err != nil {
				return nil, err
			}
			defer func() { err = errors.Join(err, cluster.Close()) }()
			cluster.WriteOptions = copyOptions[p.name]
			return writeCopies(ctx, cluster, source)
		})
	}
	return trial{setting: "`InOrder`", measure: turn}, nil
}

func writeCopies(ctx context.Context, cluster *whole.Sluice, source *dataset.Source) (report.Sample, error) {
	if err := errors.Join(awaitMembers(ctx, cluster), cluster.Register(ctx, 0, source.Shape)); err != nil {
		return nil, err
	}
	cpu, start := load.ProcessCPU(), time.Now()
	for m := range source.Maps {
		if err := cluster.Write(ctx, writerNode, 0, m, source); err != nil {
			return nil, err
		}
	}
	sample := report.Sample{
		report.OutputCPU: millis(load.ProcessCPU()-cpu) / float64(source.Maps),
		report.Megabytes: float64(source.Bytes()) / 1e6 / time.Since(start).Seconds(),
	}
	for m := range source.Maps {
		if err := checkCopies(ctx, cluster, source, m); err != nil {
			return nil, err
		}
	}
	return sample, nil
}

// awaitMembers returns when every node has joined the tracker, and so can be given copies.
func awaitMembers(ctx context.Context, cluster *whole.Sluice) error {
	for cluster.Nodes[0].Registry().Stats().Nodes < len(cluster.Nodes) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the nodes to join: %w", ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

// checkCopies fails unless the stores hold as many intact copies of a map as were asked for.
func checkCopies(ctx context.Context, cluster *whole.Sluice, source *dataset.Source, m int) error {
	id, copies := whole.ID(0).Output(m, 0), 0
	for _, node := range cluster.Nodes {
		file, index, err := node.Store().Open(ctx, id)
		if errors.Is(err, shuffle.ErrLost) {
			continue
		}
		if err != nil {
			return err
		}
		for p, extent := range index.Blocks {
			err = errors.Join(err, sameBytes(io.NewSectionReader(file, extent.Offset, extent.Length), source.Block(m, p)))
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return fmt.Errorf("the copy of %v on %s: %w", id, node.Addr(), err)
		}
		copies++
	}
	if want := cluster.WriteOptions.Copies; copies != want {
		return fmt.Errorf("output %v has %d copies, not %d", id, copies, want)
	}
	return nil
}
