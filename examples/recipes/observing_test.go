package recipes_test

import (
	"context"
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
	var written int64
	for m := range 5 {
		w, err := cluster.Node(0).Create(t.Context(), id.Output(m, 0), sluice.WriteOptions{})
		must(t, err)
		must(t, w.Append(1, []byte("a block")))
		_, err = w.Commit(t.Context())
		must(t, err)
		written += w.Metrics().Bytes
	}
	if want := int64(5 * len("a block")); written != want || cluster.Node(0).WriteStats().Committed != 5 {
		t.Errorf("the writers reported %d bytes, and the node %+v", written, cluster.Node(0).WriteStats())
	}
}
