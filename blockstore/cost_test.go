package blockstore

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// plantOutputs stores outputs faster than a writer can, as links to the files of
// a few real ones.
func plantOutputs(tb testing.TB, s *Store, n int, name func(i int) shuffle.OutputID) {
	const maxLinks = 1000
	models := map[*disk]shuffle.OutputID{}
	for i := range n {
		if i%maxLinks == 0 {
			clear(models)
		}
		id := name(i)
		d := s.home(id)
		model, ok := models[d]
		if !ok {
			put(tb, s, id, blocksOf(1, 10))
			models[d] = id
			continue
		}
		must(tb, os.MkdirAll(d.fs.Abs(shuffleDir(id.ID)), 0o777))
		for _, suffix := range []string{dataSuffix, indexSuffix} {
			must(tb, os.Link(pathOf(s, model, suffix), pathOf(s, id, suffix)))
		}
	}
}

func nthMap(i int) shuffle.OutputID     { return sample.Output(i, 0) }
func nthShuffle(i int) shuffle.OutputID { return shuffle.ID{App: "app", Shuffle: i}.Output(0, 0) }
func nthApp(i int) shuffle.OutputID     { return shuffle.ID{App: fmt.Sprint("app", i)}.Output(0, 0) }

// listAll lists the whole store page by page, and checks the order.
func listAll(tb testing.TB, s *Store, pageSize int) (n int) {
	for after := (shuffle.OutputID{}); ; {
		infos, err := s.List(tb.Context(), shuffle.Scope{}, after, pageSize)
		must(tb, err)
		for _, info := range infos {
			if info.ID.Compare(after) <= 0 {
				tb.Fatalf("%v follows %v", info.ID, after)
			}
			after = info.ID
		}
		n += len(infos)
		if len(infos) < pageSize {
			return n
		}
	}
}

// A workload fills a store to a size. It returns a function that prepares one
// run, and the run, whose cost is measured.
type workload func(tb testing.TB, s *Store, size int) (prepare, run func())

func listing(name func(int) shuffle.OutputID, pageSize int) workload {
	return func(tb testing.TB, s *Store, size int) (prepare, run func()) {
		plantOutputs(tb, s, size, name)
		return func() {}, func() {
			if n := listAll(tb, s, pageSize); n != size {
				tb.Fatalf("listed %d of %d outputs", n, size)
			}
		}
	}
}

func removingOneShuffle(tb testing.TB, s *Store, size int) (prepare, run func()) {
	plantOutputs(tb, s, size, nthShuffle)
	id := nthShuffle(size)
	prepare = func() {
		id.Shuffle++
		put(tb, s, id, blocksOf(1, 10))
	}
	return prepare, func() { remove(tb, s, shuffle.ShuffleScope(id.ID), 1) }
}

// sweepingTombstones has as many shuffles left in the app as were removed.
func sweepingTombstones(tb testing.TB, s *Store, size int) (prepare, run func()) {
	plantOutputs(tb, s, size, nthShuffle)
	for i := range size {
		remove(tb, s, shuffle.ShuffleScope(nthShuffle(size+i).ID), 0)
	}
	return func() {}, func() { must(tb, s.Sweep(tb.Context())) }
}

// operations counts the file operations of one run, and each directory entry read.
func operations(t *testing.T, w workload, size int) float64 {
	s, f := quietStore(t, Options{Dirs: tempDirs(t, 2)})
	prepare, run := w(t, s, size)
	prepare()
	var n atomic.Int64
	f.set(func(op, path string) error {
		n.Add(1)
		if op == "list" {
			entries, _ := os.ReadDir(path)
			n.Add(int64(len(entries)))
		}
		return nil
	})
	run()
	return float64(n.Load())
}

func TestCostsGrowNoFasterThanTheWork(t *testing.T) {
	for name, c := range map[string]struct {
		workload     workload
		small, large int
		ratio        float64
	}{
		"list maps":      {listing(nthMap, 100), 1100, 3300, 3},
		"list shuffles":  {listing(nthShuffle, 100), 1100, 2200, 2},
		"list apps":      {listing(nthApp, 100), 1100, 2200, 2},
		"remove shuffle": {removingOneShuffle, 20, 200, 1},
		"sweep":          {sweepingTombstones, 20, 200, 10},
	} {
		t.Run(name, func(t *testing.T) {
			small, large := operations(t, c.workload, c.small), operations(t, c.workload, c.large)
			if large > small*c.ratio*1.1 {
				t.Errorf("%v operations at size %d, and %v at %d", small, c.small, large, c.large)
			}
		})
	}
}

func TestListingSeesAllThatIsOlderThanItself(t *testing.T) {
	const size = 1500
	s, ctx := storeIn(t, tempDirs(t, 2)...), t.Context()
	other := storeIn(t, s.opts.Dirs...)
	plantOutputs(t, s, size, nthMap)
	first, err := s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 10)
	must(t, err)
	remove(t, other, shuffle.OutputScope(nthMap(10)), 1)
	second, err := s.List(ctx, shuffle.Scope{}, first[9].ID, 10)
	if err != nil || len(second) != 10 || second[0].ID != nthMap(11) {
		t.Fatalf("after a removal the next page is %v, %v", second, err)
	}
	put(t, other, nthMap(size), blocksOf(1, 10))
	put(t, other, nthMap(size+1), blocksOf(1, 10))
	if n := listAll(t, s, 100); n != size+1 {
		t.Fatalf("a new listing has %d outputs, want %d", n, size+1)
	}
	put(t, other, nthMap(size+2), blocksOf(1, 10))
	if added, err := s.List(ctx, shuffle.Scope{}, nthMap(size+1), 10); err != nil || len(added) != 1 {
		t.Fatalf("going on after the last page gives %v, %v", added, err)
	}
}

// BenchmarkGrowth has a store and one of a tenth its size take turns. x-tenth is
// the median of the turns' ratios of time.
func BenchmarkGrowth(b *testing.B) {
	const pageOfLs = 2000
	for _, c := range []struct {
		name        string
		workload    workload
		size, turns int
	}{
		{"list", listing(nthMap, pageOfLs), 100_000, 7},
		{"remove", removingOneShuffle, 10_000, 101},
		{"sweep", sweepingTombstones, 1000, 21},
	} {
		b.Run(c.name, func(b *testing.B) {
			if testing.Short() {
				c.size /= 50
			}
			timer := func(size int) func() float64 {
				prepare, run := c.workload(b, storeIn(b), size)
				return func() float64 {
					prepare()
					start := time.Now()
					run()
					return time.Since(start).Seconds()
				}
			}
			timeTenth, timeWhole := timer(c.size/10), timer(c.size)
			var times, ratios []float64
			for b.Loop() {
				for range c.turns {
					tenth, whole := timeTenth(), timeWhole()
					times, ratios = append(times, whole), append(ratios, whole/tenth)
				}
			}
			slices.Sort(times)
			slices.Sort(ratios)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times[len(times)/2]*1000, "ms")
			b.ReportMetric(ratios[len(ratios)/2], "x-tenth")
		})
	}
}
