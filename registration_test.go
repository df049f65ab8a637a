package sluice_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

const shortTTL = 100 * time.Millisecond

func registerAgain(t *testing.T, w worker, id sluice.ID, maps int) {
	testenv.Until(t, "the name is free", func() bool { return w.Register(t.Context(), id, maps, 1) == nil })
}

func TestStragglersOfADeadRunAreRefused(t *testing.T) {
	const maps = 24
	for name, stored := range map[string]bool{"forgotten": false, "removed and stored": true} {
		t.Run(name, func(t *testing.T) {
			options := tracker.Options{TombstoneTTL: shortTTL}
			if stored {
				options.Dir = t.TempDir()
			}
			ctx, c := t.Context(), newCluster(t, options, false)
			workers := c.workers(4)
			must(t, workers[0].Register(ctx, id, maps, 1))
			var stragglers []*sluice.Writer
			var carried [][]byte
			for m := range maps {
				commit, err := begin(t, workers[m%4], id.Output(m, 7), "dead").Commit(ctx)
				must(t, err)
				status, err := commit.Status.MarshalBinary()
				must(t, err)
				carried = append(carried, status)
				stragglers = append(stragglers, begin(t, workers[m%4], id.Output(m, 0), "dead"))
			}
			if stored {
				must(t, workers[0].Tracker().RemoveShuffle(ctx, id))
			}
			c.restartTracker()
			registerAgain(t, workers[0], id, maps)
			if stored {
				c.restartTracker()
			}
			for m, w := range stragglers {
				if _, err := w.Commit(ctx); !errors.Is(err, shuffle.ErrLost) && !errors.Is(err, shuffle.ErrRemoved) {
					t.Fatalf("straggler %d: %v", m, err)
				}
				var status shuffle.MapStatus
				must(t, status.UnmarshalBinary(carried[m]))
				// A tracker that cannot know why the status is late says so in an error.
				added, err := workers[0].Tracker().Add(ctx, id, status)
				if added.Ignored != stored || errors.Is(err, shuffle.ErrLost) == stored {
					t.Fatalf("the carried status of map %d: %+v, %v", m, added, err)
				}
			}
			if copied, err := workers[0].Copy(ctx, workers[1].Addr(), shuffle.Scope{}); copied.Outputs != 0 {
				t.Fatalf("%+v: %v", copied, err)
			}
			wantRead(t, workers[0], id, runMaps(t, id, maps, 0, "live", workers...))
		})
	}
}

func TestKeptStatusesAreRefusedWithTheRemedy(t *testing.T) {
	const maps = 12
	ctx, c := t.Context(), newCluster(t, tracker.Options{}, false)
	workers := c.workers(3)
	driver := workers[0]
	must(t, driver.Register(ctx, id, maps, 1))
	var kept []shuffle.MapStatus
	for m := range maps {
		commit, err := begin(t, workers[m%3], id.Output(m, 0), "x").Commit(ctx)
		must(t, err)
		kept = append(kept, commit.Status)
	}
	c.restartTracker()
	must(t, driver.Register(ctx, id, maps, 1))
	if _, err := driver.Tracker().AddAll(ctx, id, kept); !errors.Is(err, shuffle.ErrLost) || !strings.Contains(err.Error(), "Epoch 0") {
		t.Fatalf("got %v", err)
	}
	for m := range kept {
		kept[m].Epoch = 0
	}
	_, err := driver.Tracker().AddAll(ctx, id, kept)
	must(t, err)
	wantRead(t, driver, id, strings.Repeat("x", maps))
}

func TestAStoreFreesANameThatARestartedTrackerRegisters(t *testing.T) {
	ctx, c := t.Context(), newCluster(t, tracker.Options{}, false)
	workers := c.workers(3)
	fill(t, id, 9, "first", workers...)
	must(t, workers[0].RemoveApp(ctx, id.App))
	awaitFiles(t, id.App, 0, workers...)
	c.restartTracker()
	c.settle(workers...)
	wantRead(t, workers[0], id, fill(t, id, 9, "second", workers...))

	// A removal in the store alone, after the registration, still holds.
	_, err := workers[1].Store().Remove(ctx, shuffle.ShuffleScope(id))
	must(t, err)
	if _, err := workers[1].Create(ctx, id.Output(0, 1), sluice.WriteOptions{}); !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("got %v", err)
	}
}

func TestAWriterDoesNotRegisterTheStragglerThatBeatIt(t *testing.T) {
	ctx, w := t.Context(), newCluster(t, tracker.Options{}, false).workers(1)[0]
	must(t, w.Register(ctx, id, 1, 1))
	live := begin(t, w, id.Output(0, 0), "live")
	straggler, err := w.Store().Create(ctx, id.Output(0, 0), blockstore.WriterOptions{Partitions: 1})
	must(t, err)
	must(t, straggler.Append(0, []byte("dead")))
	_, err = straggler.Commit(ctx)
	must(t, err)
	if _, err := live.Commit(ctx); !errors.Is(err, shuffle.ErrExists) {
		t.Errorf("got %v", err)
	}
}

func TestAnnounceRestoresOnlyWhatTheDriverVouchesFor(t *testing.T) {
	const maps = 30
	ctx, c := t.Context(), newCluster(t, tracker.Options{}, false)
	workers := c.workers(5)
	forget := func() {
		c.restartTracker()
		must(t, workers[0].Register(ctx, id, maps, 1))
		c.settle(workers...)
	}
	fill(t, id, maps, "dead", workers...)
	forget()
	want := runMaps(t, id, maps, 1, "live", workers...)
	forget()
	if _, err := readAll(t, workers[0], id, sluice.ReadOptions{}); !errors.Is(err, shuffle.ErrNotRegistered) {
		t.Fatalf("unasked: %v", err)
	}
	if n, err := workers[0].Announce(ctx, id, nil); n != 0 || err != nil {
		t.Fatalf("%d outputs that could be of either run were taken: %v", n, err)
	}
	for _, wantAdded := range []int{maps, 0} {
		n, err := workers[0].Announce(ctx, id, func(info shuffle.OutputInfo) bool { return info.ID.Attempt == 1 })
		if n != wantAdded || err != nil {
			t.Fatalf("announced %d: %v", n, err)
		}
	}
	wantRead(t, workers[1], id, want)
}

func TestAnAddressThatNamesNoHostIsRefused(t *testing.T) {
	for _, addr := range []string{"0.0.0.0:7337", "[::]:7337", ":7337"} {
		if _, err := sluice.Start(t.Context(), sluice.Options{Advertise: addr}); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%s: %v", addr, err)
		}
	}
}
