package benchmarks

import (
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
)

// BenchmarkShuffle runs whole shuffles on four nodes, with writers that are given
// InOrder and Info. The peers module has the same benchmark for gRPC.
func BenchmarkShuffle(b *testing.B) { benchmarkShuffle(b, true) }

// BenchmarkDefaultWriter is BenchmarkShuffle with writers that are given no option.
func BenchmarkDefaultWriter(b *testing.B) { benchmarkShuffle(b, false) }

func benchmarkShuffle(b *testing.B, tuned bool) {
	whole.Benchmark(b, func(b *testing.B, dir string) (whole.Cluster, error) {
		cluster, err := whole.StartSluice(b.Context(), whole.Nodes, dir, sluice.Options{})
		if err != nil {
			return nil, err
		}
		cluster.WriteOptions.InOrder = tuned
		cluster.ShareInfo = tuned
		return cluster, nil
	})
}
