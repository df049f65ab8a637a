package status

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/tracker"
)

var bounds = []time.Duration{time.Millisecond, 2 * time.Millisecond, 4 * time.Millisecond}

func TestPointCoversOnlyItsOwnTime(t *testing.T) {
	read := func(second, zeroCopy, gathered int64, lookups uint64, native, spark []int64) reading {
		return reading{time.Unix(second, 0), engine.Stats{
			Sent: engine.Sent{Splice: engine.Traffic{Bytes: zeroCopy}, Gather: engine.Traffic{Blocks: gathered / 10, Bytes: gathered}},
			Protocols: []engine.ProtocolStats{
				{Latency: engine.Histogram{Bounds: bounds, Counts: native}}, {Latency: engine.Histogram{Bounds: bounds, Counts: spark}},
			},
		}, tracker.Stats{Calls: map[string]uint64{"lookup": lookups}}}
	}
	from := read(10, 1000, 100, 5, []int64{0, 0, 0, 900}, []int64{7, 0, 0, 0})
	to := read(12, 7000, 300, 8, []int64{0, 0, 20, 900}, []int64{7, 80, 0, 0})
	want := point{At: 12_000, Bytes: 3100, ZeroCopy: 3000, Blocks: 10, Median: 0.001625, P99: 0.0039, Lookups: 1.5}
	if got := between(from, to); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := between(to, to); got != (point{At: 12_000}) {
		t.Errorf("in no time: %+v", got)
	}
}

func TestQuantileAboveTheLastBound(t *testing.T) {
	if got := quantile(engine.Histogram{Bounds: bounds, Counts: []int64{1, 0, 0, 9}}, 0.5); got != 0.004 {
		t.Errorf("got %v", got)
	}
}

func TestHistoryIsBounded(t *testing.T) {
	var h history
	for second := range int64(1000) {
		h.add(reading{at: time.Unix(second, 0)})
	}
	points, from, to := h.view()
	if len(points) != keptPoints || points[0].At != 700_000 || from.at.Unix() != 994 || to.at.Unix() != 999 {
		t.Errorf("%d points from %d; rates from %v to %v", len(points), points[0].At, from.at, to.at)
	}
}

func TestBusiestIsByCurrentRate(t *testing.T) {
	use := func(name string, bytes int64) engine.Use {
		return engine.Use{Name: name, Traffic: engine.Traffic{Bytes: bytes}}
	}
	from := []engine.Use{use("idle", 1e12), use("steady", 1000), use("evicted", 5000)}
	to := []engine.Use{use("idle", 1e12), use("steady", 1200), use("evicted", 100), use("new", 600)}
	for i := range 10 {
		to = append(to, use(fmt.Sprint("empty", i), 0))
	}
	got := busiest(from, to, 2*time.Second)
	want := []user{{"new", 300, 0, 600}, {"steady", 100, 0, 1200}, {"evicted", 50, 0, 100}, {"idle", 0, 0, 1e12}}
	if !slices.Equal(got.Top[:4], want) || len(got.Top) != shownUsers || got.More != len(to)-shownUsers {
		t.Errorf("%+v", got)
	}
}
