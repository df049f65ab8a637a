package fetcher_test

import (
	"bytes"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
)

func TestRetainingSmallBlocksDoesNotWaitForAnotherNode(t *testing.T) {
	const blocks = 50
	c := newCluster(t).add(blocks, 4096)
	request := c.request(c.serve())
	silent := c.request(silentAddr).Sources[0]
	for silent.Map = blocks; silent.Map < 4000; silent.Map++ { // These fill the read's memory.
		request.Sources = append(request.Sources, silent)
	}
	request.MaxBytes, request.InOrder = 8*piece, true
	read, ctx := c.start(c.fetcherWithSilentNode(), request), c.soon()
	for range blocks {
		block, err := read.Next(ctx)
		must(t, err)
		must(t, block.Retain(ctx))
		defer block.Release()
	}
}

func TestASliceFromBeforeRetainStaysValid(t *testing.T) {
	c := newCluster(t).add(600, 10_000)
	request := c.request(c.serve())
	request.MaxBytes = piece
	early := map[int][]byte{}
	for block, err := range c.start(c.fetcher(fetcher.Options{}), request).All(c.ctx) {
		must(t, err)
		if m := block.ID().Map; m%40 == 0 {
			early[m], err = block.Next(c.ctx)
			must(t, err)
			must(t, block.Retain(c.ctx))
			defer block.Release()
		}
	}
	for m, got := range early {
		if !bytes.Equal(got, c.outputs[m].Blocks[0]) {
			t.Errorf("the bytes of map %d changed", m)
		}
	}
}

func TestGoroutinesCanShareARetainedBlock(t *testing.T) {
	c := newCluster(t).add(1, 10)
	block, err := c.start(c.fetcher(fetcher.Options{}), c.request(c.serve())).Next(c.ctx)
	must(t, err)
	must(t, block.Retain(c.ctx))
	defer block.Release()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if got, err := block.Bytes(c.ctx); err != nil || !bytes.Equal(got, c.outputs[0].Blocks[0]) {
				t.Errorf("got %q, and %v", got, err)
			}
		})
	}
	wg.Wait()
}
