package sluice_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestExpiryDeletesNothingButALaterRemoveDoes(t *testing.T) {
	ctx, c := t.Context(), newCluster(t, tracker.Options{Expiry: time.Second, Dir: t.TempDir()}, false)
	workers := c.workers(3)
	_, err := workers[0].Tracker().Lease(ctx, bystander.App, 5*time.Second)
	must(t, err)
	kept := fill(t, bystander, 9, "kept", workers...)
	fill(t, id, 9, "run", workers...)
	info, err := workers[0].Tracker().Describe(ctx, id)
	must(t, err)
	testenv.Until(t, "the shuffle expires", func() bool {
		_, err := workers[0].Tracker().Describe(ctx, id)
		return errors.Is(err, shuffle.ErrRemoved)
	})
	for range 2 {
		c.settle(workers...)
		if n := storedOutputs(id.App, workers...); n != 9 {
			t.Fatalf("%d outputs of 9 are left", n)
		}
		c.restartTracker()
	}
	wantRead(t, workers[0], bystander, kept)

	// A read that outlasts the expiry must not be told to stop.
	locate := &wire.TrackerLocate{Shuffle: id, Epoch: info.Epoch, Partitions: sluice.Partition(0), Maps: []int{0}}
	if err := workers[0].Tracker().Call(ctx, wire.KindTrackerLocate, locate, nil); !errors.Is(err, shuffle.ErrNotRegistered) {
		t.Errorf("a read under way is told: %v", err)
	}

	must(t, workers[2].Close())
	must(t, workers[0].Remove(ctx, id))
	c.restartTracker()
	workers[2] = c.join(workers[2].dir, sluice.Options{})
	awaitFiles(t, id.App, 0, workers...)
}

func TestAnOldRemovalSparesWhatWasWrittenOnceTheNameWasFree(t *testing.T) {
	ctx, options, dir := t.Context(), tracker.Options{Dir: t.TempDir()}, t.TempDir()
	removed := time.Now().Add(-time.Hour)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(removed))
		registry, err := tracker.Open(t.Context(), options)
		must(t, err)
		must(t, errors.Join(registry.Client().RemoveApp(t.Context(), id.App), registry.Close()))
	})
	// This program uses no tracker. Only map 0 is from before the removal.
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{dir}})
	must(t, err)
	defer store.Close()
	for m := range 8 {
		writer, err := store.Create(ctx, id.Output(m, 0), blockstore.WriterOptions{Partitions: 1})
		must(t, err)
		_, err = writer.Commit(ctx)
		must(t, err)
	}
	must(t, os.Chtimes(filepath.Join(dir, id.App, "shuffle_1", "shuffle_1_0_0.index"), removed, removed))

	c := newCluster(t, options, false)
	w := c.join(dir, sluice.Options{})
	c.settle(w)
	if n := storedOutputs(id.App, w); n != 7 {
		t.Fatalf("%d outputs are left, not the 7 new ones", n)
	}
	// Another removal covers them, and still leaves the name free.
	must(t, w.Tracker().RemoveShuffle(ctx, id))
	awaitFiles(t, id.App, 0, w)
	must(t, w.Register(ctx, id, 1, 1))
}
