//go:build linux

package main

import (
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/disk"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const (
	// diskSpark is Spark's service with its default transport. One is enough, since
	// the disk is what limits these rows.
	diskSpark = "spark-nio"

	diskPassText = "A turn evicts the data files, and 8 reducers fetch every block once; the servers keep their indexes. Reducers take\n" +
		"the partitions in order or, in the cases so named, in one seeded random order. Those cases have one round."
)

var gp3Shape16KiB = dataset.Shape{Maps: 200, Partitions: 100, Size: 16 * kib}

// diskRow returns what all the rows on a modelled disk have in common.
func diskRow(name, title string, model *disk.Model) (r row) {
	r.Row, r.Title, r.disk = name, title, model
	r.cold, r.checksums, r.maxRounds = true, true, 3
	r.peers = append(slices.Clone(bothProtocols), diskSpark)
	r.Columns = []report.Metric{report.Megabytes, report.DiskShare, report.ReadSize, report.DiskMegabytes, report.LoopShare, report.ServerCPU, report.Memory}
	return r
}

// diskCase returns a cold pass with one setting, so that there is nothing to tune.
func diskCase(shape dataset.Shape, reducers int) workload {
	return workload{name: shape.SizeName(), shape: shape, settings: []setting{{connections: 4, reducers: reducers}}}
}

// atRandom returns the case with its partitions in random order. It has one round,
// since a pass can take half a minute and the disk's limits make passes alike.
func (w workload) atRandom() workload {
	w.name, w.random, w.maxRounds = w.name+"-random", true, 1
	return w
}

func gp3Row() row {
	r := diskRow("disk-gp3", "A cloud disk (gp3): 3,000 reads and 125 MB a second", &disk.GP3)
	r.Text = diskPassText + "\nThe shuffles are 400 × 400 blocks of 2 KiB, 200 × 100 of 16 KiB, and 16 × 16 of 2 MiB."
	for _, c := range []struct {
		shape dataset.Shape
		share float64
	}{
		{dataset.Shape{Maps: 400, Partitions: 400, Size: 2 * kib}, 90},
		{gp3Shape16KiB, 95},
		{dataset.Shape{Maps: 16, Partitions: 16, Size: 2 * mib}, 95},
	} {
		inOrder := diskCase(c.shape, 8)
		for _, w := range []workload{inOrder, inOrder.atRandom()} {
			share := report.Goal{Metric: report.DiskShare, AtLeast: c.share}
			readSize := report.Goal{Metric: report.ReadSize, AtLeast: 200}
			r.cases = append(r.cases, w)
			for _, goal := range []report.Goal{
				share, readSize,
				{Metric: report.Megabytes, Against: []string{diskSpark}, AtLeast: 1},
				{Metric: report.LoopShare, AtMost: 1},
			} {
				r.Goals = append(r.Goals, each(goal, []workload{w}, bothProtocols...)...)
			}
		}
	}
	return r
}

func hotBesideColdRow() row {
	r := diskRow("disk-hot", "Hot fetches beside a cold backlog on the cloud disk", &disk.GP3)
	r.Text = "While 8 reducers make a cold pass over 200 × 100 blocks, another process fetches four hot blocks of 4 KiB every 2 ms."
	r.peers, r.cases, r.probe = slices.Concat(bothProtocols, controls), []workload{diskCase(gp3Shape16KiB, 8)}, true
	r.Columns = []report.Metric{report.DiskShare, report.IdleP99, report.BusyP99}
	r.Goals = hotGoals(r.cases)
	return r
}

func smallAppRow() row {
	r := diskRow("disk-apps", "A small app beside one that saturates the cloud disk", &disk.GP3)
	r.Text = "The small app reads one cold block from each of its maps: 16 of 16 KiB, up to nine times, or 256 of 256 KiB, twice. It\n" +
		"does so alone, and while 32 reducers of another app make a cold pass over 200 × 100 blocks of 16 KiB. The model hands\n" +
		"out its allowance every 100 ms, so once that is spent any read waits for the next, whatever the server does."
	short, long := diskCase(gp3Shape16KiB, 32), diskCase(gp3Shape16KiB, 32)
	short.name, short.small = "short-read", shortReads
	long.name, long.small, long.maxRounds = "long-read", longReads, 2
	r.peers, r.cases, r.smallApp = bothProtocols, []workload{short, long}, true
	r.Columns = []report.Metric{report.DiskShare, report.SmallAlone, report.SmallBeside, report.SmallWorst}
	r.Goals = each(report.Goal{Metric: report.SmallSlowdown, AtMost: 3}, r.cases, bothProtocols...)
	return r
}

func hardDiskRow() row {
	r := diskRow("disk-hdd", "A hard disk: 150 reads and 150 MB a second", &disk.HardDisk)
	r.Text = diskPassText + "\nThe shuffle is 20 × 100 blocks."
	inOrder := diskCase(dataset.Shape{Maps: 20, Partitions: 100, Size: 16 * kib}, 8)
	r.cases = []workload{inOrder, inOrder.atRandom()}
	r.Goals = each(report.Goal{Metric: report.Megabytes, Against: []string{diskSpark}, AtLeast: 2}, r.cases, bothProtocols...)
	return r
}
