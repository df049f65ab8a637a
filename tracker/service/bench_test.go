package service_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
)

var full = flag.Bool("full", false, "add all the maps of the 100,000 × 100,000 shuffle, which takes 700 MB")

// A job makes the statuses of a shuffle as a cluster would: maps land on random
// executors and finish out of order, each store numbers its commits from a random
// base, attempts are task ids, and one map in a hundred ran twice.
type job struct {
	partitions int
	rng        *rand.Rand
	locations  []shuffle.Location
	contents   []shuffle.ContentID
	sizes      []shuffle.Size
}

func newJob(partitions, executors int) *job {
	j := &job{partitions: partitions, rng: rand.New(rand.NewPCG(1, 2))}
	for i := range executors {
		addr := fmt.Sprintf("10.20.%d.%d:7337", j.rng.IntN(256), j.rng.IntN(256))
		j.locations = append(j.locations, shuffle.Location{Executor: fmt.Sprint("executor-", i), Addr: addr})
		j.contents = append(j.contents, shuffle.ContentID(j.rng.Uint64()))
	}
	for _, b := range testenv.Bytes(3, 2*partitions) {
		j.sizes = append(j.sizes, shuffle.Size(b/2))
	}
	return j
}

func (j *job) status(index int) shuffle.MapStatus {
	executor, attempt := j.rng.IntN(len(j.locations)), int64(1_000_000+index)
	if j.rng.IntN(100) == 0 {
		attempt += 10_000
	}
	j.contents[executor]++
	return shuffle.MapStatus{
		Map: index, Attempt: attempt, Location: j.locations[executor], Content: j.contents[executor],
		Sizes: j.sizes[index%j.partitions:][:j.partitions],
	}
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// fill registers a shuffle, adds its first maps, and returns the registry with
// the bytes by which the heap grew.
func (j *job) fill(tb testing.TB, maps, added int) (*tracker.Registry, int64) {
	before := heap()
	registry := open(tb, tracker.Options{})
	c := registry.Client()
	must(tb, c.Register(tb.Context(), id, maps, j.partitions))
	for _, index := range j.rng.Perm(added) {
		must(tb, second(c.Add(tb.Context(), id, j.status(index))))
	}
	return registry, heap() - before
}

// A meter counts the bytes of the connections that it dials, both ways.
type meter struct{ bytes atomic.Int64 }

type metered struct {
	net.Conn
	*meter
}

func (m *meter) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	return metered{conn, m}, err
}

func (c metered) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c metered) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.Conn.Write(p)
}

// coldLookup is a new client's first lookup, from its dial to its close.
func (m *meter) coldLookup(tb testing.TB, e *engine.Engine, query tracker.Query) *tracker.Result {
	c, err := tracker.NewClient(e.Addr().String(), tracker.ClientOptions{Dial: m.dial})
	must(tb, err)
	defer c.Close()
	result, err := c.Lookup(tb.Context(), query)
	must(tb, err)
	return result
}

// The bytes that a lookup moves do not depend on how many partitions there are.
func TestColdLookupIsCompact(t *testing.T) {
	registry, _ := newJob(10, 1000).fill(t, 10_000, 10_000)
	var m meter
	m.coldLookup(t, serve(t, service.New(registry), shuffle.Key{}), first)
	if moved := m.bytes.Load(); moved > 64_000 {
		t.Errorf("a lookup of 10,000 maps on 1,000 executors moved %d bytes", moved)
	}
}

// BenchmarkLookup looks up one partition of 10,000 × 10,000 over loopback: cold
// with a new client each time; changed, which is cold just after the shuffle has
// changed, so that the tracker encodes its locations anew; and warm, with a client
// that has the locations.
func BenchmarkLookup(b *testing.B) {
	const n = 10_000
	for _, executors := range []int{100, 1000} {
		b.Run(fmt.Sprint("executors=", executors), func(b *testing.B) {
			j := newJob(n, executors)
			registry, held := j.fill(b, n, n)
			e := serve(b, service.New(registry), shuffle.Key{})
			measure := func(b *testing.B, m *meter, lookup func(tracker.Query) *tracker.Result) {
				b.ReportAllocs()
				for p := 0; b.Loop(); p = (p + 7919) % n {
					if got := lookup(tracker.Query{Shuffle: id, Partitions: shuffle.Partition(p)}).Sources[n-1].Sizes[0]; got != j.sizes[n-1+p] {
						b.Fatalf("partition %d has size %d", p, got)
					}
				}
				b.ReportMetric(float64(m.bytes.Load())/float64(b.N), "wire-B/op")
				b.ReportMetric(float64(held)/(n*n), "held-B/block")
			}
			b.Run("cold", func(b *testing.B) {
				var m meter
				measure(b, &m, func(query tracker.Query) *tracker.Result { return m.coldLookup(b, e, query) })
			})
			b.Run("changed", func(b *testing.B) {
				var m meter
				local, extra := registry.Client(), j.status(0)
				extra.Attempt = 0
				measure(b, &m, func(query tracker.Query) *tracker.Result {
					b.StopTimer()
					must(b, second(local.Add(b.Context(), id, extra)))
					must(b, second(local.RemoveOutput(b.Context(), id.Output(0, 0), extra.Location, extra.Content)))
					b.StartTimer()
					return m.coldLookup(b, e, query)
				})
			})
			b.Run("warm", func(b *testing.B) {
				var m meter
				c := connect(b, e, tracker.ClientOptions{Dial: m.dial})
				must(b, second(c.Lookup(b.Context(), tracker.Query{Shuffle: id, Partitions: shuffle.Partition(n - 1)})))
				m.bytes.Store(0)
				measure(b, &m, func(query tracker.Query) *tracker.Result {
					result, err := c.Lookup(b.Context(), query)
					must(b, err)
					return result
				})
			})
		})
	}
}

// BenchmarkCoarseLookup is a cold lookup at 100,000 × 100,000, within the default
// memory budget. Without -full it adds, and looks up, only the first 1,000 maps.
func BenchmarkCoarseLookup(b *testing.B) {
	const n = 100_000
	added := 1000
	if *full {
		added = n
	}
	j := newJob(n, 1000)
	registry, held := j.fill(b, n, added)
	e := serve(b, service.New(registry), shuffle.Key{})
	var m meter
	b.ReportAllocs()
	for p := 0; b.Loop(); p = (p + 7919) % n {
		result := m.coldLookup(b, e, tracker.Query{Shuffle: id, Partitions: shuffle.Partition(p), Maps: &shuffle.Range{End: added}})
		if got := result.Sources[added-1].Sizes[0]; !result.Coarse || got < j.sizes[added-1+p] {
			b.Fatalf("partition %d has size %d; coarse is %v", p, got, result.Coarse)
		}
	}
	b.ReportMetric(float64(added), "maps")
	b.ReportMetric(float64(m.bytes.Load())/float64(b.N), "wire-B/op")
	b.ReportMetric(float64(held)/1e6, "held-MB")
	b.ReportMetric(float64(registry.Stats().Bytes)/1e6, "reserved-MB")
}

// BenchmarkAdd adds statuses of 10,000 partitions over loopback, from 16 callers
// for each processor.
func BenchmarkAdd(b *testing.B) {
	const n, maps = 10_000, 1000
	for _, kept := range []string{"memory", "disk"} {
		b.Run(kept, func(b *testing.B) {
			options := tracker.Options{MaxBytes: 1 << 40}
			if kept == "disk" {
				options.Dir = b.TempDir()
			}
			registry, j := open(b, options), newJob(n, 100)
			c := connect(b, serve(b, service.New(registry), shuffle.Key{}), tracker.ClientOptions{})
			statuses := make([]shuffle.MapStatus, maps)
			for index := range statuses {
				statuses[index] = j.status(index)
			}
			for number := range b.N/maps + 1 {
				must(b, c.Register(b.Context(), shuffle.ID{App: "app", Shuffle: number}, maps, n))
			}
			var next atomic.Int64
			commits := registry.Stats().Commits
			b.SetParallelism(16)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					i := int(next.Add(1) - 1)
					if _, err := c.Add(b.Context(), shuffle.ID{App: "app", Shuffle: i / maps}, statuses[i%maps]); err != nil {
						b.Error(err)
					}
				}
			})
			b.ReportMetric(float64(registry.Stats().Commits-commits)/float64(b.N), "commits/op")
		})
	}
}
