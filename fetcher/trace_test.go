package fetcher_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

type traceKey struct{}

// A trace is what OnFetch has been told.
type trace struct {
	mu     sync.Mutex
	open   int
	blocks map[fetcher.FetchInfo]int // of the requests that were served, by where they went
	errs   []error
}

func (tr *trace) onFetch(ctx context.Context, info fetcher.FetchInfo) func(error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.open++
	return func(err error) {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		tr.open--
		if err != nil {
			tr.errs = append(tr.errs, err)
		} else if ctx.Value(traceKey{}) != nil && info.Bytes >= int64(info.Blocks)*1000 {
			tr.blocks[fetcher.FetchInfo{Addr: info.Addr, Local: info.Local, Shuffle: info.Shuffle}] += info.Blocks
		}
	}
}

func TestOnFetchSurroundsEachRequest(t *testing.T) {
	c := newCluster(t).add(6, 1000, 200<<10)
	c.ctx = context.WithValue(c.ctx, traceKey{}, true)
	dead := testenv.Listen(t)
	must(t, dead.Close())
	remote, tr := c.serve(), &trace{blocks: map[fetcher.FetchInfo]int{}}
	f := c.fetcher(fetcher.Options{OnFetch: tr.onFetch, Local: c.Files, LocalAddr: "here:1"})
	request := c.request(dead.Addr().String(), remote)
	copy(request.Sources, c.request("here:1").Sources[:2])
	c.readAll(f, request)
	must(t, f.Close())

	local, fetched := tr.blocks[fetcher.FetchInfo{Addr: "here:1", Local: true, Shuffle: id}], tr.blocks[fetcher.FetchInfo{Addr: remote, Shuffle: id}]
	if tr.open != 0 || local != 4 || fetched != 8 || !errors.Is(errors.Join(tr.errs...), shuffle.ErrUnavailable) {
		t.Errorf("%d are open; served %v; failed %v", tr.open, tr.blocks, tr.errs)
	}
}

func TestOnFetchEndsTheRequestsOfAClosedRead(t *testing.T) {
	c := newCluster(t).add(5, 200<<10)
	stuck := make(chan struct{})
	defer close(stuck)
	c.Before = func(context.Context, shuffle.OutputID) error {
		<-stuck
		return nil
	}
	tr := new(trace)
	f := c.fetcher(fetcher.Options{OnFetch: tr.onFetch, MaxRequestsPerAddress: 2})
	must(t, c.start(f, c.request(c.serve())).Close())
	must(t, f.Close())
	if tr.open != 0 || len(tr.errs) != 5 || !errors.Is(tr.errs[0], context.Canceled) {
		t.Errorf("%d are open; failed %v", tr.open, tr.errs)
	}
}
