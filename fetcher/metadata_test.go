package fetcher_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func (c *cluster) withSchemas() *cluster {
	for m, o := range c.outputs {
		o.Index.Metadata = fmt.Appendf(nil, "schema %d", m/2)
	}
	return c
}

func (c *cluster) checkMetadata(block *fetcher.Block) {
	if got, err := block.Metadata(c.ctx); err != nil || !bytes.Equal(got, c.outputs[block.ID().Map].Index.Metadata) {
		c.t.Errorf("block %v has metadata %q: %v", block.ID(), got, err)
	}
}

// A describeCounter counts the Describes on a connection, and the bytes that answer them.
type describeCounter struct {
	net.Conn
	calls, bytes *atomic.Int64
	old          bool // it asks as if the server did not know of MetadataOnly
	describes    atomic.Bool
}

func (c *describeCounter) Write(p []byte) (int, error) {
	var out []byte
	frames(p, func(h wire.Header, body, whole []byte) {
		var d wire.Describe
		if h.Kind != wire.KindDescribe || d.Decode(body) != nil {
			out = append(out, whole...)
			return
		}
		c.calls.Add(1)
		c.describes.Store(true)
		d.MetadataOnly = d.MetadataOnly && !c.old
		out, _ = wire.AppendFrame(out, h.Kind, h.ID, &d)
	})
	if len(out) == 0 {
		out = p
	}
	_, err := c.Conn.Write(out)
	return len(p), err
}

func (c *describeCounter) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.describes.Load() {
		c.bytes.Add(int64(n))
	}
	return n, err
}

func TestMetadataCostsOneSmallRequestForEachMap(t *testing.T) {
	const maps = 6
	c := newCluster(t).add(maps, slices.Repeat([]int{10}, 500)...).withSchemas()
	c.outputs[3].Index.Metadata = nil
	addr := c.serve()
	for _, kind := range []string{"remote", "old server", "local"} {
		var calls, received atomic.Int64
		options := fetcher.Options{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &describeCounter{Conn: conn, calls: &calls, bytes: &received, old: kind == "old server"}, err
		}}
		wantCalls := int64(maps)
		if kind == "local" {
			options.Local, options.LocalAddr, wantCalls = c.Files, addr, 0
		}
		var wg sync.WaitGroup
		for block, err := range c.start(c.fetcher(options), c.request(addr)).All(c.ctx) {
			must(t, err)
			must(t, block.Retain(c.ctx))
			wg.Go(func() {
				defer block.Release()
				c.checkMetadata(block)
			})
		}
		wg.Wait()
		if small := received.Load() < maps*100; calls.Load() != wantCalls || small == (kind == "old server") {
			t.Errorf("%s: %d requests brought %d bytes", kind, calls.Load(), received.Load())
		}
	}
}

func TestMetadataComesWhileTheWindowAndTheBudgetAreFull(t *testing.T) {
	c := newCluster(t).add(4, piece).withSchemas()
	stuck := make(chan struct{})
	defer close(stuck)
	c.Before = func(_ context.Context, output shuffle.OutputID) error {
		if output.Map > 0 {
			<-stuck
		}
		return nil
	}
	request := c.request(c.serve())
	request.InOrder, request.Budget = true, shuffle.NewBudget(4*piece)
	block, err := c.start(c.fetcher(fetcher.Options{MaxRequestsPerAddress: 1}), request).Next(c.ctx)
	must(t, err)
	c.checkMetadata(block)
}

func TestMetadataComesOnlyFromACopyOfTheSameOutput(t *testing.T) {
	c := newCluster(t).add(1, 10).withSchemas()
	rewritten := newCluster(t).add(1, 10)
	rewritten.outputs[0].Index.Content++
	first, err := engine.Start(testenv.Listen(t), engine.Options{Resolver: c.Files})
	must(t, err)
	addrs := []string{first.Addr().String(), rewritten.serve(), c.serve()}
	f := c.fetcher(fetcher.Options{RetryWait: time.Hour})
	lost := 0
	withCopy, without, moved := c.request(addrs...), c.request(addrs[:2]...), c.request(addrs[0])
	without.OnLost = func(*shuffle.BlockError) { lost++ }
	moved.Locator = c.movedTo(addrs[2])
	<-moved.Locator.(*movedOnce).news
	firstBlock := func(f *fetcher.Fetcher, request fetcher.Request) *fetcher.Block {
		block, err := c.start(f, request).Next(c.ctx)
		must(t, err)
		return block
	}
	served, orphan := []*fetcher.Block{firstBlock(f, withCopy), firstBlock(f, moved)}, firstBlock(c.fetcher(fetcher.Options{}), without)
	must(t, first.Close())

	for _, block := range served {
		c.checkMetadata(block)
	}
	_, err = orphan.Metadata(c.ctx)
	if _, ok := errors.AsType[*shuffle.BlockError](err); !ok || shuffle.KindOf(err) != shuffle.ErrLost || lost != 2 {
		t.Errorf("got %v, with %d copies lost", err, lost)
	}
	must(t, orphan.Retain(c.ctx))
	orphan.Release()
	if _, err := orphan.Metadata(c.ctx); !errors.Is(err, shuffle.ErrClosed) {
		t.Errorf("after Release: %v", err)
	}
}

func TestMetadataIsNotAwaitedFromACopyThatTheTrackerHasDropped(t *testing.T) {
	t.Parallel()
	for _, silent := range []bool{false, true} {
		c := newCluster(t).add(1, 10)
		server := c.serveOn(testenv.Listen(t))
		var dials atomic.Int64
		f := c.fetcher(fetcher.Options{RetryWait: time.Hour, Timeout: time.Hour, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if dials.Add(1) > 1 && silent {
				<-ctx.Done()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}})
		request := c.request(server.Addr().String())
		request.Locator = new(movedOnce) // which lists nothing
		block, err := c.start(f, request).Next(c.ctx)
		must(t, errors.Join(err, server.Close()))
		if _, err := block.Metadata(c.ctx); shuffle.KindOf(err) != shuffle.ErrLost {
			t.Errorf("silent %v: got %v", silent, err)
		}
	}
}

func TestPrefetchedMetadataNeedsNoFurtherRequest(t *testing.T) {
	const maps = 30
	c := newCluster(t).add(maps, 10, 300<<10).withSchemas()
	var calls, received atomic.Int64
	f := c.fetcher(fetcher.Options{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &describeCounter{Conn: conn, calls: &calls, bytes: &received}, err
	}})
	request := c.request(c.serve())
	request.PrefetchMetadata = true
	read := c.start(f, request)
	testenv.Until(t, "all metadata has been asked for", func() bool { return calls.Load() >= maps })
	for block, err := range read.All(c.ctx) {
		must(t, err)
		c.checkMetadata(block)
	}
	if calls.Load() != maps {
		t.Errorf("%d requests", calls.Load())
	}
}

func TestMetadataOnDiskDoesNotCostEachReadTheIndex(t *testing.T) {
	const maps, reads = 3, 20
	c := newCluster(t).add(maps, 10).withSchemas()
	var opens atomic.Int64
	c.Before = func(context.Context, shuffle.OutputID) error {
		opens.Add(1)
		return nil
	}
	addr := c.serve()
	for kind, options := range map[string]fetcher.Options{"remote": {}, "local": {Local: c.Files, LocalAddr: addr}} {
		f := c.fetcher(options)
		opens.Store(0)
		for range reads {
			for block, err := range c.start(f, c.request(addr)).All(c.ctx) {
				must(t, err)
				c.checkMetadata(block)
			}
		}
		if opens.Load() > 2*maps { // once for the blocks, and once for the metadata
			t.Errorf("%s: %d indexes were read", kind, opens.Load())
		}
	}
}
