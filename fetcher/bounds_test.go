package fetcher_test

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestTheAddressBoundHoldsAcrossManyReads(t *testing.T) {
	c := newCluster(t).add(40, 300, 9000).add(3, 3*piece, 200000)
	for _, limit := range []asked{{2 * piece, 1000, 1000}, {64 * piece, 7, 1000}, {64 * piece, 1000, 2}} {
		tap, addr := c.serveTapped(nil)
		f := c.fetcher(fetcher.Options{MaxBytesPerAddress: int64(limit.bytes), MaxBlocksPerAddress: limit.blocks, MaxRequestsPerAddress: limit.requests})
		var wg sync.WaitGroup
		for i := range 12 {
			request := c.request(addr)
			for m := range request.Sources[:i*3] {
				request.Sources[42-m].Sizes = []shuffle.Size{1, 1} // far too low
			}
			wg.Go(func() { c.readAll(f, request) })
		}
		wg.Wait()
		peak, _, connections := tap.counts()
		if peak.bytes > limit.bytes || peak.blocks > limit.blocks || peak.requests > limit.requests || peak.bytes < piece || connections > 2 {
			t.Errorf("the server saw %+v on %d connections, under a limit of %+v", peak, connections, limit)
		}
		// A hint that is too high asks for a piece that no read waits for.
		testenv.Until(t, "every request is answered", func() bool { return f.Stats().Addresses[0].RequestsInFlight == 0 })
		if a := f.Stats().Addresses[0]; a.BytesInFlight != 0 || a.BlocksInFlight != 0 || a.PeakBytesInFlight < int64(peak.bytes) {
			t.Errorf("afterwards: %+v", a)
		}
	}
}

func TestAStalledConsumerDelaysNoOtherRead(t *testing.T) {
	c := newCluster(t).add(32, piece/2)
	server := c.serveOn(testenv.Listen(t))
	f, request := c.fetcher(fetcher.Options{MaxBytesPerAddress: piece, ConnectionsPerAddress: 1}), c.request(server.Addr().String())
	request.MaxBytes = 4 * piece
	stalled := c.start(f, request)
	c.readAll(f, request)
	testenv.Until(t, "the window is empty", func() bool { return f.Stats().Addresses[0].BytesInFlight == 0 })
	if extra := server.Stats().Sent.Total().Bytes - 16*piece; extra > 4*piece {
		t.Errorf("the server sent %d bytes to a stalled read with a budget of %d", extra, 4*piece)
	}
	_, err := c.drain(stalled, request)
	must(t, err)
}

func TestCancellingDropsUnsentRequestsAndKeepsTheConnection(t *testing.T) {
	c, gate := newCluster(t).add(40, piece/2), make(chan struct{})
	c.Before = func(context.Context, shuffle.OutputID) error { <-gate; return nil }
	tap, addr := c.serveTapped(nil)
	f, request := c.fetcher(fetcher.Options{MaxBytesPerAddress: 2 * piece, ConnectionsPerAddress: 1}), c.request(addr)

	doomed, budget, finished := request, newBudget(48*piece), make(chan fetcher.Metrics, 1)
	doomed.Budget, doomed.OnFinish = budget, func(m fetcher.Metrics) { finished <- m }
	ctx, cancel := context.WithCancel(c.ctx)
	read, err := f.Fetch(ctx, doomed)
	must(t, err)
	go func() { _, _ = read.Next(c.ctx) }()
	testenv.Until(t, "the read has drawn its budget", func() bool { return budget.add(0) > 16*piece })
	cancel()
	m := <-finished
	close(gate)
	if !errors.Is(m.Err, context.Canceled) || budget.add(0) != 0 {
		t.Errorf("ended with %v, and %d bytes out", m.Err, budget.add(0))
	}

	c.readAll(f, request)
	if _, spans, connections := tap.counts(); spans > 40+4 || connections != 1 {
		t.Errorf("the server saw %d spans on %d connections", spans, connections)
	}
}

func TestAMergeOf2000StreamsFinishesUnderASmallBudget(t *testing.T) {
	c, spillDir := newCluster(t).add(1999, 3000, 1500).add(1, 0, 3*piece), t.TempDir()
	tap, addr := c.serveTapped(nil)
	request := c.request(addr)
	var metrics fetcher.Metrics
	request.MaxBytes, request.OnFinish = 2*piece, func(m fetcher.Metrics) { metrics = m }
	c.checkStreams(c.fetcher(fetcher.Options{SpillDir: spillDir}), request)
	left, err := os.ReadDir(spillDir)
	must(t, err)
	if peak, _, _ := tap.counts(); peak.bytes > 2*piece || metrics.PeakBytesHeld > 2*piece || metrics.SpilledBytes < 8*piece || len(left) > 0 {
		t.Errorf("the server saw %+v; files %v; %+v", peak, left, metrics)
	}
}

func TestReadsThatShareABudgetAllFinish(t *testing.T) {
	c := newCluster(t).add(6, 2*piece, 5000)
	f, request, budget := c.fetcher(fetcher.Options{}), c.request(c.serve()), newBudget(3*piece)
	request.Budget = budget
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { c.readAll(f, request) })
	}
	wg.Wait()
	if budget.add(0) != 0 {
		t.Errorf("%d bytes were not given back", budget.add(0))
	}
}
