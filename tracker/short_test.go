package tracker_test

import (
	"runtime"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The reader is a client of its own, which hears of no removal.
func TestShortShufflesLeaveMemoryFlat(t *testing.T) {
	const warmUp = 5000
	shuffles := 100_000
	if testing.Short() {
		shuffles = 15_000
	}
	ctx, registry := t.Context(), open(t, tracker.Options{})
	driver, reader := registry.Client(), registry.Client()
	status := statusOf(0, 0, "a", 1)
	var before int64
	for n := range shuffles {
		if n == warmUp {
			before = liveHeap()
		}
		id := shuffle.ID{App: "app", Shuffle: n}
		must(t, driver.Register(ctx, id, 1, 1))
		_, err := driver.Add(ctx, id, status)
		must(t, err)
		_, err = reader.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: shuffle.Partition(0)})
		must(t, err)
		must(t, driver.RemoveShuffle(ctx, id))
	}
	// The list of removals for nodes varies by some hundred kilobytes.
	if grown := liveHeap() - before; grown > 768<<10 {
		t.Errorf("the heap grew by %d bytes over %d shuffles", grown, shuffles-warmUp)
	}
	_, err := reader.Describe(ctx, shuffle.ID{App: "app", Shuffle: warmUp})
	wantKind(t, err, shuffle.ErrRemoved)
}
