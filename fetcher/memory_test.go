package fetcher_test

import (
	"bytes"
	"io"
	"runtime"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAMergeOfAMillionSmallBlocksStaysWithinItsLimit(t *testing.T) {
	if testenv.Race {
		t.Skip("too slow under the race detector")
	}
	const limit = 8 << 20
	c := newCluster(t).add(1000, slices.Repeat([]int{20}, 1000)...)
	f, request := c.fetcher(fetcher.Options{SpillDir: t.TempDir()}), c.request(c.serve())
	request.MaxBytes = limit
	merge, err := f.Streams(c.ctx, request) // so that the server's cache is full already
	must(t, err)
	must(t, merge.Close())

	before := liveHeap()
	merge, err = f.Streams(c.ctx, request)
	must(t, err)
	defer merge.Close()
	for _, s := range merge.Streams {
		got := make([]byte, 20)
		if _, err := io.ReadFull(s, got); err != nil || !bytes.Equal(got, c.outputs[s.Map].Blocks[0]) {
			t.Fatalf("map %d: %v", s.Map, err)
		}
	}
	if grown := liveHeap() - before; grown > limit || merge.Metrics().SpilledBytes == 0 {
		t.Errorf("the heap grew by %d bytes; %+v", grown, merge.Metrics())
	}
}

// A retained block must not keep the batch that it came in.
func TestAFewSmallBlocksOfManyCanBeRetained(t *testing.T) {
	c := newCluster(t).add(600, 10_000)
	request, budget := c.request(c.serve()), newBudget(piece)
	request.Budget = budget
	var held []*fetcher.Block
	early := map[shuffle.BlockID][]byte{}
	for block, err := range c.start(c.fetcher(fetcher.Options{}), request).All(c.ctx) {
		must(t, err)
		if block.ID().Map%40 == 0 {
			early[block.ID()], err = block.Bytes(c.ctx)
			must(t, err)
		}
		if block.ID().Map%20 == 0 {
			must(t, block.Retain(c.ctx))
			held = append(held, block)
		}
	}
	for _, block := range held {
		got, err := block.Bytes(c.ctx)
		must(t, err)
		want := c.outputs[block.ID().Map].Blocks[0]
		if before, ok := early[block.ID()]; !bytes.Equal(got, want) || ok && !bytes.Equal(before, want) {
			t.Errorf("retained block %v changed", block.ID())
		}
		block.Release()
	}
	if len(held) != 30 || budget.add(0) != 0 {
		t.Errorf("%d blocks; %d bytes were not given back", len(held), budget.add(0))
	}
}
