package sluice_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func followPartition(t *testing.T, w worker, options sluice.ReadOptions) *fetcher.Read {
	options.Follow = true
	r, err := w.Read(testenv.Context(t), id, sluice.Partition(0), options)
	must(t, err)
	return r
}

// inBackground reads to the end, and returns a function that waits for the text.
func inBackground(t *testing.T, r *fetcher.Read) func() (string, error) {
	var group errgroup.Group
	var got string
	ctx := testenv.Context(t)
	group.Go(func() (err error) {
		got, err = text(ctx, r)
		return err
	})
	return func() (string, error) {
		err := group.Wait()
		return got, err
	}
}

func sortedBlocks(text string) []string { return slices.Sorted(strings.SplitSeq(text, ";")) }

func awaitMissing(t *testing.T, w worker, want int) (missing []int) {
	t.Helper()
	testenv.Until(t, fmt.Sprint(want, " maps are missing"), func() bool {
		missing, _ = w.Tracker().Missing(t.Context(), id)
		return len(missing) == want
	})
	return missing
}

func TestAFollowingReadYieldsEachMapAsItCommits(t *testing.T) {
	const maps = 40
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers := c.workers(3)
	must(t, workers[0].Register(ctx, id, maps+2, 1))
	r := followPartition(t, workers[0], sluice.ReadOptions{Maps: &sluice.Range{Start: 1, End: maps + 1}})
	must(t, put(t, workers[1], id.Output(0, 0), "not asked for"))
	for m := maps; m > 0; m-- {
		if m == maps/2 {
			short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			if _, err := r.Next(short); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("with no new map: %v", err)
			}
			cancel()
		}
		must(t, put(t, workers[m%3], id.Output(m, 0), fmt.Sprint("map ", m)))
		block, err := r.Next(ctx)
		must(t, err)
		if got, err := block.Bytes(ctx); err != nil || string(got) != fmt.Sprint("map ", m) {
			t.Fatalf("after map %d: %q, %v", m, got, err)
		}
	}
	if _, err := r.Next(ctx); !errors.Is(err, io.EOF) {
		t.Fatalf("after the last map: %v", err)
	}
	if m := r.Metrics(); m.MapWait <= 0 || m.TotalBlocks != maps || len(r.Attempts()) != maps {
		t.Errorf("%d attempts, and %+v", len(r.Attempts()), m)
	}
	// One message begins the read. Another may have ended with the commit of map 0, or with its time.
	if calls := c.registry.Stats().Calls; calls["follow"] > maps+5 || calls["lookup"] > 0 {
		t.Errorf("the tracker had %v", calls)
	}
}

func TestAFollowingReadOfFinishedMapsAsksTheTrackerOnce(t *testing.T) {
	c := newCluster(t, tracker.Options{}, false)
	workers := c.workers(2)
	want := fill(t, id, 30, "run", workers...)
	got, err := readAll(t, workers[0], id, sluice.ReadOptions{Follow: true})
	if calls := c.registry.Stats().Calls["follow"]; err != nil || got != want || calls != 1 {
		t.Errorf("read %q, %v, in %d messages", got, err, calls)
	}
}

func TestFollowingReadsWaitForTheMapsOfDeadNodesToRunAgain(t *testing.T) {
	const maps = 90
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers := c.workers(3)
	reader := workers[0]
	fill(t, id, maps, "run", workers...)
	must(t, errors.Join(workers[1].Close(), workers[2].Close()))
	unordered := inBackground(t, followPartition(t, reader, sluice.ReadOptions{}))
	ordered := inBackground(t, followPartition(t, reader, sluice.ReadOptions{InOrder: true}))
	missing := awaitMissing(t, reader, maps*2/3)

	// The first reruns are on a node that the reads cannot reach either.
	for _, m := range missing {
		status := shuffle.MapStatus{Map: m, Attempt: 1, Content: 7, Location: workers[1].Location(), Sizes: []shuffle.Size{9}}
		_, err := reader.Tracker().AddAll(ctx, id, []shuffle.MapStatus{status})
		must(t, err)
	}
	// The next have the numbers of the first attempts.
	awaitMissing(t, reader, len(missing))
	heir := c.join(t.TempDir(), sluice.Options{})
	var want strings.Builder
	for m := range maps {
		block := fmt.Sprintf("run %d;", m)
		if slices.Contains(missing, m) {
			block = "re" + block
			must(t, put(t, heir, id.Output(m, 0), block))
		}
		want.WriteString(block)
	}
	if got, err := ordered(); err != nil || got != want.String() {
		t.Errorf("in order: %q, %v", got, err)
	}
	if got, err := unordered(); err != nil || !slices.Equal(sortedBlocks(got), sortedBlocks(want.String())) {
		t.Errorf("in any order: %q, %v", got, err)
	}
}

func TestAFollowingReadTakesAStandbyOrACopyWithoutARerun(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers := c.workers(3)
	reader, doomed, heir := workers[0], workers[1], workers[2]
	must(t, reader.Register(ctx, id, 3, 1))
	must(t, put(t, doomed, id.Output(1, 0), "copied;"))
	must(t, put(t, doomed, id.Output(2, 0), "first;"))
	r := followPartition(t, reader, sluice.ReadOptions{InOrder: true}) // which fetches nothing before map 0
	_, err := heir.Copy(ctx, doomed.Addr(), shuffle.OutputScope(id.Output(1, 0)))
	must(t, errors.Join(err, put(t, heir, id.Output(2, 1), "standby;"), doomed.Close(), put(t, heir, id.Output(0, 0), "late;")))
	if got, err := text(ctx, r); err != nil || got != "late;copied;standby;" || r.Attempts()[2] != 1 {
		t.Errorf("read %q, %v, from %v", got, err, r.Attempts())
	}
}

func TestAFollowingReadNeverMixesAttempts(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers := c.workers(2)
	must(t, workers[0].Register(ctx, id, 2, 1))
	must(t, put(t, workers[1], id.Output(0, 0), strings.Repeat("a", 4*shuffle.PieceSize)))
	r := followPartition(t, workers[0], sluice.ReadOptions{MaxBytes: shuffle.PieceSize})
	block, err := r.Next(ctx)
	must(t, errors.Join(err, workers[1].Close(), put(t, workers[0], id.Output(0, 1), strings.Repeat("b", 4*shuffle.PieceSize))))
	got, err := io.ReadAll(block)
	if lost, ok := errors.AsType[*shuffle.BlockError](err); !ok || !errors.Is(err, shuffle.ErrLost) || lost.Block.Map != 0 || slices.Contains(got, 'b') {
		t.Errorf("read %d bytes, and %v", len(got), err)
	}
}

func TestAFollowingReadEndsWithItsShuffleOrItsNode(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers := c.workers(2)
	must(t, workers[0].Register(ctx, id, 2, 1))
	removed := inBackground(t, followPartition(t, workers[0], sluice.ReadOptions{}))
	closed := inBackground(t, followPartition(t, workers[1], sluice.ReadOptions{}))
	must(t, workers[1].Close())
	if _, err := closed(); !errors.Is(err, shuffle.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	must(t, workers[0].Remove(ctx, id))
	if _, err := removed(); !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("after Remove: %v", err)
	}
}

func TestAFollowingReadOutlastsARestartOfTheTracker(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{Dir: t.TempDir()}, false)
	w := c.join(t.TempDir(), sluice.Options{})
	reader, err := sluice.Start(ctx, sluice.Options{Tracker: c.proxy.Addr(), TrackerClient: tracker.ClientOptions{Retries: 1000, RetryWait: 10 * time.Millisecond}})
	must(t, err)
	defer reader.Close()
	must(t, errors.Join(w.Register(ctx, id, 2, 1), put(t, w, id.Output(0, 0), "before;")))
	r := followPartition(t, worker{Node: reader}, sluice.ReadOptions{})
	_, err = r.Next(ctx)
	must(t, err)
	c.restartTracker()
	must(t, put(t, w, id.Output(1, 0), "after;"))
	if got, err := text(ctx, r); err != nil || got != "after;" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestFollowingReadsLeaveTheBudgetToTheWriters(t *testing.T) {
	const maps = 6
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	budget := shuffle.NewBudget(2 * shuffle.PieceSize)
	w := c.join(t.TempDir(), sluice.Options{Budget: budget})
	must(t, w.Register(ctx, id, maps, 1))
	var reads []func() (string, error)
	for range 8 {
		reads = append(reads, inBackground(t, followPartition(t, w, sluice.ReadOptions{InOrder: true})))
	}
	var others errgroup.Group
	var merged, filed []byte
	others.Go(func() error {
		merge, err := w.Streams(ctx, id, sluice.Partition(0), sluice.ReadOptions{Follow: true})
		for i := 0; err == nil && i < maps; i++ {
			var part []byte
			part, err = io.ReadAll(merge.Streams[i])
			merged = append(merged, part...)
		}
		return err
	})
	file, err := os.Create(filepath.Join(t.TempDir(), "partition"))
	must(t, err)
	defer file.Close()
	others.Go(func() (err error) {
		_, err = w.ReadToFile(ctx, id, sluice.Partition(0), file, sluice.ReadOptions{Follow: true})
		filed, _ = os.ReadFile(file.Name())
		return err
	})

	var want string
	for m := range maps {
		must(t, budget.Acquire(ctx, budget.Limit()))
		budget.Release(budget.Limit())
		block := strings.Repeat(fmt.Sprint(m), 300<<10)
		must(t, put(t, w, id.Output(m, 0), block))
		want += block
	}
	for _, read := range reads {
		if got, err := read(); err != nil || got != want {
			t.Errorf("read %d bytes of %d, and %v", len(got), len(want), err)
		}
	}
	if err := others.Wait(); err != nil || string(merged) != want || string(filed) != want || !budget.TryAcquire(budget.Limit()) {
		t.Errorf("of %d bytes, merged %d and filed %d: %v", len(want), len(merged), len(filed), err)
	}
}

func TestWhatCannotBeFollowedIsRefused(t *testing.T) {
	w := newCluster(t, tracker.Options{}, false).workers(1)[0]
	old := newCluster(t, tracker.Options{}, true).workers(1)[0]
	if _, err := readAll(t, w, id, sluice.ReadOptions{Follow: true}); !errors.Is(err, shuffle.ErrNotRegistered) {
		t.Errorf("before Register: %v", err)
	}
	if _, err := readAll(t, w, id, sluice.ReadOptions{Follow: true, Pinned: map[int]int64{0: 0}}); !errors.Is(err, shuffle.ErrInvalid) || !strings.Contains(err.Error(), "Pinned") {
		t.Errorf("with Pinned: %v", err)
	}
	if _, err := readAll(t, old, id, sluice.ReadOptions{Follow: true}); !errors.Is(err, shuffle.ErrUnsupported) {
		t.Errorf("at an old tracker: %v", err)
	}
}
