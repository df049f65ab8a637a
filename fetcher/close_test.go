package fetcher_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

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

func TestClosingReadsAtAnyMomentSpoilsNoBytesAndLosesNoBudget(t *testing.T) {
	c := newCluster(t).add(60, 3000, 0, 20_000).add(3, 2*piece+5, 100, 300_000)
	f, addr, budget := c.fetcher(fetcher.Options{}), c.serve(), newBudget(10*piece)
	var wg sync.WaitGroup
	for seed := range uint64(6) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 10 {
				request := c.request(addr)
				request.Budget, request.InOrder = budget, pick(rng, true, false)
				for i := range request.Sources {
					distort(rng, &request.Sources[i])
				}
				read := c.start(f, request)
				closer := time.AfterFunc(time.Duration(rng.Int64N(int64(100*time.Millisecond))), func() { _ = read.Close() })
				if err := c.consumeAtRandom(rng, read); err != nil && !errors.Is(err, shuffle.ErrClosed) && !errors.Is(err, shuffle.ErrLimit) {
					t.Error(err)
				}
				closer.Stop()
			}
		})
	}
	wg.Wait()
	if budget.add(0) != 0 {
		t.Errorf("%d bytes are still out", budget.add(0))
	}
}

// consumeAtRandom skips, streams, gathers and retains blocks, and checks their bytes.
func (c *cluster) consumeAtRandom(rng *rand.Rand, read *fetcher.Read) error {
	check := func(block *fetcher.Block, got []byte, err error) error {
		if id := block.ID(); err == nil && !bytes.Equal(got, c.outputs[id.Map].Blocks[id.Partition]) {
			c.t.Errorf("block %v is wrong", id)
		}
		return err
	}
	var releasing sync.WaitGroup
	defer releasing.Wait()
	for block, err := range read.All(c.ctx) {
		if err != nil {
			return err
		}
		var got []byte
		switch rng.IntN(4) {
		case 0:
			got, err = io.ReadAll(block)
			err = check(block, got, err)
		case 1:
			got, err = block.Bytes(c.ctx)
			err = check(block, got, err)
		case 2:
			err = block.Retain(c.ctx)
			if err == nil {
				releasing.Go(func() {
					defer block.Release()
					got, err := block.Bytes(c.ctx)
					if err := check(block, got, err); err != nil {
						c.t.Error(err)
					}
				})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
