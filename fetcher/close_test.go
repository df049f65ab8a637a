package fetcher_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestOnFinishMayCloseAFetcherThatIsClosing(t *testing.T) {
	c := newCluster(t).add(1, 10)
	f, err := fetcher.New(fetcher.Options{})
	must(t, err)
	request, closed := c.request(c.serve()), make(chan error, 1)
	request.OnFinish = func(fetcher.Metrics) { _ = f.Close() }
	c.start(f, request)
	c.start(f, request)
	go func() { closed <- f.Close() }()
	select {
	case err := <-closed:
		must(t, err)
	case <-c.ctx.Done():
		t.Fatal("Close never returned")
	}
}

func TestALocalReadThatCloseInterruptsSaysClosed(t *testing.T) {
	c := newCluster(t).add(1, 10)
	c.Before = func(ctx context.Context, _ shuffle.OutputID) error { <-ctx.Done(); return ctx.Err() }
	f, request := c.fetcher(fetcher.Options{Local: c.Files, LocalAddr: "local:1"}), c.request("local:1")
	// Neither callback returns before both reads have ended, so one ends by itself.
	var ended sync.WaitGroup
	ended.Add(2)
	request.OnFinish = func(fetcher.Metrics) { ended.Done(); ended.Wait() }
	errs := make(chan error)
	for range 2 {
		read := c.start(f, request)
		go func() { _, err := read.Next(c.ctx); errs <- err }()
	}
	must(t, f.Close())
	for range 2 {
		if err := <-errs; !errors.Is(err, shuffle.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestCloseGivesBackTheBudgetOfAMerge(t *testing.T) {
	c := newCluster(t).add(3, piece)
	request, budget := c.request("local:1"), newBudget(2*piece)
	request.Budget = budget
	for range 20 {
		f := c.fetcher(fetcher.Options{Local: c.Files, LocalAddr: "local:1", SpillDir: c.Dir})
		_, err := f.Streams(c.ctx, request)
		must(t, err)
		if must(t, f.Close()); budget.add(0) != 0 {
			t.Fatalf("%d bytes are still out", budget.add(0))
		}
	}
}

func TestAFetchIntoAFileThatIsCancelledIsReported(t *testing.T) {
	c := newCluster(t).add(1, 10)
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.Before = func(ctx context.Context, _ shuffle.OutputID) error { cancel(); <-ctx.Done(); return ctx.Err() }
	request, finished := c.request(c.serve()), make(chan error, 2)
	request.OnFinish = func(m fetcher.Metrics) { finished <- m.Err }
	file, err := os.Create(filepath.Join(c.Dir, "fetched"))
	must(t, err)
	defer file.Close()
	_, err = c.fetcher(fetcher.Options{}).FetchTo(ctx, request, file)
	if !errors.Is(err, context.Canceled) || len(finished) != 1 || !errors.Is(<-finished, context.Canceled) {
		t.Errorf("got %v, and OnFinish was not told so once", err)
	}
}
