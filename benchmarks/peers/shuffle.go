//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/rival"
)

// defaultsPeer is Sluice with writers that are given no option.
const defaultsPeer = "sluice-defaults"

// A clusterSetting is one way to run whole shuffles.
type clusterSetting struct {
	tasks   int  // at once on each node
	message int  // gRPC's largest; zero for Sluice
	inOrder bool // of Sluice's writers
	info    bool // Sluice's writers are given the shuffle's Info
}

func (s clusterSetting) String() string {
	text := count(s.tasks, "task") + " a node"
	if s.message > 0 {
		text += fmt.Sprintf(", %d KiB", s.message/kib)
	}
	if s.inOrder {
		text += ", `InOrder`"
	}
	if s.info {
		text += ", `Info`"
	}
	return text
}

// start starts a cluster, which keeps its outputs in dir or, if that is empty, in memory.
func (s clusterSetting) start(ctx context.Context, dir string) (whole.Cluster, error) {
	if s.message > 0 {
		return rival.StartCluster(dir, s.message)
	}
	cluster, err := whole.StartSluice(ctx, whole.Nodes, dir, sluice.Options{})
	if err != nil {
		return nil, err
	}
	cluster.WriteOptions.InOrder = s.inOrder
	cluster.ShareInfo = s.info
	return cluster, nil
}

// drive gives measure the driver of a new cluster, which has run one checked shuffle.
func (s clusterSetting) drive(ctx context.Context, dir string, source *dataset.Source, measure func(*whole.Driver) (report.Sample, error)) (_ report.Sample, err error) {
	cluster, err := s.start(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	driver, err := whole.NewDriver(ctx, cluster, source, s.tasks)
	if err != nil {
		return nil, err
	}
	return measure(driver)
}

func sampleOf(result whole.Result, shape dataset.Shape) report.Sample {
	totals, phases := result.Totals(), result.Medians()
	median := load.Median(totals)
	return report.Sample{
		report.ShuffleTime: millis(median), report.P99: millis(load.P99(totals)), report.ShuffleCPU: millis(result.CPUPerShuffle()),
		report.WriteTime: millis(phases.Write), report.ReadTime: millis(phases.Read), report.RemoveTime: millis(phases.Remove),
		report.Megabytes: float64(shape.Bytes()) / 1e6 / median.Seconds(),
	}
}

func (l *lab) enterShort(ctx context.Context, _ *row, w workload, p peer) (contestant, error) {
	source := dataset.NewSource(w.shape)
	measure := func(ctx context.Context, s clusterSetting, duration time.Duration) (report.Sample, error) {
		return s.drive(ctx, "", source, func(driver *whole.Driver) (report.Sample, error) {
			if _, err := driver.Repeat(ctx, duration/10); err != nil {
				return nil, err
			}
			result, err := driver.Repeat(ctx, duration)
			if err != nil {
				return nil, err
			}
			return sampleOf(result, w.shape), nil
		})
	}
	settings := []clusterSetting{{tasks: 1, info: true, inOrder: true}, {tasks: 1, info: true}}
	switch p.name {
	case "grpc":
		settings = []clusterSetting{{tasks: 1, message: 256 * kib}}
	case defaultsPeer:
		settings = []clusterSetting{{tasks: 1}}
	}
	best, err := fastest(l, settings, briefTries, func(s clusterSetting) (float64, error) {
		sample, err := measure(ctx, s, l.duration/5)
		return sample[report.Megabytes], err
	})
	turn := func(ctx context.Context) (report.Sample, error) { return measure(ctx, best, 2*l.duration) }
	return trial{setting: best.String(), measure: turn}, err
}

func (l *lab) enterLarge(ctx context.Context, _ *row, w workload, p peer) (contestant, error) {
	var settings []clusterSetting
	for _, tasks := range []int{1, 2, 4} {
		if p.client == grpcClient {
			for _, message := range []int{256 * kib, 64 * kib, mib} {
				settings = append(settings, clusterSetting{tasks: tasks, message: message})
			}
		} else {
			settings = append(settings, clusterSetting{tasks: tasks, inOrder: true, info: true})
		}
	}
	// Tuning keeps the shape of a read, and has a quarter of the reads.
	smaller := w.shape
	smaller.Partitions = max(smaller.Partitions/4, 1)
	tuningSource, source := dataset.NewSource(smaller), dataset.NewSource(w.shape)
	best, err := fastest(l, settings, longTries, func(s clusterSetting) (float64, error) {
		sample, err := l.shuffleInFiles(ctx, s, tuningSource)
		return sample[report.Megabytes], err
	})
	turn := func(ctx context.Context) (report.Sample, error) { return l.shuffleInFiles(ctx, best, source) }
	return trial{setting: best.String(), measure: turn}, err
}

// shuffleInFiles times one shuffle, up to when its files are gone.
func (l *lab) shuffleInFiles(ctx context.Context, s clusterSetting, source *dataset.Source) (report.Sample, error) {
	return l.inScratch(func(dir string) (report.Sample, error) {
		return s.drive(ctx, dir, source, func(driver *whole.Driver) (report.Sample, error) {
			result, err := driver.Repeat(ctx, 0)
			if err != nil {
				return nil, err
			}
			late, err := awaitDeletion(ctx, dir, source.Offset(source.Partitions))
			result.Shuffles[0].Remove += late
			return sampleOf(result, source.Shape), err
		})
	})
}

// awaitDeletion returns how long a tree went on holding as much as one output.
func awaitDeletion(ctx context.Context, dir string, outputSize int64) (late time.Duration, err error) {
	start := time.Now()
	for {
		left, err := bytesUnder(dir)
		if err != nil || left < outputSize {
			return late, err
		}
		if late > hangTimeout || ctx.Err() != nil {
			return late, fmt.Errorf("%d bytes are still on disk after Remove", left)
		}
		time.Sleep(time.Millisecond)
		late = time.Since(start)
	}
}

// bytesUnder returns the length of all files in a tree.
func bytesUnder(dir string) (total int64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			total += info.Size()
		}
		if errors.Is(err, fs.ErrNotExist) { // a running node removed it
			return nil
		}
		return err
	})
	return total, err
}

// A footprint is what this process holds.
type footprint struct{ megabytes, goroutines, descriptors float64 }

func takeFootprint() (footprint, error) {
	time.Sleep(200 * time.Millisecond) // for the goroutines of the last shuffle to end
	runtime.GC()
	runtime.GC() // empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	open, err := os.ReadDir("/proc/self/fd")
	return footprint{float64(memory.HeapAlloc+memory.StackInuse) / 1e6, float64(runtime.NumGoroutine()), float64(len(open))}, err
}

func (l *lab) enterMany(_ context.Context, _ *row, w workload, _ peer) (contestant, error) {
	s := clusterSetting{tasks: 1}
	turn := func(ctx context.Context) (report.Sample, error) {
		return s.drive(ctx, "", dataset.NewSource(w.shape), func(driver *whole.Driver) (report.Sample, error) {
			return shuffleMany(ctx, driver, w.count)
		})
	}
	return trial{setting: s.String(), measure: turn}, nil
}

// shuffleMany keeps nothing for each shuffle, so that all growth is the cluster's.
func shuffleMany(ctx context.Context, driver *whole.Driver, shuffles int) (report.Sample, error) {
	var footprints []footprint
	var elapsed time.Duration
	done := 0
	for _, mark := range []int{shuffles / 100, shuffles / 2, shuffles} {
		for ; done < mark; done++ {
			phases, err := driver.Shuffle(ctx)
			if err != nil {
				return nil, err
			}
			elapsed += phases.Total()
		}
		f, err := takeFootprint()
		if err != nil {
			return nil, err
		}
		footprints = append(footprints, f)
	}
	start, halfway, end := footprints[0], footprints[1], footprints[2]
	return report.Sample{
		report.HeapStart: start.megabytes, report.HeapHalfway: halfway.megabytes, report.HeapEnd: end.megabytes,
		report.GoroutinesStart: start.goroutines, report.GoroutinesEnd: end.goroutines,
		report.DescriptorsStart: start.descriptors, report.DescriptorsEnd: end.descriptors,
		report.HeapGrowth:       end.megabytes / start.megabytes,
		report.GoroutineGrowth:  end.goroutines / start.goroutines,
		report.DescriptorGrowth: end.descriptors / start.descriptors,
		report.ShuffleTime:      millis(elapsed) / float64(shuffles),
	}, nil
}
