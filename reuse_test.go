package sluice_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestABrokenConnectionNeverMakesAReusedNameLookRemoved(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{TombstoneTTL: time.Millisecond}, false)
	w := c.workers(1)[0]
	must(t, w.Register(ctx, id, 1, 1))
	must(t, put(t, w, id.Output(0, 0), "old"))
	must(t, w.Remove(ctx, id)) // The node's store keeps its tombstone for 10 minutes.
	testenv.Until(t, "the name is registered again", func() bool { return w.Register(ctx, id, 1, 1) == nil })
	c.settle(w)

	cut := func() {
		c.proxy.SetTarget("")
		c.proxy.Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: faultproxy.Down})
	}
	c.onFates.Store(&cut)
	if _, err := w.Create(ctx, id.Output(0, 0), sluice.WriteOptions{}); !errors.Is(err, shuffle.ErrUnavailable) {
		t.Fatalf("Create under a live name, with the tracker out of reach: %v", err)
	}
	c.proxy.SetTarget(c.engine.Addr().String())
	must(t, put(t, w, id.Output(0, 0), "new"))
}
