package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// twoDisks serves a node's store as if its even maps lay on a disk that hangs
// until it is mended.
type twoDisks struct {
	*blockstore.Store
	mend    func()
	mended  chan struct{}
	waiting atomic.Int64
}

func withTwoDisks(t *testing.T, server *sluice.Options) *twoDisks {
	server.Dirs = []string{t.TempDir()}
	store, err := blockstore.Open(t.Context(), blockstore.Options{Dirs: server.Dirs})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	d := &twoDisks{Store: store, mended: make(chan struct{})}
	d.mend = sync.OnceFunc(func() { close(d.mended) })
	context.AfterFunc(t.Context(), d.mend)
	server.Engine.Resolver = d
	return d
}

func (d *twoDisks) Disk(id shuffle.OutputID) string { return strconv.Itoa(id.Map % 2) }

func (d *twoDisks) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	if id.Map%2 == 0 {
		d.waiting.Add(1)
		<-d.mended
	}
	return d.Store.Open(ctx, id)
}

func oneMap(i int) sluice.ReadOptions {
	return sluice.ReadOptions{Maps: &sluice.Range{Start: i, End: i + 1}}
}

// The hung disk's blocks would fill the reader's window many times over.
func TestAHungDiskHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		disks := withTwoDisks(t, &server)
		server.Engine.DiskWorkers = 2
		c := newCluster(t, server, sluice.Options{Fetcher: fetcher.Options{MaxBytesPerAddress: 2 * piece}})
		c.fill(c.server, 2, 8*piece)
		stuck, err := c.reader.Read(c.ctx, job, sluice.Partition(0), oneMap(0))
		c.must(err)
		testenv.Until(t, "the disk has work", func() bool { return disks.waiting.Load() > 0 })

		other := shuffle.ID{App: "other"}
		c.must(c.reader.Register(c.ctx, other, 1, 1))
		c.commit(c.server, other.Output(0, 0), small)
		c.must(c.read(c.reader, sluice.Partition(0), oneMap(1)))
		disks.mend()
		c.must(c.drain(stuck, sluice.Partition(0)))
	})
}

func TestADiskThatStaysHungIsBusyAndNoLoss(t *testing.T) {
	t.Parallel()
	var server sluice.Options
	withTwoDisks(t, &server)
	server.Engine.DiskWorkers = 1
	c := newCluster(t, server, sluice.Options{Fetcher: fetcher.Options{Timeout: 3500 * time.Millisecond}})
	c.fill(c.server, 1, small)
	err := c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{OnLost: func(lost *shuffle.BlockError) { t.Error(lost) }})
	c.wantBlockError(err, shuffle.ErrBusy, job.Output(0, 0).Block(0), c.server)
}

func TestNoOldByteReachesANewConnection(t *testing.T) {
	const clients = 20
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		disks := withTwoDisks(t, &server)
		server.Engine.Loops, server.Engine.DiskWorkers = 1, clients
		m, node := newModel(t), start(t, server)
		m.fill(node, 2*clients, medium)
		for i := range clients {
			old := greet(t, node.Addr())
			old.send(fetchOf(2 * i))
			testenv.Until(t, "the disk has the work", func() bool { return disks.waiting.Load() > int64(i) })
			m.must(old.Close())
		}
		testenv.Until(t, "their descriptors are free", func() bool { return node.Engine().Stats().Connections == 0 })
		var heirs []peer
		for range clients {
			heirs = append(heirs, greet(t, node.Addr()))
		}
		disks.mend()
		testenv.Until(t, "the old work is done", func() bool { return node.Engine().Stats().Disks[0].Finished == clients })

		for i, heir := range heirs {
			heir.send(fetchOf(2*i + 1))
			header, _, err := heir.receive()
			got := make([]byte, medium)
			_, readErr := io.ReadFull(heir, got)
			if m.must(errors.Join(err, readErr)); header.Kind != wire.KindData || !bytes.Equal(got, m.owed(job.Output(2*i+1, 0), sluice.Partition(0))) {
				t.Fatalf("connection %d got another's answer", i)
			}
			m.must(heir.CloseWrite())
			heir.wantClosed()
		}
	})
}

func TestADataFileShorterThanItsIndexIsCorrupt(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		for _, length := range []int{small, medium, large} {
			for _, cached := range []bool{false, true} {
				c, id := newCluster(t, server, sluice.Options{}), job.Output(0, 0)
				c.fill(c.server, 1, length)
				path := c.dataFile(c.server, id)
				if cached {
					c.must(c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{}))
				}
				c.must(os.Truncate(path, int64(length-1)))
				for _, node := range []*sluice.Node{c.reader, c.server} {
					c.everyWay(node, sluice.Partition(0), sluice.ReadOptions{}, func(err error) {
						c.wantBlockError(err, shuffle.ErrCorrupt, id.Block(0), c.server)
					})
				}
			}
		}
	})
}

func flipByte(t *testing.T, path string, offset int) {
	t.Helper()
	b, err := os.ReadFile(path)
	testenv.Must(t, err)
	b[offset] ^= 1
	testenv.Must(t, os.WriteFile(path, b, 0o600))
}

func TestAFlipOnDiskIsBlamedOnTheDisk(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		for p, offset := range []int{0, small, 2*small + medium - 1, 2*small + medium + large - 1} {
			c, id := newCluster(t, server, sluice.Options{}), job.Output(0, 0)
			c.fill(c.server, 1, small, small, medium, large)
			flipByte(t, c.dataFile(c.server, id), offset)
			for _, node := range []*sluice.Node{c.reader, c.server} {
				c.everyWay(node, sluice.Range{End: 4}, sluice.ReadOptions{}, func(err error) {
					c.wantBlockError(err, shuffle.ErrCorrupt, id.Block(p), c.server)
				})
			}
			if retries := c.reader.Fetcher().Stats().Retries; retries != 4 {
				t.Errorf("%d retries in 4 reads", retries)
			}
			c.must(c.read(c.reader, sluice.Partition((p+1)%4), sluice.ReadOptions{}))
		}
	})
}

// failingDisk is a resolver of a user's, whose error wraps io.EOF.
type failingDisk struct{}

func (failingDisk) Open(context.Context, shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	return nil, nil, shuffle.ErrIO.Errorf("reading the index: %w", io.EOF)
}

func TestAResolversEOFIsNeverTheEndOfARead(t *testing.T) {
	m, node := newModel(t), start(t, sluice.Options{Fetcher: fetcher.Options{Local: failingDisk{}}})
	m.fill(node, 1, small)
	var reported error
	m.everyWay(node, sluice.Partition(0), sluice.ReadOptions{OnFinish: func(m fetcher.Metrics) { reported = m.Err }}, func(err error) {
		if m.wantKind(err, shuffle.ErrIO); errors.Is(err, io.EOF) || reported == nil {
			t.Errorf("%v passes for a clean end; the metrics have %v", err, reported)
		}
	})
}

func TestHostileNamesReachNothingOutsideTheStore(t *testing.T) {
	root := t.TempDir()
	m, outside := newModel(t), start(t, sluice.Options{Dirs: []string{root}})
	m.fill(outside, 1, small)
	node := start(t, sluice.Options{Dirs: []string{filepath.Join(root, "store")}})
	caller := mux.NewCaller(node.Addr(), mux.Config{})
	defer caller.Close()

	for _, app := range []string{"..", "../job", `..\job`, "x/../../job", "/job", "job\x00", ".", "job\n"} {
		id := shuffle.ID{App: app, Shuffle: job.Shuffle}
		for kind, request := range map[wire.Kind]wire.Message{
			wire.KindFetch:            &wire.Fetch{Shuffle: id, Spans: []wire.Span{{Count: 1, Cap: piece}}},
			wire.KindDescribe:         &wire.Describe{Output: id.Output(0, 0)},
			wire.KindList:             &wire.List{Scope: shuffle.AppScope(app), Limit: 10},
			wire.KindRemove:           &wire.Remove{Scope: shuffle.AppScope(app)},
			wire.KindTrackerRemoveApp: &wire.TrackerApp{App: app},
		} {
			m.wantKind(caller.Call(m.ctx, kind, request, nil), shuffle.ErrInvalid)
		}
		m.wantKind(node.Register(m.ctx, id, 1, 1), shuffle.ErrInvalid)
		m.wantKind(node.Remove(m.ctx, id), shuffle.ErrInvalid)
		_, err := node.Store().Create(m.ctx, id.Output(0, 0), blockstore.WriterOptions{Partitions: 1})
		m.wantKind(err, shuffle.ErrInvalid)
	}
	m.must(m.read(outside, sluice.Partition(0), sluice.ReadOptions{}))
}

func TestASweepSparesWritersAndIdleApps(t *testing.T) {
	dirs := []string{t.TempDir()}
	c, sweeper := newCluster(t, sluice.Options{Dirs: dirs}, sluice.Options{}), start(t, sluice.Options{Dirs: dirs})
	c.must(c.server.Register(c.ctx, job, 2, 2))
	c.commit(c.server, job.Output(0, 0), small, large)
	w := c.write(c.server, job.Output(1, 0), large, large)
	lastYear := time.Now().AddDate(-1, 0, 0)
	c.must(filepath.WalkDir(dirs[0], func(path string, _ os.DirEntry, err error) error {
		return errors.Join(err, os.Chtimes(path, lastYear, lastYear))
	}))
	c.must(errors.Join(sweeper.Store().Sweep(c.ctx), c.server.Store().Sweep(c.ctx)))
	_, err := w.Commit(c.ctx)
	c.must(err)
	c.must(c.read(c.reader, sluice.Range{End: 2}, sluice.ReadOptions{}))
}

// anyOutput finds the same file and index under every name.
type anyOutput struct {
	path    string
	indexes []*shuffle.Index // by shuffle
}

func (a anyOutput) Open(_ context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	file, err := os.Open(a.path)
	return file, a.indexes[id.Shuffle], err
}

func TestRealMemoryStaysWithinTheIndexCache(t *testing.T) {
	const limit, batch = 16 << 20, 10_000
	tiny := 1_000_000
	if testing.Short() || testenv.Race {
		tiny = 60_000
	}
	m, files := newModel(t), anyOutput{path: filepath.Join(t.TempDir(), "data")}
	m.must(os.WriteFile(files.path, []byte("x"), 0o600))
	for _, partitions := range []int{1, 170_000} {
		index := &shuffle.Index{Content: 1, Blocks: make([]shuffle.Extent, partitions), Checksums: []uint32{shuffle.Checksum([]byte("x"))}}
		index.Blocks[0].Length, files.indexes = 1, append(files.indexes, index)
	}
	var server sluice.Options
	server.Engine.Resolver, server.Engine.MaxIndexBytes, server.Engine.MaxOpenFiles = files, limit, 100
	node, reader := start(t, server), start(t, sluice.Options{})

	before := liveHeap()
	for number, outputs := range []int{tiny, 100} {
		for first := 0; first < outputs; first += batch {
			request := fetcher.Request{Shuffle: shuffle.ID{App: "job", Shuffle: number}, Partitions: sluice.Partition(0)}
			at, sizes := []shuffle.Location{node.Location()}, []shuffle.Size{1}
			for i := range min(batch, outputs) {
				request.Sources = append(request.Sources, shuffle.Source{Map: first + i, Content: 1, Locations: at, Sizes: sizes})
			}
			ctx := testenv.Context(t)
			read, err := reader.Fetcher().Fetch(ctx, request)
			m.must(err)
			for _, err := range read.All(ctx) {
				m.must(err)
			}
		}
		grown, cache := liveHeap()-before, node.Engine().Stats().Cache
		if t.Logf("%d bytes for %+v", grown, cache); grown > limit+limit/8 || cache.Bytes < limit/2 || cache.Loads < int64(tiny) {
			t.Errorf("the cache should be full, and the heap within its limit")
		}
	}
}
