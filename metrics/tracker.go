package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-shuffle/sluice/tracker"
)

// NewTrackerCollector collects the sluice_tracker_* metrics: a registry's calls,
// what it holds, and whether it can store its state.
func NewTrackerCollector(registry *tracker.Registry, options Options) prometheus.Collector {
	c := newCollector("tracker", options, registry.Stats)
	c.family("calls_total", "Requests, by name.", []string{"call"}, func(s tracker.Stats, emit emit) {
		for name, n := range s.Calls {
			emit(float64(n), name)
		}
	})
	c.family("errors_total", "Requests that failed, by kind.", []string{"kind"}, func(s tracker.Stats, emit emit) { emitErrors(s.Errors, emit) })
	c.single("shuffles", "Registered shuffles.", func(s tracker.Stats) int64 { return int64(s.Shuffles) })
	c.single("outputs", "Map outputs, attempts and copies included.", func(s tracker.Stats) int64 { return int64(s.Outputs) })
	c.single("waiting_calls", "Calls that wait for a shuffle's maps to finish.", func(s tracker.Stats) int64 { return int64(s.Waiting) })
	c.single("following_calls", "Calls of followers that wait for a shuffle's next map.", func(s tracker.Stats) int64 { return int64(s.Following) })
	c.single("short_outputs", "Outputs that have fewer copies than they should.", func(s tracker.Stats) int64 { return int64(s.ShortOutputs) })
	c.single("draining_nodes", "Nodes that are in touch and draining.", func(s tracker.Stats) int64 { return int64(s.DrainingNodes) })
	c.family("nodes", "Nodes that have joined, by whether they are in touch.", []string{"state"}, func(s tracker.Stats, emit emit) {
		emit(float64(s.Nodes), "up")
		emit(float64(s.SilentNodes), "silent")
	})
	c.single("leases", "Apps under a lease.", func(s tracker.Stats) int64 { return int64(s.Leases) })
	c.single("memory_bytes", "Memory held or set aside for shuffles.", func(s tracker.Stats) int64 { return s.Bytes })
	c.single("max_memory_bytes", "Limit on the memory for shuffles.", func(s tracker.Stats) int64 { return s.MaxBytes })
	c.single("commits_total", "Writes of the state to disk.", func(s tracker.Stats) int64 { return int64(s.Commits) })
	c.family("disk_failing", "1 if the last write of the state failed.", nil, func(s tracker.Stats, emit emit) { emit(oneIf(s.DiskError != nil)) })
	return c
}
