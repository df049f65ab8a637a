package sluice_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

type spanKey struct{}

// A trace counts the work that has ended, by its name, its caller's span and its outcome.
type trace struct {
	mu    sync.Mutex
	ended map[string]int
}

func hook[T any](tr *trace, name string) func(context.Context, T) func(error) {
	return func(ctx context.Context, _ T) func(error) {
		return func(err error) {
			tr.mu.Lock()
			defer tr.mu.Unlock()
			tr.ended[fmt.Sprint(name, " ", ctx.Value(spanKey{}), " ", err == nil)]++
		}
	}
}

func TestHooksSurroundLookupsFetchesAndCommits(t *testing.T) {
	tr := &trace{ended: map[string]int{}}
	node := start(t, sluice.Options{Hooks: sluice.Hooks{
		Lookup: hook[tracker.Query](tr, "lookup"), Fetch: hook[fetcher.FetchInfo](tr, "fetch"), Commit: hook[shuffle.OutputID](tr, "commit"),
	}})
	other := worker{Node: start(t, sluice.Options{Tracker: node.Addr()})}
	in := func(span string) context.Context { return context.WithValue(t.Context(), spanKey{}, span) }
	must(t, node.Register(t.Context(), id, 2, 1))
	if _, err := node.Read(in("early"), id, sluice.Partition(0), sluice.ReadOptions{}); err == nil {
		t.Fatal("a read before the maps")
	}
	_, err := begin(t, worker{Node: node}, id.Output(0, 0), "a").Commit(in("map"))
	must(t, errors.Join(err, put(t, other, id.Output(1, 0), "b")))
	r, err := node.Read(in("reduce"), id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	_, err = text(t.Context(), r)
	must(t, err)

	want := map[string]int{"lookup early false": 1, "commit map true": 1, "lookup reduce true": 1, "fetch reduce true": 2}
	testenv.Until(t, fmt.Sprint("the hooks have seen ", want), func() bool {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return maps.Equal(tr.ended, want)
	})
}

func TestCommitSaysWhichAttemptReadersGet(t *testing.T) {
	c := newCluster(t, tracker.Options{}, false)
	nodes := c.keepers(2)
	must(t, nodes[0].Register(t.Context(), id, 1, 1))
	for i, options := range []sluice.WriteOptions{{}, {}, {Remote: true}, {Copies: 2}} {
		commit, err := beginWith(t, nodes[i%2], id.Output(0, int64(5-i)), options).Commit(t.Context())
		if err != nil || commit.Current != (i == 0) || !commit.First {
			t.Errorf("commit %d: %+v, %v", i, commit, err)
		}
	}
}

func TestEachWriterCountsOnceInTheMetrics(t *testing.T) {
	c := newCluster(t, tracker.Options{}, false)
	node := c.keepers(2)[0]
	must(t, node.Register(t.Context(), id, 2, 4))
	var reports []sluice.WriteMetrics
	for m := range 2 {
		w, err := node.Create(t.Context(), id.Output(m, 0), sluice.WriteOptions{MaxBytes: 1 << 20, Copies: 2})
		must(t, err)
		for i := range 64 {
			must(t, w.Append(i%4, make([]byte, 64<<10)))
		}
		for range 2 * m {
			_, err := w.Commit(t.Context())
			must(t, err)
		}
		must(t, errors.Join(w.Abort(), w.Abort()))
		reports = append(reports, w.Metrics())
	}
	aborted, committed := reports[0], reports[1]
	if aborted.Committed || aborted.CommitTime != 0 || aborted.Uploads != 0 {
		t.Errorf("aborted: %+v", aborted)
	}
	if !committed.Committed || committed.Bytes != 4<<20 || committed.Spills < 3 || committed.CommitTime <= 0 || committed.UploadedBytes != 4<<20 {
		t.Errorf("committed: %+v", committed)
	}
	want := sluice.WriteStats{Committed: 1, Aborted: 1, CommitTime: committed.CommitTime, Uploads: 1, UploadedBytes: 4 << 20}
	if got := node.WriteStats(); got != want {
		t.Errorf("totals %+v; want %+v", got, want)
	}
}

func TestSmallOutputsStayInMemoryByDefaultOnlyWithNoDirs(t *testing.T) {
	for _, test := range []struct {
		options  sluice.Options
		inMemory bool
	}{
		{sluice.Options{}, true},
		{sluice.Options{MemoryBytes: -1}, false},
		{sluice.Options{Dirs: []string{t.TempDir()}}, false},
		{sluice.Options{Dirs: []string{t.TempDir()}, MemoryBytes: 8 << 20}, true},
	} {
		node := worker{Node: start(t, test.options)}
		want := fill(t, id, 10, "run", node)
		if held := node.Store().Stats().MemoryBytes; held > 0 != test.inMemory {
			t.Errorf("%+v: %d bytes are in memory", test.options, held)
		}
		wantRead(t, worker{Node: start(t, sluice.Options{Tracker: node.Addr()})}, id, want)
		must(t, node.Remove(t.Context(), id))
		if held := node.Store().Stats().MemoryBytes; held != 0 {
			t.Errorf("%+v: %d bytes stay after the removal", test.options, held)
		}
	}
}

func TestAWriterThatIsGivenInfoAsksNothingAndIsStillFenced(t *testing.T) {
	c := newCluster(t, tracker.Options{}, false)
	node := c.client()
	must(t, node.Register(t.Context(), id, 2, 1))
	info, err := node.Tracker().Describe(t.Context(), id)
	must(t, err)
	options := sluice.WriteOptions{Info: &info}
	if _, err := node.Create(t.Context(), sluice.ID{App: "other"}.Output(0, 0), options); !errors.Is(err, shuffle.ErrInvalid) {
		t.Errorf("with another shuffle's Info: %v", err)
	}
	_, err = beginWith(t, node, id.Output(0, 0), options).Commit(t.Context())
	must(t, err)

	c.stopTracker()
	straggler := beginWith(t, node, id.Output(1, 0), options)
	c.startTracker()
	must(t, node.Register(t.Context(), id, 2, 1))
	if _, err := straggler.Commit(t.Context()); !errors.Is(err, shuffle.ErrLost) && !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("with the Info of an earlier registration: %v", err)
	}
}

func TestADriverHearsOfEachLoss(t *testing.T) {
	c := newCluster(t, tracker.Options{}, false)
	workers, ctx := c.workers(3), testenv.Context(t)
	driver := workers[0]
	fill(t, id, 30, "run", workers...)
	info, err := driver.Tracker().Describe(ctx, id)
	must(t, err)
	type news struct {
		missing int
		err     error
	}
	heard := make(chan news)
	go func() {
		for epoch, err := info.Epoch, error(nil); err == nil; {
			epoch, err = driver.WaitForLoss(ctx, id, epoch)
			missing, _ := driver.Tracker().Missing(ctx, id)
			heard <- news{len(missing), err}
		}
	}()
	for i, lost := range workers[1:] {
		_, err := driver.Tracker().RemoveHost(ctx, id.App, lost.Addr())
		must(t, err)
		if got := <-heard; got != (news{missing: 10 * (i + 1)}) {
			t.Fatalf("after loss %d: %+v", i, got)
		}
	}
	must(t, driver.Remove(ctx, id))
	if got := <-heard; !errors.Is(got.err, shuffle.ErrRemoved) {
		t.Errorf("after the removal: %+v", got)
	}
}
