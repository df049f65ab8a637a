//go:build linux

package main

import (
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

// outputsOf returns a case in which each of count outputs has 64 blocks.
func outputsOf(size int64, count int) []workload {
	name := dataset.Shape{Size: size}.SizeName()
	return []workload{{name: name, shape: dataset.Shape{Maps: 1, Partitions: 64, Size: size / 64}, count: count}}
}

func uploadSpeedRow() (r row) {
	r.Row, r.Title = "upload-speed", "Uploads of 64 MiB outputs"
	r.Text = "A turn sends one file 8 times to a server in another process, which makes a new file of each and does not sync. The\n" +
		"splice loop checks nothing. The other servers check the CRC32C of every byte before they answer. All but gRPC send with\n" +
		"sendfile. After each turn, every byte that was stored is compared with the original."
	r.peers, r.cases, r.enter = []string{"sluice", splicePeer, "http", "grpc"}, outputsOf(64*mib, 8), (*lab).enterUploads
	r.Columns = []report.Metric{report.Megabytes, report.UploadServerCPU, report.UploadClientCPU, report.Memory}
	for i, factor := range []float64{0.85, 1, 1} {
		r.Goals = append(r.Goals, each(report.Goal{Metric: report.Megabytes, Against: r.peers[i+1 : i+2], AtLeast: factor}, r.cases, "sluice")...)
	}
	return r
}

func copiesRow() (r row) {
	r.Row, r.Title = "upload-copies", "Two copies against one"
	r.Text = "A node writes and commits 4 outputs of 64 MiB, which the tracker places on three others. CPU is that of all four, from\n" +
		"`Create` to the end of `Commit`. The target is for writers that keep no copy. A writer's own copy needs no upload, so\n" +
		"the ratio to that has no target."
	r.peers, r.cases, r.enter = []string{"remote-1", "remote-2", "local-1", "local-2"}, outputsOf(64*mib, 4), (*lab).enterCopies
	r.Columns = []report.Metric{report.OutputCPU, report.Megabytes}
	r.Goals = slices.Concat(each(report.Goal{Metric: report.OutputCPU, Against: []string{"remote-1"}, AtMost: 2.2}, r.cases, "remote-2"),
		each(report.Goal{Metric: report.OutputCPU, Against: []string{"local-1"}}, r.cases, "local-2"))
	return r
}

func uploadMemoryRow() (r row) {
	r.Row, r.Title = "upload-memory", "1,000 uploads at once"
	r.Text = "Each upload has its own connection, and stops halfway until all the others have got there, or until none has for two\n" +
		"seconds. After each turn, every byte that was stored is compared with the original."
	r.peers, r.cases, r.enter = []string{"sluice"}, outputsOf(mib, 1000), (*lab).enterUploadsAtOnce
	r.descriptors, r.maxRounds = 8000, 3
	r.Columns = []report.Metric{report.Memory, report.UploadsAtOnce, report.UploadServerCPU}
	r.Goals = each(report.Goal{Metric: report.Memory, AtMost: 100}, r.cases, "sluice")
	return r
}
