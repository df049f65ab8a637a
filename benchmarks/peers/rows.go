//go:build linux

package main

import (
	"context"
	"slices"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/disk"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const (
	kib = dataset.KiB
	mib = dataset.MiB
)

const legend = `A figure is the median of interleaved rounds, ± half their range. A ratio is the median of the rounds' ratios to the
best of the other peers. A reducer reads one partition of every map at a time, and p99 is the time of such a read.
µs/block is CPU time, the kernel's included. Peak MB is the server's resident memory; its targets apply to the highest
round. The setting is the fastest of those tried.`

// A row is a group of cases that the same peers run.
type row struct {
	report.Section
	peers []string
	cases []workload
	disk  *disk.Model // nil for the machine's own
	// enter readies a peer for a case. If it is nil, the peer fetches the case's set.
	enter func(*lab, context.Context, *row, workload, peer) (contestant, error)

	maxRounds   int  // 0 for no limit
	descriptors int  // the servers' limit, or 0 for the system's
	checksums   bool // clients that can, check every byte in timed turns too
	foreign     bool // another user owns the data files
	cold        bool // a turn is one pass over evicted files
	probe       bool // hot fetches are timed during that pass
	smallApp    bool // another app's cold reads are timed during that pass
	link        bool // clients connect through the link
	job         bool // a turn is a Spark job
}

// A workload is one case.
type workload struct {
	name      string
	shape     dataset.Shape
	settings  []setting // in place of each peer's
	reducers  int       // in place of each setting's
	maxRounds int       // in place of the row's
	small     smallLoad // if the row has a small app
	random    bool      // partitions are taken in random order
	rows      int       // of a Spark job
	count     int       // of the shuffles or uploads in a turn
	delayed   bool      // every connection goes through a link
	lockstep  bool      // a map commits only when every reducer has the block before
}

func sized(sizes ...int64) (cases []workload) {
	for _, size := range sizes {
		shape := dataset.OfSize(size)
		cases = append(cases, workload{name: shape.SizeName(), shape: shape})
	}
	return cases
}

// faster returns a goal for the speed in each case, in order.
func faster(peer string, against []string, cases []workload, factors ...float64) (goals []report.Goal) {
	for i, factor := range factors {
		goals = append(goals, report.Goal{Case: cases[i].name, Peer: peer, Metric: report.Rate, Against: against, AtLeast: factor})
	}
	return goals
}

// each returns the goal once for each case and peer.
func each(goal report.Goal, cases []workload, peers ...string) (goals []report.Goal) {
	for _, c := range cases {
		for _, peer := range peers {
			goal.Case, goal.Peer = c.name, peer
			goals = append(goals, goal)
		}
	}
	return goals
}

var (
	sparkServices = []string{"spark-nio", "spark-epoll"}
	sparkClients  = []string{"java-nio", "java-epoll"}
	bothProtocols = []string{"sluice-spark", "sluice"}
	controls      = []string{"sluice-spark" + controlSuffix, "sluice" + controlSuffix}
	usualColumns  = []report.Metric{report.Rate, report.Megabytes, report.ServerCPU, report.ClientCPU, report.P99, report.Memory}
)

func rows() []row {
	all := []row{
		sparkRow(), clientRow(), goRow(), ceilingRow(), ownerRow(), coldRow(), outputsRow(), connectionsRow(), encryptionRow(), linkRow(),
		jobRow(), pluginRow(), coldPluginRow(),
		gp3Row(), hotBesideColdRow(), smallAppRow(), hardDiskRow(),
		shortShuffleRow(), manyShufflesRow(), largeShuffleRow(), followLatencyRow(), followMessagesRow(),
		uploadSpeedRow(), copiesRow(), uploadMemoryRow(),
	}
	for i := range all {
		r := &all[i]
		for _, c := range r.cases {
			r.Cases = append(r.Cases, c.name)
		}
		if r.enter == nil {
			r.enter = (*lab).enter
		}
		if r.Columns == nil {
			r.Columns = usualColumns
		}
	}
	return all
}

func sections() (all []report.Section) {
	for _, r := range rows() {
		all = append(all, r.Section)
	}
	return all
}

func names() (rowNames, caseNames, peerNames []string) {
	for _, r := range rows() {
		rowNames = append(rowNames, r.Row)
		for _, name := range r.Cases {
			if !slices.Contains(caseNames, name) {
				caseNames = append(caseNames, name)
			}
		}
	}
	for _, p := range allPeers() {
		peerNames = append(peerNames, p.name)
	}
	return rowNames, caseNames, peerNames
}

func sparkRow() (r row) {
	r.Row, r.Title, r.Chart = "spark", "Spark's protocol: Sluice against Spark's service", true
	r.Text = "One client, written in Go, drives both servers. The page cache is hot."
	r.peers, r.cases = append([]string{"sluice-spark"}, sparkServices...), sized(512, 4*kib, 16*kib, 64*kib, mib)
	r.Goals = slices.Concat(faster("sluice-spark", sparkServices, r.cases, 8, 4.5, 2, 1.3, 1),
		each(report.Goal{Metric: report.ServerCPU, Against: sparkServices, AtMost: 1}, r.cases[4:], "sluice-spark"),
		each(report.Goal{Metric: report.Memory, AtMost: 40}, r.cases, "sluice-spark"))
	return r
}

func clientRow() (r row) {
	r.Row, r.Title, r.Chart = "client", "Sluice's fetcher and server against Spark's client and service", true
	r.Text = "Sluice checks every byte. Spark's transport has no checksum, and its client only looks at the start of each block."
	r.peers, r.cases = append([]string{"sluice", "java-sluice"}, sparkClients...), sized(4*kib, 64*kib, mib)
	r.checksums = true
	r.Goals = append(faster("sluice", []string{"java-sluice"}, r.cases[1:], 1, 1),
		each(report.Goal{Metric: report.Rate, Against: sparkClients}, r.cases, "sluice")...)
	return r
}

func goRow() (r row) {
	r.Row, r.Title, r.Chart = "go", "Sluice against the best of gRPC, net/http and nginx", true
	r.Text = "Every client computes the CRC32C of every byte. gRPC streams all the blocks of a read in answer to one request,\n" +
		"with no protobuf. net/http and nginx answer a range request for each block with sendfile."
	r.peers, r.cases = []string{"sluice", "grpc", "http", "nginx"}, sized(512, 4*kib, 16*kib, 64*kib, mib, 64*mib)
	r.checksums = true
	r.Goals = append(faster("sluice", []string{"grpc"}, r.cases[:2], 2, 1.7), faster("sluice", r.peers[1:], r.cases[2:], 1, 1, 1, 1)...)
	return r
}

func ceilingRow() (r row) {
	r.Row, r.Title = "ceiling", "The ceiling: a bare sendfile loop"
	r.Text = "Checksums are off. The loop has no framing, and its client reads into one small buffer over and over."
	r.peers, r.cases = []string{"sluice", "sendfile"}, sized(mib, 64*mib)
	r.Goals = faster("sluice", r.peers[1:], r.cases, 0.95, 0.95)
	return r
}

func ownerRow() (r row) {
	r.Row, r.Title = "owner", "Files that another user owns"
	r.Text = "The servers can read the data files but do not own them, so the kernel does not tell them which pages are in memory.\n" +
		"The fetcher checks every byte."
	r.peers, r.cases = slices.Concat(bothProtocols, sparkServices), sized(512, 4*kib, 16*kib, 64*kib, mib)
	r.foreign, r.checksums, r.maxRounds = true, true, 3
	r.Goals = faster("sluice-spark", sparkServices, r.cases, 8, 4.5, 2, 1.3, 1)
	return r
}

func coldRow() (r row) {
	r.Row, r.Title = "cold", "Cold page cache"
	r.Text = "A turn evicts the data files and fetches their 200 × 200 blocks once; the servers keep their indexes. Meanwhile\n" +
		"another process fetches four hot blocks of 4 KiB every 2 ms, as it did while the server was idle."
	r.peers, r.cases = slices.Concat(bothProtocols, controls, sparkServices), sized(16*kib)
	r.cases[0].settings = []setting{{connections: 4, reducers: 4}, {connections: 4, reducers: 16}}
	r.cold, r.probe, r.checksums = true, true, true
	r.Columns = []report.Metric{report.Rate, report.Megabytes, report.ServerCPU, report.P99, report.IdleP99, report.BusyP99, report.Memory}
	r.Goals = slices.Concat(each(report.Goal{Metric: report.Rate, Against: sparkServices, AtLeast: 2}, r.cases, bothProtocols...),
		hotGoals(r.cases), each(report.Goal{Metric: report.Slowdown}, r.cases, slices.Concat(bothProtocols, controls)...))
	return r
}

// hotGoals sets the p99 of hot fetches on each protocol against that of its control.
func hotGoals(cases []workload) (goals []report.Goal) {
	for _, peer := range bothProtocols {
		goals = append(goals, each(report.Goal{Metric: report.BusyP99, Against: []string{peer + controlSuffix}, AtMost: 1.5}, cases, peer)...)
	}
	return goals
}

func outputsRow() (r row) {
	r.Row, r.Title = "outputs", "30,000 outputs under 4,096 descriptors"
	r.Text = "Each output has 8 blocks, and each read takes one from every output."
	r.peers = slices.Concat(bothProtocols, sparkServices)
	r.cases = []workload{{name: "1KiB", shape: dataset.Shape{Maps: 30_000, Partitions: 8, Size: kib},
		settings: []setting{{connections: 2, reducers: 2}, {connections: 4, reducers: 4}}}}
	r.descriptors, r.checksums = 4096, true
	r.Goals = each(report.Goal{Metric: report.Rate, Against: sparkServices, AtLeast: 2.5}, r.cases, bothProtocols...)
	return r
}

func connectionsRow() (r row) {
	const connections = 10_000
	r.Row, r.Title = "connections", "10,000 connections"
	r.Text = "All the connections fetch at once, 16 blocks at a time."
	r.peers = slices.Concat(bothProtocols, sparkServices)
	r.cases = []workload{{name: "4KiB", shape: dataset.Shape{Maps: 16, Partitions: 200, Size: 4 * kib},
		settings: []setting{{connections: connections, reducers: connections, apart: true}}}}
	r.descriptors, r.checksums, r.maxRounds = connections+2000, true, 3
	r.Goals = each(report.Goal{Metric: report.Memory, AtMost: 200}, r.cases, bothProtocols...)
	return r
}

func encryptionRow() (r row) {
	r.Row, r.Title = "encryption", "The cost of encryption"
	r.Text = "TLS is version 1.3, by BoringSSL in Spark. AES is `spark.network.crypto.enabled`, in CTR mode. Spark runs on NIO."
	r.peers = []string{"sluice", "sluice-tls", "sluice-spark", "sluice-spark-tls", "sluice-spark-aes", "spark-tls", "spark-aes"}
	r.cases, r.checksums, r.maxRounds = sized(4*kib, mib), true, 3
	for _, c := range r.cases {
		for _, pair := range [][]string{
			{"sluice-tls", "sluice"}, {"sluice-spark-tls", "sluice-spark"}, {"sluice-spark-aes", "sluice-spark"},
			{"sluice-spark-tls", "spark-tls"}, {"sluice-spark-aes", "spark-aes"},
		} {
			r.Goals = append(r.Goals, report.Goal{Case: c.name, Peer: pair[0], Metric: report.Rate, Against: pair[1:]})
		}
	}
	return r
}

func linkRow() (r row) {
	r.Row, r.Title = "link", "A rate-limited link with 2 ms of delay"
	r.Text = "A proxy on loopback limits the rate, to 5 Gbit/s unless the command says otherwise, and delays each direction by 2 ms.\n" +
		"The fetcher has its default windows. A reducer idles for a round trip between reads, so there are enough of them\n" +
		"to have a round trip's worth of bytes to ask for."
	r.peers, r.cases = []string{"sluice", "grpc", "sendfile"}, sized(4*kib, 64*kib, mib, 64*mib)
	for i, reducers := range []int{8, 2, 2, 1} {
		r.cases[i].reducers = reducers
	}
	r.link, r.checksums, r.maxRounds = true, true, 3
	r.Columns = append([]report.Metric{report.LinkShare}, usualColumns...)
	r.Goals = each(report.Goal{Metric: report.LinkShare, AtLeast: 90}, r.cases, "sluice")
	return r
}
