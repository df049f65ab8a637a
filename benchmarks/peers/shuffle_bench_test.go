package main

import (
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/whole"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/rival"
)

// BenchmarkShuffle is the benchmark of that name in the parent directory, on gRPC.
func BenchmarkShuffle(b *testing.B) {
	whole.Benchmark(b, func(_ *testing.B, dir string) (whole.Cluster, error) {
		return rival.StartCluster(dir, 256*dataset.KiB)
	})
}
