//go:build linux

package main

import (
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

// flat is the most that a quantity may grow and still count as flat.
const flat = 1.1

func shaped(shapes ...dataset.Shape) (cases []workload) {
	for _, shape := range shapes {
		cases = append(cases, workload{name: whole.Name(shape), shape: shape})
	}
	return cases
}

func shortShuffleRow() (r row) {
	r.Row, r.Title = "shuffle-short", "A short shuffle, from Register to Remove"
	r.Text = "Four nodes in one process run shuffles of 4 × 4 blocks of 1 KiB, one after another, with the outputs in memory. Times\n" +
		"are medians, and CPU is that of all nodes. gRPC makes 21 unary calls on lasting connections, with no protobuf: 3 to\n" +
		"commit, 3 to look up, 12 to fetch and 3 to remove. Both check the CRC32C of every block that they read. The driver\n" +
		"hands each map the shuffle's shape, which for Sluice is `WriteOptions.Info`; default writers ask the tracker for it."
	r.peers, r.cases, r.enter = []string{"sluice", defaultsPeer, "grpc"}, shaped(whole.Short), (*lab).enterShort
	r.Columns = []report.Metric{report.ShuffleTime, report.ShuffleCPU, report.P99, report.WriteTime, report.ReadTime, report.RemoveTime}
	for _, m := range r.Columns[:2] {
		r.Goals = slices.Concat(r.Goals, each(report.Goal{Metric: m, Against: r.peers[2:], AtMost: 1.5}, r.cases, "sluice"),
			each(report.Goal{Metric: m, Against: r.peers[2:]}, r.cases, defaultsPeer))
	}
	return r
}

func manyShufflesRow() (r row) {
	r.Row, r.Title = "shuffle-many", "100,000 short shuffles in a row"
	r.Text = "The same four nodes, with every default. The start is after the first 1,000 shuffles. Live MB is the process's heap and\n" +
		"stacks after a collection. Growth of up to a tenth counts as flat."
	r.peers, r.cases, r.enter, r.maxRounds = []string{"sluice"}, shaped(whole.Short), (*lab).enterMany, 1
	r.cases[0].count = 100_000
	r.Columns = []report.Metric{
		report.HeapStart, report.HeapHalfway, report.HeapEnd, report.GoroutinesStart, report.GoroutinesEnd,
		report.DescriptorsStart, report.DescriptorsEnd, report.ShuffleTime,
	}
	for _, m := range []report.Metric{report.HeapGrowth, report.GoroutineGrowth, report.DescriptorGrowth} {
		r.Goals = append(r.Goals, each(report.Goal{Metric: m, AtMost: flat}, r.cases, "sluice")...)
	}
	return r
}

func largeShuffleRow() (r row) {
	r.Row, r.Title = "shuffle-large", "1 GiB written, read and removed"
	r.Text = "Four nodes in one process, with the outputs in files: 512 × 512 blocks of 4 KiB, or 64 × 64 of 256 KiB. Maps write their\n" +
		"partitions in order, and nobody syncs. gRPC keeps its files open and its offsets in memory, and streams all that a\n" +
		"reducer wants of a node in answer to one request. Both check the CRC32C of every block that they read."
	r.peers, r.cases = []string{"sluice", "grpc"}, shaped(whole.GiBOfSmallBlocks, whole.GiBOfLargeBlocks)
	r.enter, r.maxRounds = (*lab).enterLarge, 3
	r.Columns = []report.Metric{report.Megabytes, report.ShuffleCPU, report.WriteTime, report.ReadTime, report.RemoveTime}
	r.Goals = slices.Concat(each(report.Goal{Metric: report.Megabytes, Against: r.peers[1:], AtLeast: 1.3}, r.cases, "sluice"),
		each(report.Goal{Metric: report.ShuffleCPU, Against: r.peers[1:]}, r.cases, "sluice"))
	return r
}

func followLatencyRow() (r row) {
	r.Row, r.Title = "follow-latency", "From a commit to its block at a following reducer"
	r.Text = "A tracker, a writer and a reducer are three idle nodes. The time runs from the call of `Commit` to the reducer's having\n" +
		"the block of 1 KiB. The round trip is 64 bytes each way on a bare connection, after the same pause. On the link, every\n" +
		"connection is delayed by 2 ms each way, so the ratio counts the protocol's round trips. On loopback it is mostly CPU time."
	r.peers, r.enter = []string{"sluice", echoPeer}, (*lab).enterFollowLatency
	r.cases = []workload{
		{name: "link", shape: dataset.Shape{Maps: 25, Partitions: 1, Size: kib}, delayed: true},
		{name: "loopback", shape: dataset.Shape{Maps: 101, Partitions: 1, Size: kib}},
	}
	r.Columns = []report.Metric{report.Latency}
	r.Goals = each(report.Goal{Metric: report.Latency, Against: r.peers[1:], AtMost: 3}, r.cases, "sluice")
	return r
}

func followMessagesRow() (r row) {
	r.Row, r.Title = "follow-messages", "Tracker messages for 200 maps and 16 following reducers"
	r.Text = "Each reducer has its own node. The count is the tracker's, less that of the same commits with no reducer, and without the\n" +
		"nodes' heartbeats. The figure for each commit leaves out the one message that opens a read. In lockstep, the worst case,\n" +
		"a map commits only when every reducer has the block before. In a burst the maps commit one after another without waiting."
	shape := dataset.Shape{Maps: 200, Partitions: 16, Size: kib}
	r.peers, r.enter, r.maxRounds = []string{"sluice"}, (*lab).enterFollowMessages, 3
	r.cases = []workload{{name: "lockstep", shape: shape, lockstep: true}, {name: "burst", shape: shape}}
	r.Columns = []report.Metric{report.Messages, report.MessageRate}
	r.Goals = each(report.Goal{Metric: report.MessageRate, AtMost: 1}, r.cases, "sluice")
	return r
}
