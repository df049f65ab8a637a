package whole

import (
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// Benchmark has a sub-benchmark for each shape with a target, in which an iteration
// is one shuffle. For those that belong in files, start gets a directory.
func Benchmark(b *testing.B, start func(b *testing.B, dir string) (Cluster, error)) {
	for _, shape := range []dataset.Shape{Short, GiBOfSmallBlocks, GiBOfLargeBlocks} {
		b.Run(Name(shape), func(b *testing.B) {
			var dir string
			if shape != Short {
				dir = b.TempDir()
			}
			if testing.Short() {
				shape.Maps, shape.Partitions = Nodes, Nodes
			}
			cluster, err := start(b, dir)
			testenv.Must(b, err)
			defer func() { testenv.Must(b, cluster.Close()) }()
			measure(b, cluster, shape)
		})
	}
}

// Name returns the name of a shape in benchmarks and in the comparison.
func Name(shape dataset.Shape) string {
	if shape == Short {
		return "4x4"
	}
	return shape.SizeName()
}

func measure(b *testing.B, cluster Cluster, shape dataset.Shape) {
	driver, err := NewDriver(b.Context(), cluster, dataset.NewSource(shape), 1)
	testenv.Must(b, err)
	b.SetBytes(shape.Bytes())
	b.ReportAllocs()
	var result Result
	cpu := load.ProcessCPU()
	for b.Loop() {
		phases, err := driver.Shuffle(b.Context())
		testenv.Must(b, err)
		result.Shuffles = append(result.Shuffles, phases)
	}
	result.CPU = load.ProcessCPU() - cpu
	medians := result.Medians()
	b.ReportMetric(float64(result.CPUPerShuffle()), "cpu-ns/op")
	b.ReportMetric(float64(medians.Register), "register-ns")
	b.ReportMetric(float64(medians.Write), "write-ns")
	b.ReportMetric(float64(medians.Read), "read-ns")
	b.ReportMetric(float64(medians.Remove), "remove-ns")
}
