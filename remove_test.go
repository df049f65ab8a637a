package sluice_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

var bystander = sluice.ID{App: "bystander"}

func TestRemovalReachesEveryNode(t *testing.T) {
	for name, remove := range map[string]func(t *testing.T, workers []worker) error{
		"Remove":    func(t *testing.T, w []worker) error { return w[0].Remove(t.Context(), id) },
		"RemoveApp": func(t *testing.T, w []worker) error { return w[0].RemoveApp(t.Context(), id.App) },
		"after RemoveExecutor": func(t *testing.T, workers []worker) error {
			for _, w := range workers {
				_, err := w.Tracker().RemoveExecutor(t.Context(), id.App, w.Location().Executor)
				must(t, err)
			}
			return workers[0].Remove(t.Context(), id)
		},
		"in the tracker alone": func(t *testing.T, w []worker) error { return w[0].Tracker().RemoveApp(t.Context(), id.App) },
		"the driver's death": func(t *testing.T, w []worker) error {
			_, err := w[0].Tracker().Lease(t.Context(), id.App, time.Second)
			return errors.Join(err, w[0].Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, tracker.Options{}, false)
			driver, workers := c.workers(1), c.workers(6)
			fill(t, id, 36, "run", workers...)
			kept := fill(t, bystander, 12, "kept", workers...)
			must(t, workers[5].Close())
			must(t, remove(t, append(driver, workers[:5]...)))
			awaitFiles(t, id.App, 0, workers[:5]...)

			awaitFiles(t, id.App, 6, workers[5])
			back := c.join(workers[5].dir, sluice.Options{Listen: workers[5].Addr()})
			awaitFiles(t, id.App, 0, back)
			wantRead(t, back, bystander, kept)
		})
	}
}

func TestCommitsThatRaceARemovalLeaveNothing(t *testing.T) {
	ctx, c := t.Context(), newCluster(t, tracker.Options{}, false)
	workers := c.workers(6)
	for round := range 10 {
		id := sluice.ID{App: id.App, Shuffle: round}
		must(t, workers[0].Register(ctx, id, 6, 1))
		results := make(chan error)
		for m, w := range workers {
			writer := begin(t, w, id.Output(m, 0), "block")
			go func() {
				_, err := writer.Commit(ctx)
				results <- err
			}()
		}
		must(t, workers[0].Remove(ctx, id))
		for range workers {
			if err := <-results; err != nil && !errors.Is(err, shuffle.ErrRemoved) {
				t.Error(err)
			}
		}
	}
	awaitFiles(t, id.App, 0, workers...)

	// An engine commits in the store after the news, and its driver adds the status.
	late, w := sluice.ID{App: id.App, Shuffle: 99}, workers[1]
	must(t, workers[0].Remove(ctx, late))
	c.settle(workers...)
	writer, err := w.Store().Create(ctx, late.Output(0, 0), blockstore.WriterOptions{Partitions: 1, Location: w.Location()})
	must(t, err)
	commit, err := writer.Commit(ctx)
	must(t, err)
	if _, err := workers[0].Tracker().Add(ctx, late, commit.Status); !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("got %v", err)
	}
	awaitFiles(t, id.App, 0, w)
}

func TestRunningWritersFailOnceTheirShuffleIsRemoved(t *testing.T) {
	workers := newCluster(t, tracker.Options{}, false).workers(4)
	must(t, workers[0].Register(t.Context(), id, 12, 1))
	must(t, workers[0].Register(t.Context(), bystander, 1, 1))
	spared := begin(t, workers[1], bystander.Output(0, 0), "kept")
	var writers []*sluice.Writer
	for m := range 12 {
		writers = append(writers, begin(t, workers[1+m%3], id.Output(m, 0), "block"))
	}
	must(t, workers[0].Remove(t.Context(), id))
	for _, w := range writers {
		testenv.Until(t, "the writer fails", func() bool {
			_, err := w.Partition(0).Write([]byte{1})
			return errors.Is(err, shuffle.ErrRemoved)
		})
	}
	_, err := spared.Commit(t.Context())
	must(t, err)
}

func TestRemoveDoesNotWaitForASilentNode(t *testing.T) {
	c := newCluster(t, tracker.Options{}, false)
	driver := c.join(t.TempDir(), sluice.Options{})
	silent, proxy := c.behindProxy()
	fill(t, id, 20, "run", silent)
	silence(proxy)
	// The tracker hears nothing more either, and the node's connection stays open.
	silence(c.proxy)
	direct, err := sluice.Start(t.Context(), sluice.Options{Tracker: c.engine.Addr().String()})
	must(t, err)
	defer direct.Close()
	must(t, direct.Remove(testenv.Context(t), id))
	if proxy.Connections() != 0 {
		t.Error("the silent node was called")
	}
	c.proxy.Disarm()
	awaitFiles(t, id.App, 0, silent, driver)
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
		late int // which of the node's questions is answered late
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

func TestANameCanBeReusedAtOnceOverAndOver(t *testing.T) {
	c := newCluster(t, tracker.Options{TombstoneTTL: time.Millisecond}, false)
	workers := c.workers(4)
	for round := range 30 {
		registerAgain(t, workers[0], id, 8)
		want := runMaps(t, id, 8, int64(round), string(rune('A'+round)), workers...)
		c.settle(workers...)
		wantRead(t, workers[round%4], id, want)
		must(t, workers[0].Tracker().RemoveShuffle(t.Context(), id))
	}
	awaitFiles(t, id.App, 0, workers...)
}

func TestWithAnOldTrackerRemovalGoesDirectly(t *testing.T) {
	workers := newCluster(t, tracker.Options{}, true).workers(4)
	wantRead(t, workers[0], id, fill(t, id, 20, "run", workers...))
	fill(t, sluice.ID{App: id.App, Shuffle: 2}, 20, "run", workers...)
	must(t, workers[0].Remove(t.Context(), id))
	if n := storedOutputs(id.App, workers...); n != 20 {
		t.Errorf("%d outputs are left", n)
	}
	must(t, workers[0].RemoveApp(t.Context(), id.App))
	if n := storedOutputs(id.App, workers...); n != 0 {
		t.Errorf("%d outputs are left", n)
	}
}
