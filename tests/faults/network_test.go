package faults

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// Each read has new clients, so the faults strike both handshakes, the lookup and
// the fetch.
func TestAFaultAtAnyByteIsMendedByARetry(t *testing.T) {
	step := 1
	if testing.Short() {
		step = 11
	}
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Key = newKey(t, "secret")
		c := newCluster(t, server, sluice.Options{Key: server.Key})
		c.fill(c.server, 2, 3, 0, 5)
		for _, direction := range []faultproxy.Direction{faultproxy.Up, faultproxy.Down} {
			for _, action := range []faultproxy.Action{faultproxy.Flip, faultproxy.Cut} {
				at := 0
				for ; c.proxy.Armed() == 0; at += step {
					c.proxy.Arm(faultproxy.Fault{Action: action, Direction: direction, After: at})
					if err := c.readAfresh(server.Key, sluice.Range{End: 3}); err != nil {
						t.Fatalf("%s %s at byte %d: %v", action, direction, at, err)
					}
				}
				if c.proxy.Disarm(); at < 200 {
					t.Errorf("only %d bytes went %s", at, direction)
				}
			}
		}
	})
}

func (c *cluster) readAfresh(key shuffle.Key, partitions shuffle.Range) error {
	client, err := tracker.NewClient(c.proxy.Addr(), tracker.ClientOptions{Key: key, RetryWait: 1})
	c.must(err)
	defer client.Close()
	found, err := client.Lookup(c.ctx, tracker.Query{Shuffle: job, Partitions: partitions})
	if err != nil {
		return err
	}
	f, err := fetcher.New(fetcher.Options{Key: key, RetryWait: 1})
	c.must(err)
	defer f.Close()
	read, err := f.Fetch(c.ctx, fetcher.Request{Shuffle: job, Partitions: partitions, Sources: found.Sources})
	c.must(err)
	return c.drain(read, partitions)
}

// The even maps are held back until the cut, so the retry is answered in another
// order than the request.
func TestAHalfAnsweredRequestGivesEachBlockOnce(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		disks := withTwoDisks(t, &server)
		c := newCluster(t, server, sluice.Options{})
		c.fill(c.server, 8, small, medium, large)
		c.proxy.Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: faultproxy.Down, After: 3 * piece})
		read, err := c.reader.Read(c.ctx, job, sluice.Range{End: 3}, sluice.ReadOptions{})
		c.must(err)
		testenv.Until(t, "the cut", func() bool { return c.proxy.Armed() == 0 })
		disks.mend()
		c.must(c.drain(read, sluice.Range{End: 3}))
		if m := read.Metrics(); m.Retries == 0 || m.TotalBlocks != 24 {
			t.Errorf("%d blocks after %d retries", m.TotalBlocks, m.Retries)
		}
	})
}

// A brittle connection breaks in the write of its first fetch, so that its writer
// and its reader both fail.
type brittle struct {
	net.Conn
	writes int
}

func (b *brittle) Write(p []byte) (int, error) {
	n, err := b.Conn.Write(p)
	if b.writes++; b.writes > 1 {
		return n / 2, errors.Join(syscall.ECONNRESET, b.Close())
	}
	return n, err
}

func TestAResetAndAFailedWriteEndARequestOnce(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		var toBreak, finished atomic.Int64
		c := newCluster(t, server, sluice.Options{Fetcher: fetcher.Options{
			OnFinish: func(fetcher.Metrics) { finished.Add(1) },
			Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				if err == nil && toBreak.Add(-1) >= 0 {
					conn = &brittle{Conn: conn}
				}
				return conn, err
			},
		}})
		c.fill(c.server, 5, small, large)

		toBreak.Store(1000)
		c.wantKind(c.read(c.reader, sluice.Range{End: 2}, sluice.ReadOptions{}), shuffle.ErrLost)
		waitForEmptyWindows(t, c.reader)
		toBreak.Store(2)
		c.must(c.read(c.reader, sluice.Range{End: 2}, sluice.ReadOptions{}))
		waitForEmptyWindows(t, c.reader)
		if finished.Load() != 2 {
			t.Errorf("two reads finished %d times", finished.Load())
		}
	})
}

func TestAServerThatStopsInABodyIsAnError(t *testing.T) {
	t.Parallel()
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c := newCluster(t, server, sluice.Options{Fetcher: fetcher.Options{Retries: -1, ConnectionsPerAddress: 1, Timeout: 200 * time.Millisecond}})
		c.fill(c.server, 1, 5*medium)
		for _, action := range []faultproxy.Action{faultproxy.Cut, faultproxy.Reset, faultproxy.Stall} {
			for _, read := range []func(*sluice.Node, shuffle.Range, sluice.ReadOptions) error{c.read, c.readStreams, c.readIntoFile} {
				f := faultproxy.Fault{Action: action, Direction: faultproxy.Down, After: 3 * medium}
				c.proxy.Arm(f, f) // a connection that had worked is dialled again
				err := read(c.reader, sluice.Partition(0), sluice.ReadOptions{})
				c.wantBlockError(err, shuffle.ErrLost, job.Output(0, 0).Block(0), c.server)
				c.proxy.Disarm()
			}
		}
	})
}

func TestAClientThatStopsInABodyIsDropped(t *testing.T) {
	t.Parallel()
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Engine.IdleTimeout = time.Second
		m, node := newModel(t), start(t, server)
		m.fill(node, 1, piece)
		request := fetchOf(make([]int, 100)...)
		closes, silent, deaf := greet(t, node.Addr()), greet(t, node.Addr()), greet(t, node.Addr())
		closes.send(request[:100])
		m.must(closes.CloseWrite())
		silent.send(request[:100])
		deaf.send(request)
		closes.wantClosed()
		silent.wantClosed()
		testenv.Until(t, "the server holds nothing", func() bool {
			stats := node.Engine().Stats()
			return stats.Connections == 0 && stats.QueuedBytes == 0
		})
	})
}

func TestAFlipInTransitIsFetchedAgainOrBlamedOnTheNetwork(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c := newCluster(t, server, sluice.Options{})
		c.fill(c.server, 1, medium)
		flip := faultproxy.Fault{Action: faultproxy.Flip, Direction: faultproxy.Down, After: medium / 2}
		again := flip
		again.After = medium
		options := sluice.ReadOptions{ReportLost: true}
		for _, read := range []func(*sluice.Node, shuffle.Range, sluice.ReadOptions) error{c.read, c.readStreams, c.readIntoFile} {
			c.proxy.Arm(flip)
			c.must(read(c.reader, sluice.Partition(0), options))
			c.proxy.Arm(flip, again)
			c.wantBlockError(read(c.reader, sluice.Partition(0), options), shuffle.ErrGarbled, job.Output(0, 0).Block(0), c.server)
		}
		c.must(c.read(c.reader, sluice.Partition(0), options)) // so it was not reported lost
		if retries := c.reader.Fetcher().Stats().Retries; retries != 6 {
			t.Errorf("%d retries in 6 reads", retries)
		}
	})
}

func TestARepeatedRegistrationCountsOnce(t *testing.T) {
	t.Parallel()
	const maps = 4
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c := newCluster(t, server, sluice.Options{})
		writer := start(t, sluice.Options{Tracker: c.proxy.Addr(), TrackerClient: tracker.ClientOptions{Timeout: 100 * time.Millisecond, Retries: 100}})
		_, err := writer.Tracker().Shuffles(c.ctx, "")
		c.must(err)
		loseTheAnswer := faultproxy.Fault{Action: faultproxy.Stall, Direction: faultproxy.Down, After: 1}
		c.proxy.Arm(loseTheAnswer)
		c.must(writer.Register(c.ctx, job, maps, 1))
		var writers []*sluice.Writer
		for i := range maps {
			writers = append(writers, c.write(writer, job.Output(i, 0), small))
		}

		var reducers sync.WaitGroup
		defer reducers.Wait()
		reducers.Go(func() {
			for left := maps; left > 0; {
				err := c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{})
				missing, ok := errors.AsType[*shuffle.MissingError](err)
				if err == nil {
					return
				} else if !ok || len(missing.Maps) > left || missing.Maps[0] != maps-len(missing.Maps) {
					t.Errorf("with the last %d maps to come: %v", left, err)
					return
				}
				left = len(missing.Maps)
			}
		})
		for _, w := range writers {
			c.proxy.Arm(loseTheAnswer)
			_, err := w.Commit(c.ctx)
			c.must(err)
		}
		info, err := c.reader.Tracker().Describe(c.ctx, job)
		if adds := c.server.Registry().Stats().Calls["add"]; err != nil || info.Outputs != maps || adds < 2*maps {
			t.Errorf("after %d calls the shuffle is %+v, %v", adds, info, err)
		}
	})
}
