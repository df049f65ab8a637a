package sluice_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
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

func TestRemoveReachesACatalogOfTheProgramsOwn(t *testing.T) {
	ctx, c := t.Context(), newCluster(t, tracker.Options{}, false)
	driver, own := c.workers(1)[0], worker{dir: t.TempDir()}
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{own.dir}})
	must(t, err)
	defer store.Close()
	own.Node, err = sluice.Start(ctx, sluice.Options{Tracker: c.proxy.Addr(), Engine: engine.Options{Resolver: store}})
	must(t, err)
	defer own.Close()
	must(t, driver.Register(ctx, id, 5, 1))
	for m := range 5 {
		writer, err := store.Create(ctx, id.Output(m, 0), blockstore.WriterOptions{Partitions: 1, Location: own.Location()})
		must(t, err)
		commit, err := writer.Commit(ctx)
		must(t, err)
		_, err = own.Tracker().Add(ctx, id, commit.Status)
		must(t, err)
	}
	must(t, driver.Remove(ctx, id))
	if n := storedOutputs(id.App, own); n != 0 {
		t.Errorf("%d outputs are left", n)
	}
}
