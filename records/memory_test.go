package records

import (
	"iter"
	"runtime"
	"strconv"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// watched yields n records, and notes the most that the heap grows meanwhile.
func watched[V any](n int, peak *int64, record func(i int) (int, V)) Stream[int, V] {
	return func(yield func(int, V) error) error {
		base := liveHeap()
		for i := range n {
			if err := yield(record(i)); err != nil {
				return err
			}
			if i%(n/23) == 0 {
				*peak = max(*peak, liveHeap()-base)
			}
		}
		return nil
	}
}

// dropped lets tests of memory spill any combiner; its contents are dropped.
func dropped[C any]() Codec[C] {
	return Codec[C]{
		Name:   "dropped",
		Append: func(dst []byte, _ C) ([]byte, error) { return dst, nil },
		Decode: func([]byte) (c C, _ error) { return c, nil },
	}
}

func heapStaysNearLimit[C any](t *testing.T, keys int, add func(C, string) C) {
	const limit = 1 << 20
	a := Aggregation[int, string, C]{
		Schema:    Schema[int, string]{Keys: Int[int](), Values: String(), Partitioner: ByHash[int](1)},
		Combiners: dropped[C](), Add: add, Merge: func(c, _ C) C { return c },
		Create: func(v string) (c C) { return add(c, v) },
	}
	var peak int64
	var metrics Metrics
	input := watched(100_000, &peak, func(i int) (int, string) { return i % keys, "a value, number " + strconv.Itoa(i) })
	_, err := collect(a.InPlace(t.Context(), 0, input, Options{MaxBytes: limit, SpillDir: t.TempDir(), OnFinish: func(m Metrics) { metrics = m }}))
	must(t, err)
	if peak > limit*5/4 || peak < limit/4 || metrics.Spills < 2 {
		t.Errorf("the heap grew by %d under a limit of %d, with %d spills", peak, limit, metrics.Spills)
	}
}

func TestRealMemoryFollowsTheLimit(t *testing.T) {
	type node struct {
		value      string
		next, self *node
	}
	t.Run("many keys", func(t *testing.T) { heapStaysNearLimit(t, 1<<30, func(c int, _ string) int { return c + 1 }) })
	for _, keys := range []int{1, 2000} {
		t.Run("slices", func(t *testing.T) {
			heapStaysNearLimit(t, keys, func(c []string, v string) []string { return append(c, v) })
		})
		t.Run("sets", func(t *testing.T) {
			heapStaysNearLimit(t, keys, func(c map[string]bool, v string) map[string]bool {
				if c == nil {
					c = map[string]bool{}
				}
				c[v] = true
				return c
			})
		})
		t.Run("lists with cycles", func(t *testing.T) {
			heapStaysNearLimit(t, keys, func(c *node, v string) *node {
				n := &node{value: v, next: c}
				n.self = n
				return n
			})
		})
	}
}

func TestOneHugeKeyIsStreamed(t *testing.T) {
	const n, limit = 400_000, 256 << 10
	schema := Schema[int, int]{Keys: Int[int](), Values: Int[int](), Partitioner: ByHash[int](1)}
	var peak int64
	base, next := liveHeap(), 0
	input := watched(n, &peak, func(i int) (int, int) { return 7, i })
	groups := GroupByKey(schema).InPlace(t.Context(), 0, input, Options{MaxBytes: limit, SpillDir: t.TempDir()})
	must(t, groups(func(_ int, values iter.Seq2[int, error]) error {
		for value, err := range values {
			if err != nil || value != next {
				t.Fatalf("got %d, %v; want %d", value, err, next)
			}
			if next++; next == n/2 {
				peak = max(peak, liveHeap()-base)
			}
		}
		return nil
	}))
	if next != n || peak > 2*limit {
		t.Errorf("read %d of %d values, and the heap grew by %d under a limit of %d", next, n, peak, limit)
	}
}

func TestASharedBudgetIsDrawnOnAndNeverAwaited(t *testing.T) {
	schema := Schema[int, int]{Keys: Int[int](), Values: Int[int](), Partitioner: ByHash[int](1)}
	input := From(func(yield func(int, int) bool) {
		for i := 0; i < 200_000 && yield(i, i); i++ {
		}
	})
	const reserve = 2 << 20 // a quarter, which is left for reads and writers to start with
	for free, usable := range map[int64]int64{0: 0, reserve: 0, reserve + 2<<20: 2 << 20} {
		budget := shuffle.NewBudget(8 << 20)
		must(t, budget.Acquire(t.Context(), 8<<20-free))
		var m Metrics
		opts := Options{Budget: budget, SpillDir: t.TempDir(), OnFinish: func(got Metrics) { m = got }}
		_, err := collect(ReduceByKey(schema, func(a, _ int) int { return a }).InPlace(t.Context(), 0, input, opts))
		must(t, err)
		if m.RecordsWritten != 200_000 || m.Spills == 0 || m.PeakBytes < usable || m.PeakBytes > usable+maxOverdraft || !budget.TryAcquire(free) {
			t.Errorf("with %d bytes free: %+v", free, m)
		}
	}
}

func TestManyPartitionsStayWithinTheLimit(t *testing.T) {
	const partitions, limit = 100_000, 4 << 20
	schema := Schema[int, int]{Keys: Int[int](), Values: Int[int](), Partitioner: ByHash[int](partitions)}
	var input []Record[int, int]
	for i := range 2 * partitions {
		input = append(input, Record[int, int]{i, i})
	}
	var m Metrics
	out, total := blocks{}, 0
	must(t, schema.Write(t.Context(), out, streamOf(input), Options{MaxBytes: limit, OnFinish: func(got Metrics) { m = got }}))
	for p := range out {
		list, err := collect(schema.read(t.Context(), pieces(1<<20, p, out)))
		must(t, err)
		total += len(list)
	}
	if total != len(input) || m.PeakBytes > limit {
		t.Errorf("read %d of %d records; %+v", total, len(input), m)
	}
}

type discard struct{}

func (discard) Append(int, []byte) error { return nil }

func TestNoAllocationPerRecord(t *testing.T) {
	const n = 100_000
	schema := Schema[int, int]{Keys: Int[int](), Values: Int[int](), Partitioner: ByHash[int](1)}
	sum := ReduceByKey(schema, func(a, b int) int { return a + b })
	input := From(func(yield func(int, int) bool) {
		for i := 0; i < n && yield(i/2, i); i++ {
		}
	})
	plain, combined, opts := blocks{}, blocks{}, Options{MaxBytes: 1 << 20, SpillDir: t.TempDir()}
	must(t, schema.Write(t.Context(), plain, input, opts))
	must(t, sum.Write(t.Context(), combined, input, opts))
	ignore := func(int, int) error { return nil }
	for name, work := range map[string]func() error{
		"write":       func() error { return schema.Write(t.Context(), discard{}, input, opts) },
		"map side":    func() error { return sum.Write(t.Context(), discard{}, input, opts) },
		"read":        func() error { return schema.read(t.Context(), pieces(1<<20, 0, plain))(ignore) },
		"sort":        func() error { return schema.readSorted(t.Context(), pieces(1<<20, 0, plain), opts)(ignore) },
		"reduce side": func() error { return sum.read(t.Context(), pieces(1<<20, 0, combined), opts)(ignore) },
	} {
		if allocations := testing.AllocsPerRun(1, func() { must(t, work()) }); allocations > n/100 {
			t.Errorf("%s: %v allocations for %d records", name, allocations, n)
		}
	}
}
