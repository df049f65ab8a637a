package benchmarks

import (
	"fmt"
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/fetcher"
)

// BenchmarkScale has ten times the maps, partitions or connections, with blocks of
// 1 KiB. Its x-cpu and x-time are how the cost of a block grows.
func BenchmarkScale(b *testing.B) {
	type scale struct{ maps, partitions, connections int }
	for _, c := range []struct {
		name         string
		from         int
		small, large scale
	}{
		{"maps", 200, scale{200, 100, 4}, scale{2000, 100, 4}},
		{"partitions", 100, scale{200, 100, 4}, scale{200, 1000, 4}},
		{"connections", 10, scale{200, 100, 10}, scale{200, 100, 100}},
		{"connections", 100, scale{200, 100, 100}, scale{200, 100, 1000}},
	} {
		b.Run(fmt.Sprintf("%s=%d-to-%d", c.name, c.from, 10*c.from), func(b *testing.B) {
			sideOf := func(s scale) *side {
				r := newRig(b, dataset.Shape{Maps: s.maps, Partitions: s.partitions, Size: dataset.KiB})
				client := r.native(b, s.connections, fetcher.Options{ConnectionsPerAddress: 1})
				return &side{set: r.set, client: client, reducers: s.connections}
			}
			small, large := sideOf(c.small), sideOf(c.large)
			alternate(b, small, large)
			b.ReportMetric(load.Median(small.cpu), "small-cpu-ns/block")
			b.ReportMetric(load.Median(large.cpu), "large-cpu-ns/block")
			b.ReportMetric(ratio(large.cpu, small.cpu), "x-cpu")
			b.ReportMetric(ratio(small.rate, large.rate), "x-time")
		})
	}
}
