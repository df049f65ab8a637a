package recipes_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

func TestHooks(t *testing.T) {
	ended := make(chan string, 10)
	startSpan := func(_ context.Context, name string) (end func(error)) { return func(error) { ended <- name } }

	cluster := sluicetest.Start(t, sluicetest.Options{Node: func(_ int, options *sluice.Options) {
		options.Hooks.Fetch = func(ctx context.Context, fetch fetcher.FetchInfo) func(error) {
			return startSpan(ctx, "fetch from "+fetch.Addr) // your tracer's
		}
	}})
	must(t, cluster.Node(0).Register(t.Context(), id, 1, 1))
	runMap(t, cluster.Node(1), 0, sluice.WriteOptions{})
	wantPartition(t, cluster.Node(0), "0/0")
	if span := <-ended; span != "fetch from "+cluster.Node(1).Addr() {
		t.Errorf("the span is %q", span)
	}
}

func TestWriteMetrics(t *testing.T) {
	cluster := start(t, 5, 2)
	var written atomic.Int64
	options := sluice.WriteOptions{OnFinish: func(m sluice.WriteMetrics) { written.Add(m.Bytes) }}
	for m := range 5 {
		runMap(t, cluster.Node(0), m, options)
	}
	if want := int64(5 * 2 * len("0/0")); written.Load() != want || cluster.Node(0).WriteStats().Committed != 5 {
		t.Errorf("the writers reported %d bytes, and the node %+v", written.Load(), cluster.Node(0).WriteStats())
	}
}
