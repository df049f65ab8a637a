package fetcher_test

import (
	"bytes"
	"context"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/budget"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// soon returns a context that ends long before a fetcher's default Timeout.
func (c *cluster) soon() context.Context {
	ctx, cancel := context.WithTimeout(c.ctx, 10*time.Second)
	c.t.Cleanup(cancel)
	return ctx
}

func TestOpenReadsGiveWayToALoneReadThatGathers(t *testing.T) {
	c := newCluster(t).add(2, 2*piece)
	f, request := c.fetcher(fetcher.Options{}), c.request(c.serve())
	request.Budget = newBudget(4 * piece)
	for range 3 {
		c.start(f, request)
	}
	block, err := c.start(f, request).Next(c.ctx)
	must(t, err)
	got, err := block.Bytes(c.soon())
	if err != nil || !bytes.Equal(got, c.outputs[block.ID().Map].Blocks[0]) {
		t.Errorf("got %d bytes, and %v", len(got), err)
	}
}

// crowdedBudget makes every request wait, and then grants it.
type crowdedBudget struct{ shuffle.Budget }

func (crowdedBudget) TryAcquire(int64) bool { return false }

func (b crowdedBudget) Acquire(ctx context.Context, n int64) error {
	<-time.After(5 * time.Millisecond)
	return b.Budget.Acquire(ctx, n)
}

func TestWaitsOnAnotherBudgetDoNotHideAStarvedRead(t *testing.T) {
	c := newCluster(t).add(2, piece)
	f, request := c.fetcher(fetcher.Options{}), c.request(c.serve())
	request.Budget = newBudget(piece)
	c.start(f, request)

	ctx, cancel := context.WithCancel(c.soon())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer cancel()
	traffic.Go(func() {
		other := crowdedBudget{shuffle.NewBudget(1)}
		for budget.Acquire(ctx, other, 1) == nil {
			other.Release(1)
		}
	})
	_, err := f.Fetch(ctx, request)
	must(t, err)
}

func TestAReadThatGaveWayCanStillRetainSmallBlocks(t *testing.T) {
	c := newCluster(t).add(200, 10_000)
	f, request, shared := c.fetcher(fetcher.Options{}), c.request(c.serve()), newBudget(piece)
	request.Budget = shared
	read := c.start(f, request)
	kept, err := read.Next(c.ctx)
	must(t, err)

	// Another task takes all that the read gives up, and keeps it until the read waits.
	must(t, budget.Acquire(c.ctx, shared, piece/2))
	taken := int64(piece / 2)
	testenv.Until(t, "the read holds only its block", func() bool {
		ctx, cancel := context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		if budget.Acquire(ctx, shared, piece/4) != nil {
			return false
		}
		taken += piece / 4
		return true
	})
	must(t, kept.Retain(c.ctx))
	defer kept.Release()
	done := make(chan error, 1)
	go func() {
		for _, err := range read.All(c.ctx) {
			if err != nil {
				done <- err
				return
			}
		}
		done <- nil
	}()
	testenv.Until(t, "the read waits or ends", func() bool { return budget.Awaited() || len(done) > 0 })
	shared.Release(taken)
	must(t, <-done)
}

func TestAnOpenMergeGivesUpWhatItDoesNotNeed(t *testing.T) {
	for name, c := range map[string]*cluster{"streaming": newCluster(t).add(2, 8*piece), "spooled": newCluster(t).add(40, 1000)} {
		f, request, shared := c.fetcher(fetcher.Options{SpillDir: t.TempDir()}), c.request(c.serve()), newBudget(16*piece)
		request.Budget = shared
		merge, err := f.Streams(c.ctx, request)
		must(t, err)
		for _, s := range merge.Streams {
			_, err := s.Read(make([]byte, 1))
			must(t, err)
		}
		if err := budget.Acquire(c.soon(), shared, 14*piece); err != nil {
			t.Errorf("%s: the merge keeps %d bytes", name, shared.add(0))
			continue
		}
		// Every stream can still advance, though nothing is free.
		for _, s := range merge.Streams {
			if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, c.outputs[s.Map].Blocks[0][1:]) {
				t.Errorf("%s: map %d gave %d bytes, and %v", name, s.Map, len(got), err)
			}
		}
		if out := shared.add(0); out != 14*piece {
			t.Errorf("%s: %d bytes are out", name, out)
		}
	}
}
