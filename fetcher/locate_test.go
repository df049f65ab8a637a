package fetcher_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const silentAddr = "silent:1"

// fetcherWithSilentNode returns a fetcher whose connections to silentAddr never open.
func (c *cluster) fetcherWithSilentNode() *fetcher.Fetcher {
	return c.fetcher(fetcher.Options{Timeout: time.Hour, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr == silentAddr {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}})
}

// A movedOnce is a Locator with one piece of news, which it tells to one call of Wait.
type movedOnce struct {
	sources []shuffle.Source
	news    chan struct{}
}

func (c *cluster) movedTo(addr string) *movedOnce {
	l := &movedOnce{c.request(addr).Sources, make(chan struct{}, 1)}
	l.news <- struct{}{}
	return l
}

func (l *movedOnce) Locate(_ context.Context, maps []int) ([]shuffle.Source, error) {
	return slices.DeleteFunc(slices.Clone(l.sources), func(s shuffle.Source) bool { return !slices.Contains(maps, s.Map) }), nil
}

func (l *movedOnce) Wait(ctx context.Context) error {
	select {
	case <-l.news:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestEveryStreamOfAMergeHearsTheNews(t *testing.T) {
	c := newCluster(t).add(8, 1000)
	for _, atOnce := range []int{1, 4} {
		request := c.request(silentAddr)
		request.Locator = c.movedTo(c.serve())
		merge, err := c.fetcherWithSilentNode().Streams(c.soon(), request)
		must(t, err)
		for streams := range slices.Chunk(merge.Streams, atOnce) {
			var wg sync.WaitGroup
			for _, s := range streams {
				wg.Go(func() {
					if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, c.outputs[s.Map].Blocks[0]) {
						t.Errorf("map %d gave %d bytes, and %v", s.Map, len(got), err)
					}
				})
			}
			wg.Wait()
		}
	}
}

func TestAFetchIntoAFileFollowsItsOutputs(t *testing.T) {
	c := newCluster(t).add(8, 1000, 2*piece)
	request := c.request(silentAddr)
	request.Locator = c.movedTo(c.serve())
	c.checkFile(c.fetcherWithSilentNode(), request)
}

func TestAReadThatWaitsToGatherHearsTheNews(t *testing.T) {
	c := newCluster(t).add(8, 2*piece)
	addr := c.serve()
	request := c.request(silentAddr)
	request.Sources[0], request.InOrder = c.request(addr).Sources[0], true
	locator := c.movedTo(addr)
	<-locator.news // It must not come while Next waits.
	request.Locator, request.MaxBytes = locator, 8*piece
	block, err := c.start(c.fetcherWithSilentNode(), request).Next(c.ctx)
	must(t, err)
	locator.news <- struct{}{}
	if got, err := block.Bytes(c.soon()); err != nil || !bytes.Equal(got, c.outputs[0].Blocks[0]) {
		t.Errorf("got %d bytes, and %v", len(got), err)
	}
}
