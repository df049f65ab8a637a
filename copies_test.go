package sluice_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// keepers starts nodes that take uploads. A read of theirs that waited for a retry would hang.
func (c *cluster) keepers(n int) []worker {
	var workers []worker
	for range n {
		workers = append(workers, c.join(c.t.TempDir(), sluice.Options{Uploads: true, RetryWait: time.Hour}))
	}
	return workers
}

// client starts a node that takes no uploads, and does not wait out faults.
func (c *cluster) client() worker { return c.join(c.t.TempDir(), sluice.Options{Retries: -1}) }

func blockOf(m int) string { return strings.Repeat(fmt.Sprint("map ", m, ";"), 1+m*300) }

func beginWith(t *testing.T, w worker, output shuffle.OutputID, options sluice.WriteOptions) *sluice.Writer {
	t.Helper()
	writer, err := w.Create(t.Context(), output, options)
	must(t, err)
	t.Cleanup(func() { _ = writer.Abort() })
	must(t, writer.Append(0, []byte(blockOf(output.Map))))
	return writer
}

// fillWith registers a shuffle, writes all its maps on one node, and returns what a read must give.
func fillWith(t *testing.T, w worker, id sluice.ID, maps int, options sluice.WriteOptions) (want string) {
	t.Helper()
	must(t, w.Register(t.Context(), id, maps, 1))
	for m := range maps {
		commit, err := beginWith(t, w, id.Output(m, 0), options).Commit(testenv.Context(t))
		must(t, err)
		if !commit.Current || !slices.Equal(commit.Lengths, []int64{int64(len(blockOf(m)))}) {
			t.Fatalf("map %d: %+v", m, commit)
		}
		want += blockOf(m)
	}
	return want
}

// places returns, for each map, the addresses that the tracker has it at.
func places(t *testing.T, w worker, id sluice.ID) (all [][]string) {
	t.Helper()
	found, err := w.Tracker().Lookup(t.Context(), tracker.Query{Shuffle: id, Partitions: sluice.Partition(0)})
	must(t, err)
	for _, source := range found.Sources {
		var addrs []string
		for _, at := range source.Locations {
			addrs = append(addrs, at.Addr)
		}
		all = append(all, addrs)
	}
	return all
}

// onlyOn reports whether every map has at least that many copies among the workers.
func onlyOn(all [][]string, copies int, workers ...worker) bool {
	return !slices.ContainsFunc(all, func(addrs []string) bool {
		held := 0
		for _, w := range workers {
			if slices.Contains(addrs, w.Location().Addr) {
				held++
			}
		}
		return held < copies
	})
}

func destroy(t *testing.T, w worker) {
	must(t, w.Close())
	must(t, os.RemoveAll(w.dir))
}

func TestCommitReturnsWhenTheCopiesExist(t *testing.T) {
	t.Parallel()
	const maps = 24
	c := newCluster(t, tracker.Options{}, false)
	keepers, writer := c.keepers(3), c.client()
	for i, test := range []struct {
		options      sluice.WriteOptions
		here, others int
	}{
		{sluice.WriteOptions{}, 1, 0},
		{sluice.WriteOptions{Copies: 3}, 1, 2},
		{sluice.WriteOptions{Remote: true}, 0, 1},
		{sluice.WriteOptions{Remote: true, Copies: 3, InOrder: true}, 0, 3},
		{sluice.WriteOptions{UploadTo: keepers[0].Addr() + "," + keepers[1].Addr(), Copies: 2}, 0, 2},
	} {
		id := sluice.ID{App: fmt.Sprint("app", i)}
		want := fillWith(t, writer, id, maps, test.options)
		if here, others := storedOutputs(id.App, writer), storedOutputs(id.App, keepers...); here != maps*test.here || others != maps*test.others {
			t.Errorf("%+v: %d outputs are here, and %d on other nodes", test.options, here, others)
		}
		if all := places(t, writer, id); !onlyOn(all, test.others, keepers...) || !onlyOn(all, test.here, writer) {
			t.Errorf("%+v: registered at %v", test.options, all)
		}
		wantRead(t, keepers[2], id, want)
		must(t, writer.Remove(t.Context(), id))
		awaitFiles(t, id.App, 0, append(keepers, writer)...)
	}
}

func TestUploadsOutliveAWriterWithNoDisk(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers := c.keepers(2)
	executor := worker{Node: start(t, sluice.Options{Tracker: c.proxy.Addr(), Executor: "spot-1"})}
	want := fillWith(t, executor, id, 20, sluice.WriteOptions{Remote: true})
	must(t, executor.Close())
	lost, err := keepers[0].Tracker().RemoveExecutor(t.Context(), id.App, "spot-1")
	if lost != 0 || err != nil {
		t.Fatalf("the executor took %d outputs with it: %v", lost, err)
	}
	wantRead(t, keepers[0], id, want)
}

func TestAnotherNodeTakesThePlaceOfOneThatFails(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	sound, writer := c.keepers(2), c.client()
	listener := testenv.Listen(t)
	var cuts atomic.Int64
	proxy := faultproxy.New(t, listener.Addr().String(), faultproxy.Hooks{Struck: func(faultproxy.Fault) { cuts.Add(1) }})
	for range 1000 {
		proxy.Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: faultproxy.Up, After: 40})
	}
	broken := c.join(t.TempDir(), sluice.Options{Uploads: true, Listener: listener, Advertise: proxy.Addr()})
	small := c.join(t.TempDir(), sluice.Options{Uploads: true, Store: blockstore.Options{AppQuota: 1}})

	want := fillWith(t, writer, id, 30, sluice.WriteOptions{Remote: true, Copies: 2})
	if all := places(t, writer, id); !onlyOn(all, 2, sound...) || cuts.Load() == 0 || storedOutputs(id.App, broken, small) > 0 {
		t.Errorf("after %d cuts the copies are at %v", cuts.Load(), all)
	}
	wantRead(t, writer, id, want)
}

func TestTooFewCopiesIsAnErrorAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	first, writer := c.keepers(1)[0], c.client()
	must(t, writer.Register(t.Context(), id, 2, 1))
	writers := []*sluice.Writer{
		beginWith(t, writer, id.Output(0, 0), sluice.WriteOptions{Copies: 3}),
		beginWith(t, writer, id.Output(1, 0), sluice.WriteOptions{Copies: 2, Remote: true}),
	}
	for i, says := range []string{"2 of 3", "1 of 2"} {
		if _, err := writers[i].Commit(t.Context()); !errors.Is(err, shuffle.ErrUnavailable) || !strings.Contains(err.Error(), says) {
			t.Fatalf("with one node that takes uploads: %v", err)
		}
	}
	if missing, err := writer.Tracker().Missing(t.Context(), id); len(missing) != 2 {
		t.Fatalf("a commit that failed is registered: %v, %v", missing, err)
	}

	second := c.keepers(1)[0]
	for _, w := range writers {
		_, err := w.Commit(t.Context())
		must(t, err)
		if m := w.Metrics(); m.Uploads != 2 || !m.Committed {
			t.Errorf("the first copy must be sent once: %+v", m)
		}
	}
	if all := places(t, writer, id); !onlyOn(all, 2, first, second) {
		t.Errorf("registered at %v", all)
	}
}

func TestARefusedUploadKeepsItsKind(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	writer := c.client()
	must(t, writer.Register(t.Context(), id, 8, 1))
	for m, test := range []struct {
		options sluice.Options
		want    shuffle.Kind
	}{
		{sluice.Options{}, shuffle.ErrUnsupported},
		{sluice.Options{Uploads: true, Store: blockstore.Options{AppQuota: 100}}, shuffle.ErrLimit},
		{sluice.Options{Uploads: true, Store: blockstore.Options{MinFree: 1 << 60}}, shuffle.ErrNoSpace},
		{sluice.Options{Uploads: true, Engine: engine.Options{Key: mustKey(t, "other")}}, shuffle.ErrUnauthorized},
	} {
		test.options.Dirs = []string{t.TempDir()}
		target := start(t, test.options)
		_, err := beginWith(t, writer, id.Output(m+1, 0), sluice.WriteOptions{UploadTo: target.Addr()}).Commit(t.Context())
		if shuffle.KindOf(err) != test.want || !strings.Contains(err.Error(), target.Addr()) {
			t.Errorf("want %v from %s, got %v", test.want, target.Addr(), err)
		}
	}
	for _, options := range []sluice.WriteOptions{
		{Copies: -1}, {Copies: 9}, {UploadTo: "0.0.0.0:1"}, {UploadTo: "a:1,"}, {UploadTo: "a:1, b:1"}, {UploadTo: "a:1,a:1", Copies: 2},
	} {
		if _, err := writer.Create(t.Context(), id.Output(0, 0), options); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

func mustKey(t *testing.T, secret string) shuffle.Key {
	key, err := shuffle.ParseKey(secret)
	must(t, err)
	return key
}

func TestAnUploadOfADeadRunIsRefused(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers, writer := c.keepers(2), c.client()
	must(t, writer.Register(t.Context(), id, 2, 1))
	stragglers := []*sluice.Writer{
		beginWith(t, writer, id.Output(0, 7), sluice.WriteOptions{Remote: true}),
		beginWith(t, writer, id.Output(1, 7), sluice.WriteOptions{Copies: 2}),
	}
	c.restartTracker()
	for _, w := range keepers {
		c.awaitState(w, tracker.NodeUp)
	}
	must(t, writer.Register(t.Context(), id, 2, 1))
	for _, w := range stragglers {
		if _, err := w.Commit(t.Context()); !errors.Is(err, shuffle.ErrLost) && !errors.Is(err, shuffle.ErrRemoved) {
			t.Errorf("a straggler's commit: %v", err)
		}
	}
	if missing, err := writer.Tracker().Missing(t.Context(), id); len(missing) != 2 {
		t.Errorf("the new run has the dead one's outputs: %v, %v", missing, err)
	}
}

func TestLostCopiesAreRestored(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		after   time.Duration
		declare bool
	}{"declared lost": {time.Hour, true}, "silent": {50 * time.Millisecond, false}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, tracker.Options{Dir: t.TempDir(), RepairAfter: test.after}, false)
			keepers := c.keepers(4)
			want := fillWith(t, c.client(), id, 40, sluice.WriteOptions{Remote: true, Copies: 2})
			c.restartTracker() // It must remember how many copies were asked for.
			for _, w := range keepers {
				c.awaitState(w, tracker.NodeUp)
			}
			for len(keepers) > 1 {
				lost := keepers[0]
				keepers = keepers[1:]
				destroy(t, lost)
				wantRead(t, keepers[0], id, want)
				if test.declare {
					_, err := keepers[0].Tracker().RemoveHost(t.Context(), "", lost.Addr())
					must(t, err)
				}
				testenv.Until(t, "every map has its copies again", func() bool { return onlyOn(places(t, keepers[0], id), min(2, len(keepers)), keepers...) })
			}
		})
	}
}

func TestCopiesAreRestoredWhenANodeComesBackEmpty(t *testing.T) {
	t.Parallel()
	const maps = 20
	c := newCluster(t, tracker.Options{RepairAfter: time.Hour}, false)
	keepers := c.keepers(2)
	want := fillWith(t, c.client(), id, maps, sluice.WriteOptions{Remote: true, Copies: 2})
	destroy(t, keepers[0])
	empty := c.join(t.TempDir(), sluice.Options{Uploads: true, Listen: keepers[0].Addr()})
	awaitFiles(t, id.App, maps, empty)
	testenv.Until(t, "every map has its copies again", func() bool { return onlyOn(places(t, empty, id), 2, empty, keepers[1]) })
	destroy(t, keepers[1])
	wantRead(t, empty, id, want)
}

func TestAbortDeletesTheUploadsOfACommitThatFailed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	writer, dir := c.client(), t.TempDir()
	unjoined := worker{start(t, sluice.Options{Dirs: []string{dir}, Uploads: true}), dir}
	must(t, writer.Register(t.Context(), id, 1, 1))
	failed := beginWith(t, writer, id.Output(0, 0), sluice.WriteOptions{UploadTo: unjoined.Addr() + "," + writer.Addr(), Copies: 2})
	if _, err := failed.Commit(t.Context()); err == nil || storedOutputs(id.App, unjoined) != 1 {
		t.Fatalf("with one of two nodes that takes uploads: %v", err)
	}
	must(t, failed.Abort())
	if n := storedOutputs(id.App, unjoined); n > 0 {
		t.Errorf("%d uploads are left", n)
	}

	// The name is free again, and neither Abort touches an output that was committed.
	again := beginWith(t, writer, id.Output(0, 0), sluice.WriteOptions{UploadTo: unjoined.Addr()})
	_, err := again.Commit(t.Context())
	must(t, errors.Join(err, again.Abort(), failed.Abort()))
	wantRead(t, writer, id, blockOf(0))
}

func TestRepairKeepsToItsRate(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	slow := c.join(t.TempDir(), sluice.Options{RepairRate: 1})
	lost := c.keepers(1)[0]
	fillWith(t, slow, id, 10, sluice.WriteOptions{Copies: 2})
	spare := c.keepers(1)[0]
	destroy(t, lost)
	_, err := slow.Tracker().RemoveHost(t.Context(), "", lost.Addr())
	must(t, err)

	awaitFiles(t, id.App, 1, spare)
	c.settle(slow, spare)
	if n := storedOutputs(id.App, spare); n != 1 {
		t.Errorf("at a byte a second, %d outputs were copied", n)
	}
	// A drain is not held to the rate.
	c.keepers(1)
	must(t, slow.Drain(testenv.Context(t), sluice.DrainOptions{}))
	awaitFiles(t, id.App, 10, spare)
}

func TestRepairPassesOverADamagedCopy(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers := c.keepers(3)
	want := fillWith(t, c.client(), id, 12, sluice.WriteOptions{Remote: true, Copies: 3})
	damage(t, keepers[0])
	spares := c.keepers(2)
	destroy(t, keepers[1])
	must(t, keepers[0].Drain(testenv.Context(t), sluice.DrainOptions{}))
	_, err := keepers[2].Tracker().RemoveHost(t.Context(), "", keepers[1].Addr())
	must(t, err)
	testenv.Until(t, "every map has its copies again", func() bool { return onlyOn(places(t, keepers[2], id), 3, keepers[2], spares[0], spares[1]) })
	destroy(t, keepers[2])
	destroy(t, keepers[0])
	wantRead(t, spares[0], id, want)
}

// damage changes the first byte of every data file of a worker.
func damage(t *testing.T, w worker) {
	paths, err := filepath.Glob(filepath.Join(w.dir, "*", "*", "*.data"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing to damage: %v", err)
	}
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		_, err = file.WriteAt([]byte("!"), 0)
		must(t, errors.Join(err, file.Close()))
	}
}

func TestACancelledCommitLeavesTheMapMissing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	target, writer := c.keepers(1)[0], c.client()
	ctx, cancel := context.WithCancel(t.Context())
	proxy := faultproxy.New(t, target.Addr(), faultproxy.Hooks{Struck: func(faultproxy.Fault) { cancel() }})
	proxy.Arm(faultproxy.Fault{Action: faultproxy.Stall, Direction: faultproxy.Up, After: 2000})
	must(t, writer.Register(t.Context(), id, 10, 1))
	w := beginWith(t, writer, id.Output(9, 0), sluice.WriteOptions{UploadTo: proxy.Addr()})
	if _, err := w.Commit(ctx); !errors.Is(err, context.Canceled) || storedOutputs(id.App, target) > 0 {
		t.Fatalf("a cancelled commit: %v", err)
	}
	if missing, err := writer.Tracker().Missing(t.Context(), id); len(missing) != 10 {
		t.Errorf("missing %v, %v", missing, err)
	}
}
