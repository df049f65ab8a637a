package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice"
)

// newWriterCollector collects the sluice_writer_* metrics of a node.
func newWriterCollector(node *sluice.Node, options Options) prometheus.Collector {
	c := newCollector("writer", options, node.WriteStats)
	c.family("outputs_total", "Writers that have ended, by their outcome.", []string{"outcome"}, func(s sluice.WriteStats, emit emit) {
		emit(float64(s.Committed), "committed")
		emit(float64(s.Aborted), "aborted")
	})
	c.family("commit_seconds_total", "Time that writers spent in Commit, uploads and the tracker included.", nil,
		func(s sluice.WriteStats, emit emit) { emit(s.CommitTime.Seconds()) })
	c.single("uploads_total", "Copies that writers sent to other nodes.", func(s sluice.WriteStats) int64 { return s.Uploads })
	c.single("uploaded_bytes_total", "Bytes in those copies.", func(s sluice.WriteStats) int64 { return s.UploadedBytes })
	return c
}
