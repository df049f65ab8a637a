package fetcher_test

import (
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func TestAReadGoesOnAtOnceWhenTheNodeOfItsCopyDies(t *testing.T) {
	c := newCluster(t).add(40, 100<<10, 300<<10)
	servers := map[string]*engine.Engine{}
	var addrs []string
	for range 3 {
		server := c.serveOn(testenv.Listen(t))
		addrs = append(addrs, server.Addr().String())
		servers[server.Addr().String()] = server
	}
	request := c.request(addrs...)
	request.Spread, request.MaxBytes = true, 2*piece
	read := c.start(c.fetcher(fetcher.Options{RetryWait: time.Hour}), request)
	blocks := 0
	for block, err := range read.All(c.ctx) {
		must(t, err)
		blocks++
		if blocks == 5 || blocks == 40 {
			must(t, servers[block.Location().Addr].Close())
		}
	}
	if m := read.Metrics(); blocks != 80 || len(m.Addresses) != 3 {
		t.Errorf("%d blocks came from %+v", blocks, m.Addresses)
	}
}

func TestAReadLeavesASilentNodeForAnotherCopy(t *testing.T) {
	t.Parallel()
	c := newCluster(t).add(20, 1000, 2*piece)
	c.readAll(c.fetcherWithSilentNode(), c.request(silentAddr, c.serve()))
}
