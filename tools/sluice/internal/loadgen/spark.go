package loadgen

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine"
	sparkengine "github.com/sluice-shuffle/sluice/engine/spark"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

const (
	// sparkInFlight is the default of spark.reducer.maxSizeInFlight.
	sparkInFlight = 48 << 20
	// maxSparkBlock bounds a block, which the writer holds in memory whole.
	maxSparkBlock = 1 << 30
	// sparkTimeout is the default of spark.network.timeout.
	sparkTimeout = 2 * time.Minute
)

// A sparkTarget plays Spark's executors: one for each server.
type sparkTarget struct {
	Config
	closers
	own       []*engine.Engine
	executors []*executor
}

type executor struct {
	name   string
	layout sparkclient.Layout
	maps   []int64
	conns  []*sparkclient.Conn
	window *window
}

func (t *sparkTarget) engines() []*engine.Engine { return t.own }

func (t *sparkTarget) prepare(ctx context.Context, c *content) error {
	if largest := slices.Max(c.sizes); largest > maxSparkBlock {
		return shuffle.ErrLimit.Errorf("a block of %d bytes; on Spark's protocol the limit is %d", largest, maxSparkBlock)
	}
	servers := cmp.Or(len(t.Addrs), t.Nodes)
	start := len(t.Addrs) == 0
	dirs := make([]string, servers)
	for i := range dirs {
		var err error
		if dirs[i], err = t.scratch(t.Store.Dirs, i); err != nil {
			return err
		}
		// The server may run as another user.
		if err := os.Chmod(dirs[i], 0o755); err != nil {
			return err
		}
		if start {
			if err := t.startServer(ctx, dirs[i]); err != nil {
				return err
			}
		}
	}
	if err := t.connect(ctx); err != nil {
		return err
	}
	for i, e := range t.executors {
		e.layout.Dirs = dirs[i : i+1]
		err := t.timely(ctx, func(ctx context.Context) error { return e.conns[0].Register(ctx, t.Shuffle.App, e.name, e.layout) })
		if err != nil {
			return fmt.Errorf("registering %s with %s: %w", dirs[i], t.Addrs[i], err)
		}
	}
	return nil
}

func (t *sparkTarget) startServer(ctx context.Context, root string) error {
	store, err := sparkstore.Open(ctx, sparkstore.Options{Roots: []string{root}})
	if err != nil {
		return err
	}
	t.add(store.Close)
	protocol, err := sparkengine.New(sparkengine.Options{Store: store, Secret: t.SparkSecret})
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	e, err := engine.Start(ln, engine.Options{NoNative: true, Protocols: []engine.Protocol{protocol}})
	if err != nil {
		_ = ln.Close()
		return err
	}
	t.add(e.Close)
	t.own, t.Addrs = append(t.own, e), append(t.Addrs, e.Addr().String())
	return nil
}

func (t *sparkTarget) connect(ctx context.Context) error {
	limits := t.Fetcher
	options := sparkclient.Options{TLS: limits.TLS, Secret: t.SparkSecret, App: t.Shuffle.App, Crypto: t.SparkCrypto}
	for i, addr := range t.Addrs {
		e := &executor{name: "bench-" + strconv.Itoa(i), window: newWindow(
			cmp.Or(limits.MaxBytesPerAddress, sparkInFlight),
			int64(cmp.Or(limits.MaxBlocksPerAddress, math.MaxInt32)),
			int64(cmp.Or(limits.MaxRequestsPerAddress, math.MaxInt32)))}
		for range cmp.Or(limits.ConnectionsPerAddress, 4) {
			var conn *sparkclient.Conn
			err := t.timely(ctx, func(ctx context.Context) (err error) {
				conn, err = sparkclient.Dial(ctx, addr, options)
				return err
			})
			if err != nil {
				return err
			}
			t.add(conn.Close)
			e.conns = append(e.conns, conn)
		}
		t.executors = append(t.executors, e)
	}
	for m := range t.Workload.Maps {
		e := t.executors[t.site(m, len(t.executors))]
		e.maps = append(e.maps, int64(m))
	}
	return nil
}

// timely makes a call that fails if the server leaves it unanswered.
func (t *sparkTarget) timely(ctx context.Context, call func(context.Context) error) error {
	timeout := cmp.Or(t.Fetcher.Timeout, sparkTimeout)
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(bounded)
	if err != nil && ctx.Err() == nil && bounded.Err() != nil {
		return shuffle.ErrUnavailable.Errorf("the server did not answer within %v", timeout)
	}
	return err
}

func (t *sparkTarget) writeMap(ctx context.Context, c *content, m int, counted *writeTally) error {
	var block []byte
	start := time.Now()
	layout := t.executors[t.site(m, len(t.executors))].layout
	err := layout.WriteMap(t.Shuffle.Shuffle, int64(m), c.Partitions, func(p int) []byte {
		for block = block[:0]; int64(len(block)) < c.sizes[p] && ctx.Err() == nil; {
			block = append(block, c.at(m, p, int64(len(block)), c.sizes[p]-int64(len(block)))...)
		}
		return block
	})
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	counted.latency.add(time.Since(start))
	return nil
}

// await has no tracker to ask, so a reader must be given the writer's flags.
func (t *sparkTarget) await(ctx context.Context) (Workload, error) {
	if t.Write {
		return t.Workload, nil
	}
	return t.Workload, t.connect(ctx)
}

func (t *sparkTarget) newRequest(c *content, counted *readTally) task {
	check := c.newChecker()
	ones, partitions := slices.Repeat([]int32{1}, c.Maps), make([]int32, c.Maps)
	ask := &spark.FetchBlocks{App: t.Shuffle.App, Shuffle: int32(t.Shuffle.Shuffle)}
	visit := func(part sparkclient.Part) error { return check.next(int(ask.Maps[part.Chunk]), part.Data) }
	return func(ctx context.Context, p int) error {
		check.begin(p)
		for i := range partitions {
			partitions[i] = int32(p)
		}
		start, size := time.Now(), c.sizes[p]
		for i := range t.executors {
			e := t.executors[(p+i)%len(t.executors)]
			for maps := range slices.Chunk(e.maps, e.window.batch(size)) {
				ask.Executor, ask.Maps, ask.Counts, ask.Partitions = e.name, maps, ones[:len(maps)], partitions[:len(maps)]
				err := e.window.do(ctx, int64(len(maps)), size, func(turn int) error {
					return t.timely(ctx, func(ctx context.Context) error { return e.conns[turn%len(e.conns)].Fetch(ctx, ask, visit) })
				})
				if err != nil {
					return cmp.Or(ctx.Err(), fmt.Errorf("partition %d from %s: %w", p, t.Addrs[(p+i)%len(t.Addrs)], err))
				}
			}
		}
		counted.add(int64(c.Maps), int64(c.Maps)*size, time.Since(start), 0)
		return check.end()
	}
}

func (t *sparkTarget) peakInFlight() (peak int64) {
	for _, e := range t.executors {
		peak = max(peak, e.window.peak)
	}
	return peak
}
