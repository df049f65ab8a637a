package records

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// A job is a random shuffle, with the result that a plain map gives.
type job struct {
	schema Schema[string, string]
	maps   [][]pair
	piece  int
	want   map[string]string
}

// check runs a property on few cases, as each holds thousands of records.
func check(t *testing.T, property func(*rapid.T)) {
	if checks := flag.Lookup("rapid.checks").Value; checks.String() == "100" {
		must(t, checks.Set("12"))
		defer func() { must(t, checks.Set("100")) }()
	}
	rapid.Check(t, property)
}

func drawJob(t *rapid.T) job {
	n := rapid.SampledFrom([]int{6000, 20000, 0, 1, 300}).Draw(t, "records")
	all := randomPairs(rapid.Uint64().Draw(t, "seed"), n, rapid.SampledFrom([]int{9000, 500, 1, 20}).Draw(t, "keys"))
	partitions := rapid.SampledFrom([]int{1, 2, 5, 300}).Draw(t, "partitions")
	j := job{
		schema: textSchema(partitions, rapid.SampledFrom(compressions).Draw(t, "compression")),
		maps:   slices.Collect(slices.Chunk(all, n/rapid.IntRange(1, 4).Draw(t, "maps")+1)),
		piece:  rapid.SampledFrom([]int{1 << 20, 1, 23, 1000}).Draw(t, "piece"),
		want:   map[string]string{},
	}
	switch rapid.IntRange(0, 2).Draw(t, "partitioner") {
	case 1:
		var sample []string
		for _, r := range all[:min(n, 100)] {
			sample = append(sample, r.Key)
		}
		bounds, err := Bounds(String(), sample, partitions)
		must(t, err)
		j.schema.Partitioner = ByRange(String(), bounds)
	case 2:
		j.schema.Partitioner = ByFunc("length", partitions, func(key string) int { return len(key) % partitions })
	}
	values := map[string][]string{}
	for _, r := range all {
		values[r.Key] = append(values[r.Key], r.Value)
	}
	for key, list := range values {
		j.want[key] = strings.Join(list, "")
	}
	return j
}

type writeFunc = func(context.Context, Output, Stream[string, string], Options) error

func (j job) write(t *rapid.T, write writeFunc, opts Options) (outputs []blocks) {
	for _, input := range j.maps {
		outputs = append(outputs, blocks{})
		must(t, write(t.Context(), outputs[len(outputs)-1], streamOf(input), opts))
	}
	return outputs
}

// verify checks that the partitions hold each key once, with its values in order.
func (j job) verify(t *rapid.T, sorted bool, partition func(p int) Stream[string, string]) {
	got := map[string]string{}
	for p := range j.schema.Partitioner.Partitions() {
		list, err := collect(partition(p))
		must(t, err)
		for i, r := range list {
			if _, twice := got[r.Key]; twice || sorted && i > 0 && r.Key <= list[i-1].Key {
				t.Fatalf("key %.40q is repeated or out of order", r.Key)
			}
			got[r.Key] = r.Value
		}
	}
	if !maps.Equal(got, j.want) {
		t.Fatalf("got %d keys, want %d, or their values differ", len(got), len(j.want))
	}
}

func TestAggregationMatchesAMap(t *testing.T) {
	for _, path := range []string{"in place", "map side", "reduce side"} {
		t.Run(path, func(t *testing.T) {
			dir := t.TempDir()
			check(t, func(t *rapid.T) {
				j := drawJob(t)
				opts, nothingKept := tight(t, dir, new(Metrics))
				a := Aggregation[string, string, []byte]{
					Schema: j.schema, Combiners: Bytes(), MapSide: path == "map side", Sorted: rapid.Bool().Draw(t, "sorted"),
					Create: func(v string) []byte { return []byte(v) },
					Add:    func(c []byte, v string) []byte { return append(c, v...) },
					Merge:  func(c, d []byte) []byte { return append(c, d...) },
				}
				if rapid.Bool().Draw(t, "size") {
					a.Size = func(c []byte) int { return cap(c) }
				}
				write := a.Write
				if path == "in place" {
					write = j.schema.Write
				}
				outputs := j.write(t, write, opts)
				j.verify(t, a.Sorted, func(p int) Stream[string, string] {
					from := pieces(j.piece, p, outputs...)
					results := a.read(t.Context(), from, opts)
					if path == "in place" {
						results = a.InPlace(t.Context(), p, j.schema.read(t.Context(), from), opts)
					}
					return func(yield func(string, string) error) error {
						return results(func(key string, c []byte) error { return yield(key, string(c)) })
					}
				})
				nothingKept()
			})
		})
	}
}

func TestGroupingMatchesAMap(t *testing.T) {
	dir := t.TempDir()
	check(t, func(t *rapid.T) {
		j, inPlace := drawJob(t), rapid.Bool().Draw(t, "in place")
		opts, nothingKept := tight(t, dir, new(Metrics))
		g := GroupByKey(j.schema)
		outputs := j.write(t, g.Write, opts)
		j.verify(t, true, func(p int) Stream[string, string] {
			from := pieces(j.piece, p, outputs...)
			groups := g.read(t.Context(), from, opts)
			if inPlace {
				groups = g.InPlace(t.Context(), p, j.schema.read(t.Context(), from), opts)
			}
			return func(yield func(string, string) error) error {
				return groups(func(key string, values iter.Seq2[string, error]) error {
					var all strings.Builder
					for value, err := range values {
						must(t, err)
						all.WriteString(value)
					}
					return yield(key, all.String())
				})
			}
		})
		nothingKept()
	})
}

func TestReadSortedIsAStableSort(t *testing.T) {
	dir := t.TempDir()
	check(t, func(t *rapid.T) {
		j := drawJob(t)
		opts, nothingKept := tight(t, dir, new(Metrics))
		if rapid.Bool().Draw(t, "roomy") {
			opts = Options{}
		}
		outputs, total := j.write(t, j.schema.Write, opts), 0
		for p := range j.schema.Partitioner.Partitions() {
			want, err := collect(j.schema.read(t.Context(), pieces(j.piece, p, outputs...)))
			must(t, err)
			slices.SortStableFunc(want, func(a, b pair) int { return strings.Compare(a.Key, b.Key) })
			got, err := collect(j.schema.readSorted(t.Context(), pieces(j.piece, p, outputs...), opts))
			must(t, err)
			if total += len(got); !slices.Equal(got, want) {
				t.Fatalf("partition %d is not in stable order", p)
			}
		}
		if want := len(slices.Concat(j.maps...)); total != want {
			t.Fatalf("got %d records; want %d", total, want)
		}
		nothingKept()
	})
}

func TestManyRunsMergeInSeveralPassesWithinTheLimit(t *testing.T) {
	const keys = 200_000
	var metrics Metrics
	opts, nothingKept := tight(t, t.TempDir(), &metrics)
	schema := Schema[int, int]{Keys: Int[int](), Values: Int[int](), Partitioner: ByHash[int](1)}
	sum := ReduceByKey(schema, func(a, b int) int { return a + b })
	sum.Sorted = true
	input := func(yield func(int, int) bool) {
		for i := range 3 * keys {
			if key := i*7919%keys - keys/2; !yield(key, key) {
				return
			}
		}
	}
	next := -keys / 2
	must(t, sum.InPlace(t.Context(), 0, From(input), opts)(func(key, total int) error {
		if key != next || total != 3*key {
			return fmt.Errorf("got %d: %d; want %d: %d", key, total, next, 3*next)
		}
		next++
		return nil
	}))
	if metrics.RecordsRead != 3*keys || metrics.RecordsWritten != keys || metrics.Spills < 256 || metrics.MergePasses < 3 ||
		metrics.PeakBytes > minMaxBytes || metrics.PeakBytes < minMaxBytes/2 {
		t.Errorf("metrics: %+v", metrics)
	}
	nothingKept()
}

func TestKeysWithOneHashStayApart(t *testing.T) {
	a := ReduceByKey(textSchema(1, Uncompressed), concat)
	input, want, got := randomPairs(1, 3000, 1500), map[string]string{}, map[string]string{}
	for _, r := range input {
		want[r.Key] += r.Value
	}
	for _, limit := range []int64{minMaxBytes, 0} {
		clear(got)
		must(t, run(t.Context(), Options{MaxBytes: limit, SpillDir: t.TempDir()}, func(task *task) error {
			table := newTable(&task.mem, a.Create, a.Add, nil)
			table.hashMask = 0
			return combine(task, &a, table, func(key, c string) error { got[key] = c; return nil },
				func() error { return a.Schema.consumePartition(task, 0, streamOf(input), table.add) })
		}))
		if !maps.Equal(got, want) {
			t.Errorf("with MaxBytes %d: got %d keys, want %d, or their values differ", limit, len(got), len(want))
		}
	}
}

func TestMapSideCombiningSendsFewerRecords(t *testing.T) {
	input := randomPairs(2, 1000, 1)
	for mapSide, want := range map[bool]int64{true: 1, false: 1000} {
		a := ReduceByKey(textSchema(3, Uncompressed), concat)
		a.MapSide = mapSide
		var m Metrics
		out := blocks{}
		must(t, a.Write(t.Context(), out, streamOf(input), Options{OnFinish: func(got Metrics) { m = got }}))
		if size := len(out[0]) + len(out[1]) + len(out[2]); m.RecordsRead != 1000 || m.RecordsWritten != want || m.BytesWritten != int64(size) {
			t.Errorf("MapSide %t: %+v; want %d records and %d bytes written", mapSide, m, want, size)
		}
	}
}
