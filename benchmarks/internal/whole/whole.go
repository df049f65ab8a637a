// Package whole runs whole shuffles, from Register to Remove, the same way whatever
// moves the blocks.
package whole

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
)

// Nodes is the size of the usual cluster.
const Nodes = 4

// The shapes that have targets.
var (
	Short            = dataset.Shape{Maps: 4, Partitions: 4, Size: dataset.KiB}
	GiBOfSmallBlocks = dataset.Shape{Maps: 512, Partitions: 512, Size: 4 * dataset.KiB}
	GiBOfLargeBlocks = dataset.Shape{Maps: 64, Partitions: 64, Size: 256 * dataset.KiB}
)

// A Cluster is [Nodes] nodes in this process, which talk over loopback. Node 0 knows
// where the outputs are, and makes the calls of the driver. Shuffles are named by number.
type Cluster interface {
	Register(ctx context.Context, number int, shape dataset.Shape) error
	// Write stores the blocks of map m on a node, and makes them known.
	Write(ctx context.Context, node, number, m int, source *dataset.Source) error
	// Read has a node hand the tally its partition of every map.
	Read(ctx context.Context, node, number int, tally *dataset.Tally) error
	// Remove returns when no node has the shuffle's blocks.
	Remove(ctx context.Context, number int) error
	// Checksums reports whether Read itself checks every byte.
	Checksums() bool
	Close() error
}

// A Driver runs one shuffle after another on a cluster.
type Driver struct {
	cluster Cluster
	source  *dataset.Source
	number  int              // of the next shuffle
	tallies []*dataset.Tally // one for each task that can run at once
}

// NewDriver returns a driver that runs so many tasks at once on each node. It first
// runs one shuffle in which every byte is checked against the source, which also
// opens the connections.
func NewDriver(ctx context.Context, cluster Cluster, source *dataset.Source, tasksPerNode int) (*Driver, error) {
	d := &Driver{cluster: cluster, source: source, tallies: make([]*dataset.Tally, Nodes*tasksPerNode)}
	d.newTallies(true)
	if _, err := d.Shuffle(ctx); err != nil {
		return nil, err
	}
	d.newTallies(!cluster.Checksums())
	return d, nil
}

func (d *Driver) newTallies(thorough bool) {
	for i := range d.tallies {
		d.tallies[i] = d.source.NewTally(thorough)
	}
}

// Phases are the times of the steps of a shuffle.
type Phases struct{ Register, Write, Read, Remove time.Duration }

// Total returns the time from Register to Remove.
func (p Phases) Total() time.Duration { return p.Register + p.Write + p.Read + p.Remove }

// Shuffle runs one shuffle, whose reducers start when its last map has ended. It
// fails if any block is missing or wrong.
func (d *Driver) Shuffle(ctx context.Context) (Phases, error) {
	number := d.number
	d.number++
	write := func(slot, m int) error { return d.cluster.Write(ctx, slot%Nodes, number, m, d.source) }
	read := func(slot, partition int) error {
		tally := d.tallies[slot]
		tally.Reset(partition)
		if err := d.cluster.Read(ctx, slot%Nodes, number, tally); err != nil {
			return err
		}
		return tally.Check()
	}
	var phases Phases
	for _, step := range []struct {
		name string
		took *time.Duration
		run  func() error
	}{
		{"register", &phases.Register, func() error { return d.cluster.Register(ctx, number, d.source.Shape) }},
		{"write", &phases.Write, func() error { return d.runTasks(d.source.Maps, write) }},
		{"read", &phases.Read, func() error { return d.runTasks(d.source.Partitions, read) }},
		{"remove", &phases.Remove, func() error { return d.cluster.Remove(ctx, number) }},
	} {
		start := time.Now()
		if err := step.run(); err != nil {
			return Phases{}, fmt.Errorf("%s shuffle %d: %w", step.name, number, err)
		}
		*step.took = time.Since(start)
	}
	return phases, nil
}

// runTasks deals the tasks out to the slots in turn, and runs the slots at once.
func (d *Driver) runTasks(tasks int, run func(slot, task int) error) error {
	var group errgroup.Group
	for slot := range min(len(d.tallies), tasks) {
		group.Go(func() error {
			for task := slot; task < tasks; task += len(d.tallies) {
				if err := run(slot, task); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// A Result is what a series of shuffles took.
type Result struct {
	Shuffles []Phases
	CPU      time.Duration // of the process, and so of all nodes
}

// Repeat runs shuffles until the duration has passed, and at least one.
func (d *Driver) Repeat(ctx context.Context, duration time.Duration) (Result, error) {
	var result Result
	cpu, start := load.ProcessCPU(), time.Now()
	for len(result.Shuffles) == 0 || time.Since(start) < duration {
		phases, err := d.Shuffle(ctx)
		if err != nil {
			return Result{}, err
		}
		result.Shuffles = append(result.Shuffles, phases)
	}
	result.CPU = load.ProcessCPU() - cpu
	return result, nil
}

// CPUPerShuffle returns the mean CPU time of a shuffle.
func (r Result) CPUPerShuffle() time.Duration { return r.CPU / time.Duration(len(r.Shuffles)) }

// Totals returns the time of each shuffle.
func (r Result) Totals() []time.Duration { return r.each(Phases.Total) }

// Medians returns the median time of each phase.
func (r Result) Medians() Phases {
	return Phases{
		Register: load.Median(r.each(func(p Phases) time.Duration { return p.Register })),
		Write:    load.Median(r.each(func(p Phases) time.Duration { return p.Write })),
		Read:     load.Median(r.each(func(p Phases) time.Duration { return p.Read })),
		Remove:   load.Median(r.each(func(p Phases) time.Duration { return p.Remove })),
	}
}

func (r Result) each(part func(Phases) time.Duration) []time.Duration {
	times := make([]time.Duration, len(r.Shuffles))
	for i, phases := range r.Shuffles {
		times[i] = part(phases)
	}
	return times
}
