package benchmarks

import (
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
)

// BenchmarkShuffle runs whole shuffles on four nodes, with writers that are given
// the partitions in order. The peers module has the same benchmark for gRPC.
func BenchmarkShuffle(b *testing.B) { benchmarkShuffle(b, sluice.WriteOptions{InOrder: true}) }

// BenchmarkDefaultWriter is BenchmarkShuffle with writers that take any order.
func BenchmarkDefaultWriter(b *testing.B) { benchmarkShuffle(b, sluice.WriteOptions{}) }

func benchmarkShuffle(b *testing.B, options sluice.WriteOptions) {
	whole.Benchmark(b, func(b *testing.B, dir string) (whole.Cluster, error) {
		cluster, err := whole.StartSluice(b.Context(), whole.Nodes, dir, sluice.Options{})
		if err != nil {
			return nil, err
		}
		cluster.WriteOptions = options
		return cluster, nil
	})
}
