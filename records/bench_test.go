package records

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// BenchmarkRecords times each step on its own, with blocks in memory.
func BenchmarkRecords(b *testing.B) {
	n := 1 << 20
	if testing.Short() {
		n = 1 << 14
	}
	random, input := rand.New(rand.NewPCG(1, 1)), make([]Record[[]byte, int], n)
	for i := range input {
		input[i] = Record[[]byte, int]{fmt.Appendf(nil, "https://example.com/page/%d", random.IntN(n/2)), i}
	}
	keys := Bytes()
	keys.Decode = func(src []byte) ([]byte, error) { return src, nil }
	schema := Schema[[]byte, int]{Keys: keys, Values: Int[int](), Partitioner: ByHash[[]byte](1)}
	step := func(name string, work func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(b, work())
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/record")
		})
	}
	ctx, ignore := b.Context(), func([]byte, int) error { return nil }
	var out blocks
	for _, schema.Compression = range []Compression{Zstd, LZ4, Uncompressed} {
		out = blocks{}
		must(b, schema.Write(ctx, out, streamOf(input), Options{}))
		step("write/"+schema.Compression.String(), func() error { return schema.Write(ctx, discard{}, streamOf(input), Options{}) })
		step("read/"+schema.Compression.String(), func() error { return schema.read(ctx, pieces(1<<20, 0, out))(ignore) })
	}
	sum := ReduceByKey(schema, func(a, b int) int { return a + b })
	sum.MapSide = false
	for _, opts := range []Options{{MaxBytes: 256 << 20}, {MaxBytes: 2 << 20, SpillDir: b.TempDir()}} {
		size := fmt.Sprintf("/%dMiB", opts.MaxBytes>>20)
		step("combine"+size, func() error { return sum.read(ctx, pieces(1<<20, 0, out), opts)(ignore) })
		step("sort"+size, func() error { return schema.readSorted(ctx, pieces(1<<20, 0, out), opts)(ignore) })
	}
}
