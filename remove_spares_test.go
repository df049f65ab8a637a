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

func TestATrackerThatHasOnlyForgottenDeletesNothing(t *testing.T) {
	ctx, c := t.Context(), newCluster(t, tracker.Options{TombstoneTTL: shortTTL}, false)
	workers := c.workers(4)
	// The names were once removed, which a forgetful tracker must not hold against them.
	must(t, workers[0].RemoveApp(ctx, id.App))
	registerAgain(t, workers[0], sluice.ID{App: id.App, Shuffle: 100}, 1)
	for s := range 5 {
		fill(t, sluice.ID{App: id.App, Shuffle: s}, 8, "run", workers...)
	}
	for name, disturb := range map[string]func(){
		"nothing more":           func() {},
		"a name registered anew": func() { must(t, workers[0].Register(ctx, id, 8, 1)) },
		"another shape":          func() { must(t, workers[0].Register(ctx, id, 1, 5)) },
		"a sibling removed":      func() { must(t, workers[0].Remove(ctx, sluice.ID{App: id.App, Shuffle: 10})) },
		"a like app removed":     func() { must(t, workers[0].RemoveApp(ctx, id.App+"s")) },
		"the host lost": func() {
			_, err := workers[0].Tracker().RemoveHost(ctx, "", "127.0.0.1")
			must(t, err)
		},
		"a node restarted": func() {
			must(t, workers[3].Close())
			workers[3] = c.join(workers[3].dir, sluice.Options{})
		},
	} {
		c.restartTracker()
		disturb()
		c.settle(workers...)
		if n := storedOutputs(id.App, workers...); n != 40 {
			t.Fatalf("after a restart and %s, %d outputs of 40 are left", name, n)
		}
	}
}

func TestAnOldRemovalSparesALaterRegistration(t *testing.T) {
	for name, scope := range map[string]shuffle.Scope{"shuffle": shuffle.ShuffleScope(id), "app": shuffle.AppScope(id.App)} {
		t.Run(name, func(t *testing.T) {
			ctx, c := t.Context(), newCluster(t, tracker.Options{TombstoneTTL: shortTTL, Dir: t.TempDir()}, false)
			workers := c.workers(4)
			fill(t, id, 20, "first", workers...)
			away := workers[3]
			must(t, away.Close())
			if _, single := scope.Shuffle(); single {
				must(t, workers[0].Remove(ctx, id))
			} else {
				must(t, workers[0].RemoveApp(ctx, id.App))
			}
			// The stores would keep the name for 10 minutes, but they follow the tracker.
			registerAgain(t, workers[0], id, 20)
			want := runMaps(t, id, 20, 0, "second", workers[:3]...)

			// Another process commits in the absent node's directory. One of its outputs
			// has not reached the tracker yet, and one looks old, as after a clock step.
			store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{away.dir}})
			must(t, err)
			defer store.Close()
			for m := range 2 {
				writer, err := store.Create(ctx, id.Output(m, 5), blockstore.WriterOptions{Partitions: 1, Location: away.Location()})
				must(t, err)
				commit, err := writer.Commit(ctx)
				must(t, err)
				if m == 0 {
					_, err = workers[0].Tracker().Add(ctx, id, commit.Status)
					must(t, err)
					old := time.Now().Add(-time.Hour)
					must(t, os.Chtimes(filepath.Join(away.dir, id.App, "shuffle_1", "shuffle_1_0_5.index"), old, old))
				}
			}
			for range 2 {
				workers[3] = c.join(away.dir, sluice.Options{})
				c.settle(workers...)
				left, err := store.List(ctx, shuffle.AppScope(id.App), shuffle.OutputID{}, 100)
				if err != nil || len(left) != 2 || left[0].ID.Attempt != 5 || left[1].ID.Attempt != 5 {
					t.Fatalf("the node that was away holds %+v: %v", left, err)
				}
				wantRead(t, workers[3], id, want)
				must(t, workers[3].Close())
				c.restartTracker()
			}
		})
	}
}

func TestADelayedAnswerSparesALaterRegistration(t *testing.T) {
	const maps = 20
	for name, c := range map[string]struct {
		ttl  time.Duration
		late int // which of the tracker's answers about the shuffle comes late
	}{
		"while the name was taken": {time.Second, 1},
		"when the name was free":   {time.Nanosecond, 2},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cluster := t.Context(), newCluster(t, tracker.Options{TombstoneTTL: c.ttl}, false)
			w := cluster.workers(1)[0]
			cluster.settle(w)
			fill(t, id, maps, "first", w)
			held, release := make(chan struct{}), make(chan struct{})
			asked := 0
			var hook func()
			hook = func() {
				asked++
				if asked < c.late {
					cluster.onFates.Store(&hook)
					return
				}
				close(held)
				<-release
			}
			cluster.onFates.Store(&hook)
			must(t, w.Tracker().RemoveShuffle(ctx, id))
			must(t, w.Tracker().Call(ctx, wire.KindTrackerClear, &wire.TrackerClear{App: id.App, Addresses: []string{w.Addr()}}, nil))
			<-held
			// The very same names are written again before the node hears "removed".
			registerAgain(t, w, id, maps)
			_, err := w.Store().Remove(ctx, shuffle.ShuffleScope(id))
			must(t, err)
			want := runMaps(t, id, maps, 0, "second", w)
			close(release)
			cluster.settle(w)
			wantRead(t, w, id, want)
		})
	}
}
