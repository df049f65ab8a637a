//go:build linux

package main

import (
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/disk"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

// The peers whose application has the Spark plug-in.
const (
	localPlugin  = "jar-local"
	remotePlugin = "jar-remote"
)

var (
	smallBlocksJob = workload{name: "500x500", shape: dataset.Shape{Maps: 500, Partitions: 500}, rows: 4_000_000}
	pluginColumns  = []report.Metric{report.Seconds, report.ReduceTime, report.FetchWait, report.BlockSize, report.Blocks, report.Memory}
)

func jobRow() (r row) {
	r.Row, r.Title = "job", "A Spark job with many small blocks"
	r.Text = "Spark SQL repartitions 3 million rows from 300 maps into 300 partitions, on two executors of one core, and the\n" +
		"result is checked. An executor reads its own half of the blocks from disk, and the rest through the service. Fetch\n" +
		"wait is summed over the tasks. Each application is warmed up by smaller jobs."
	r.peers, r.job, r.maxRounds = []string{"sluice-spark", "spark-nio"}, true, 3
	r.enter = (*lab).submit
	r.cases = []workload{{name: "300x300", shape: dataset.Shape{Maps: 300, Partitions: 300}, rows: 3_000_000}}
	r.Columns = []report.Metric{report.Seconds, report.FetchWait, report.Blocks, report.ServerCPU, report.Memory}
	for _, m := range []report.Metric{report.Seconds, report.FetchWait, report.ServerCPU} {
		r.Goals = append(r.Goals, each(report.Goal{Metric: m, Against: r.peers[1:]}, r.cases, r.peers[0])...)
	}
	return r
}

func pluginRow() (r row) {
	r.Row, r.Title = "plugin-hot", "A Spark job with the plug-in"
	r.Text = "The same job: 4 million rows in 500 × 500 blocks, and 6 million in 32 × 32. In the node-local mode, as with Spark's\n" +
		"service, half of the blocks are the executor's own. In remote mode all are uploaded to one node, with one copy, and\n" +
		"fetched from it. The time of reduce tasks is their sum. 1.3× as fast is 0.769× the time."
	r.peers, r.job, r.maxRounds = []string{localPlugin, remotePlugin, "spark-nio"}, true, 3
	r.enter = (*lab).submit
	r.cases = []workload{smallBlocksJob, {name: "32x32", shape: dataset.Shape{Maps: 32, Partitions: 32}, rows: 6_000_000}}
	r.Columns = pluginColumns
	small, large, spark := r.cases[:1], r.cases[1:], r.peers[2:]
	r.Goals = slices.Concat(
		each(report.Goal{Metric: report.Seconds, Against: spark, AtMost: 0.769}, small, localPlugin),
		each(report.Goal{Metric: report.ReduceTime, Against: spark, AtMost: 0.5}, small, localPlugin),
		each(report.Goal{Metric: report.Seconds, Against: spark, AtMost: 1}, large, localPlugin),
		each(report.Goal{Metric: report.Seconds, Against: []string{localPlugin}, AtMost: 1.15}, r.cases, remotePlugin))
	return r
}

func coldPluginRow() (r row) {
	r.Row, r.Title = "plugin-cold", "A Spark job with the plug-in, on the cloud disk (gp3)"
	r.Text = "The data and index files are evicted after the map stage, with the clock stopped. The executors and the service share\n" +
		"the disk's limits."
	r.peers, r.job, r.maxRounds = []string{localPlugin, "spark-nio"}, true, 2
	r.enter, r.disk, r.cold = (*lab).submit, &disk.GP3, true
	r.cases = []workload{smallBlocksJob}
	r.Columns = pluginColumns
	r.Goals = slices.Concat(
		each(report.Goal{Metric: report.Seconds, Against: r.peers[1:], AtMost: 1}, r.cases, localPlugin),
		each(report.Goal{Metric: report.ReduceTime, Against: r.peers[1:]}, r.cases, localPlugin))
	return r
}
