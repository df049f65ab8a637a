package sluice_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestARemovalDuringACheckLeavesATombstone(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{TombstoneTTL: 3 * time.Second}, false)
	w := c.workers(1)[0]
	fill(t, id, 1, "old", w)
	must(t, w.Remove(ctx, id))
	testenv.Until(t, "the name is registered again", func() bool { return w.Register(ctx, id, 1, 1) == nil })
	runMaps(t, id, 1, 0, "new", w)

	// Create checks a name that has a file, and the removal falls between its two questions.
	remove := func() {
		if err := w.Tracker().RemoveShuffle(ctx, id); err != nil {
			t.Error(err)
		}
	}
	c.onFates.Store(&remove)
	if writer, err := w.Create(ctx, id.Output(0, 0), sluice.WriteOptions{}); err == nil {
		must(t, writer.Abort())
	}
	awaitFiles(t, id.App, 0, w)
	if _, _, err := w.Store().Open(ctx, id.Output(0, 0)); !errors.Is(err, shuffle.ErrRemoved) {
		t.Fatalf("an output of a shuffle that was just removed: %v", err)
	}
}
