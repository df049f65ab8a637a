package sluice_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// patient starts a reader that would wait for an hour, so that only news from the
// tracker can move its reads.
func (c *cluster) patient() worker {
	return c.join(c.t.TempDir(), sluice.Options{RetryWait: time.Hour, Fetcher: fetcher.Options{Timeout: time.Hour}})
}

func TestOneFailedReadReportsEveryMapOfADeadNode(t *testing.T) {
	for name, old := range map[string]bool{"in one report": false, "to an old tracker": true} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, tracker.Options{}, old)
			workers := c.workers(3)
			fill(t, id, 60, "run", workers...)
			must(t, workers[1].Close())
			_, err := readAll(t, workers[0], id, sluice.ReadOptions{ReportLost: true})
			missing, missingErr := workers[2].Tracker().Missing(t.Context(), id)
			lost, ok := errors.AsType[*shuffle.BlockError](err)
			if !ok || missingErr != nil || len(missing) != 20 || !slices.Equal(lost.Maps(), missing) {
				t.Fatalf("after %v, the tracker misses %v: %v", err, missing, missingErr)
			}
			if reports := c.registry.Stats().Calls["remove_outputs"]; !old && reports != 1 {
				t.Errorf("%d reports", reports)
			}
		})
	}
}

func TestReportsHoldUpNoReadWhileTheTrackerIsDown(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers := c.workers(2)
	first, heir := workers[0], workers[1]
	want := fill(t, id, 20, "run", first)
	_, err := heir.Copy(ctx, first.Addr(), shuffle.Scope{})
	must(t, err)

	// The tracker falls silent between the lookup and the fetches, until the test ends.
	// Whichever copy the read prefers is out of reach.
	silent := make(chan struct{})
	var dialled atomic.Bool
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dialAfter(silent)(ctx, network, addr)
		if err == nil && !dialled.Swap(true) {
			return nil, errors.Join(net.ErrClosed, conn.Close())
		}
		return conn, err
	}
	reader, err := sluice.Start(ctx, sluice.Options{
		Tracker: c.proxy.Addr(), Retries: -1, TrackerClient: tracker.ClientOptions{Timeout: time.Hour},
		Fetcher: fetcher.Options{Dial: dial},
	})
	must(t, err)
	defer reader.Close()
	told := 0
	r, err := reader.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{InOrder: true, ReportLost: true, OnLost: func(*shuffle.BlockError) { told++ }})
	must(t, err)
	silence(c.proxy)
	close(silent)
	// A report takes longer than this to give up, so a read that waited for one fails.
	brief, cancel := context.WithTimeout(ctx, 25*time.Second)
	defer cancel()
	if got, err := text(brief, r); err != nil || got != want || told != 20 {
		t.Errorf("read %q, %v; told of %d copies", got, err, told)
	}
}

func TestReadsLeaveASilentNodeOnceItIsDeclaredLost(t *testing.T) {
	const maps, reads = 20, 6
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	silent, proxy := c.behindProxy()
	standby, reader := c.workers(2), c.patient()
	fill(t, id, maps, "first", silent)
	want := runMaps(t, id, maps, 1, "standby", standby...)
	silence(proxy)

	var reading sync.WaitGroup
	for i := range reads {
		options := sluice.ReadOptions{InOrder: true}
		if i == 0 {
			options.Pinned = map[int]int64{3: 0}
		}
		r, err := reader.Read(ctx, id, sluice.Partition(0), options)
		must(t, err)
		reading.Go(func() {
			got, err := text(ctx, r)
			if i == 0 && !errors.Is(err, shuffle.ErrLost) || i > 0 && (err != nil || got != want || r.Attempts()[3] != 1) {
				t.Errorf("read %d gave %q of attempts %v: %v", i, got, r.Attempts(), err)
			}
		})
	}
	testenv.Until(t, "the reads have dialled", func() bool { return proxy.Connections() > 0 })
	_, err := reader.Tracker().RemoveHost(ctx, id.App, silent.Location().Addr)
	must(t, err)
	reading.Wait()
	must(t, reader.Remove(ctx, id))
}

func TestAReadMovesToTheCopiesOfARetiredNode(t *testing.T) {
	const maps = 24
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	workers, reader := c.workers(2), c.patient()
	old, heir := workers[0], workers[1]
	must(t, old.Register(ctx, id, maps, 1))
	var want, got strings.Builder
	for m := range maps {
		block := string(testenv.Bytes(uint64(m), shuffle.PieceSize*3/2))
		must(t, put(t, old, id.Output(m, 0), block))
		want.WriteString(block)
	}
	r, err := reader.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{InOrder: true, MaxBytes: 2 * shuffle.PieceSize})
	must(t, err)
	for block, err := range r.All(ctx) {
		must(t, err)
		if got.Len() == 0 {
			_, err := heir.Copy(ctx, old.Addr(), shuffle.Scope{})
			must(t, err)
			_, err = heir.Tracker().RemoveHost(ctx, "", old.Addr())
			must(t, errors.Join(err, old.Shutdown(ctx)))
		}
		_, err = block.WriteTo(&got)
		must(t, err)
	}
	if got.String() != want.String() {
		t.Error("wrong bytes")
	}
}

// dialAfter returns a dialer that waits for a channel to close.
func dialAfter(open <-chan struct{}) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		select {
		case <-open:
		case <-ctx.Done():
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}
