package uploader_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const piece = shuffle.PieceSize

var (
	demo = shuffle.ID{App: "demo", Shuffle: 1}
	must = testenv.Must
)

// A source is an output to upload.
type source struct {
	file  *os.File
	index *shuffle.Index
	data  []byte // of the whole file
	size  int64  // of the blocks
}

// newSource makes an output whose blocks lie back to back.
func newSource(tb testing.TB, lengths ...int64) *source {
	blocks := make([]shuffle.Extent, len(lengths))
	var end int64
	for p, length := range lengths {
		blocks[p] = shuffle.Extent{Offset: end, Length: length}
		end += length
	}
	return newSourceAt(tb, blocks)
}

func newSourceAt(tb testing.TB, blocks []shuffle.Extent) *source {
	s := &source{index: &shuffle.Index{Content: 77, Blocks: blocks, Metadata: []byte("schema")}}
	var end int64
	for _, block := range blocks {
		end = max(end, block.Offset+block.Length)
		s.size += block.Length
	}
	s.data = testenv.Bytes(uint64(end), int(end))
	must(tb, s.index.ComputeChecksums(bytes.NewReader(s.data)))
	var err error
	s.file, err = os.Create(filepath.Join(tb.TempDir(), "source"))
	must(tb, err)
	tb.Cleanup(func() { _ = s.file.Close() })
	_, err = s.file.Write(s.data)
	must(tb, err)
	return s
}

type fillFunc = func(*os.File) error

// importFunc is an engine.Importer.
type importFunc func(context.Context, shuffle.OutputID, *shuffle.Index, fillFunc) error

func (f importFunc) Import(ctx context.Context, id shuffle.OutputID, index *shuffle.Index, fill fillFunc) error {
	return f(ctx, id, index, fill)
}

// A rig is a store, an engine on one of the drivers, and an uploader.
type rig struct {
	testing.TB
	ctx      context.Context
	portable bool
	dir      string
	store    *blockstore.Store
	listener net.Listener // nil for a loopback port
	engine   *engine.Engine
	addr     string
	client   *uploader.Uploader
}

func onBothDrivers(t *testing.T, test func(*rig)) {
	for name, portable := range map[string]bool{"loop": false, "portable": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, portable))
		})
	}
}

func newRig(tb testing.TB, portable bool) *rig {
	r := &rig{TB: tb, ctx: testenv.Context(tb), portable: portable, dir: tb.TempDir()}
	var err error
	r.store, err = blockstore.Open(r.ctx, blockstore.Options{Dirs: []string{r.dir}})
	must(tb, err)
	tb.Cleanup(func() { must(tb, r.store.Close()) })
	r.client = r.newClient(uploader.Options{})
	return r
}

func (r *rig) newClient(options uploader.Options) *uploader.Uploader {
	client, err := uploader.New(options)
	must(r, err)
	r.Cleanup(func() { must(r, client.Close()) })
	return client
}

// start starts the engine. Uploads go to the store, unless the options say otherwise.
func (r *rig) start(options engine.Options) {
	if options.Uploads == nil {
		options.Uploads = r.store
	}
	options.Resolver, options.Portable = r.store, r.portable
	if r.listener == nil {
		r.listener = testenv.Listen(r)
	}
	e, err := engine.Start(r.listener, options)
	must(r, err)
	r.Cleanup(func() { must(r, e.Close()) })
	r.engine, r.addr = e, e.Addr().String()
}

func (r *rig) upload(mapIndex int, s *source) error {
	return r.client.Upload(r.ctx, r.addr, demo.Output(mapIndex, 0), s.file, s.index)
}

// uploadLater runs an upload in the background.
func (r *rig) uploadLater(mapIndex int, s *source) <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.upload(mapIndex, s) }()
	return result
}

func (r *rig) stats() engine.UploadStats { return r.engine.Stats().Uploads }

func (r *rig) expectKind(err error, kind shuffle.Kind) {
	r.Helper()
	if shuffle.KindOf(err) != kind {
		r.Fatalf("got %v, want %q", err, kind)
	}
}

// expectStored checks that the store has exactly this output.
func (r *rig) expectStored(mapIndex int, s *source) {
	r.Helper()
	file, index, err := r.store.Open(r.ctx, demo.Output(mapIndex, 0))
	must(r, err)
	defer file.Close()
	want := s.index
	if index.Content != want.Content || len(index.Blocks) != len(want.Blocks) || !slices.Equal(index.Checksums, want.Checksums) || !bytes.Equal(index.Metadata, want.Metadata) {
		r.Fatalf("the copy of map %d has another index", mapIndex)
	}
	data := make([]byte, s.size)
	_, err = file.ReadAt(data, 0)
	must(r, err)
	for p, got := range index.Blocks {
		if block := want.Blocks[p]; !bytes.Equal(data[got.Offset:][:got.Length], s.data[block.Offset:][:block.Length]) {
			r.Fatalf("partition %d of map %d differs", p, mapIndex)
		}
	}
}

// expectNothingLeft waits until no upload is under way, and checks that the store has
// neither an output nor a temporary file.
func (r *rig) expectNothingLeft() {
	r.Helper()
	testenv.Until(r, "the uploads have ended", func() bool { return r.stats().Active == 0 })
	if held := r.stats().IndexBytes; held != 0 {
		r.Fatalf("%d bytes of indexes are still counted", held)
	}
	must(r, filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasSuffix(path, "lock") {
			return errors.New(path + " was left")
		}
		return err
	}))
}

// sent returns how many bytes of bodies the uploader has sent.
func (r *rig) sent() int64 {
	stats := r.client.Stats()
	return stats.SendfileBytes + stats.CopiedBytes
}

// startBehindProxy is start, with uploads going through a proxy.
func (r *rig) startBehindProxy(options engine.Options, hooks faultproxy.Hooks) *faultproxy.Proxy {
	r.start(options)
	proxy := faultproxy.New(r, r.addr, hooks)
	r.addr = proxy.Addr()
	return proxy
}

// holdDisk occupies one worker of the store's disk until release is called.
func (r *rig) holdDisk() (release func()) {
	held, release := context.WithCancel(r.ctx)
	started := make(chan struct{})
	_, err := r.diskQueue().Submit(func() {
		close(started)
		<-held.Done()
	}, time.Hour)
	must(r, err)
	<-started
	r.Cleanup(release)
	return release
}

// diskQueue returns a queue of another app on the store's disk.
func (r *rig) diskQueue() *disk.Queue {
	return disk.Shared(r.engine.DiskScheduler()).Queue(r.store.Disk(demo.Output(0, 0)), "other", new(sync.WaitGroup))
}

// A pausingDialer makes connections that stop writing after so many bytes, until resume.
type pausingDialer struct {
	after   int
	paused  atomic.Int64 // connections
	resumed context.Context
	resume  context.CancelFunc
}

// pauseAfter gives the rig an uploader whose connections pause.
func (r *rig) pauseAfter(bytes int) *pausingDialer {
	d := &pausingDialer{after: bytes}
	d.resumed, d.resume = context.WithCancel(r.ctx)
	r.client = r.newClient(uploader.Options{Dial: d.dial, Timeout: time.Hour})
	r.Cleanup(d.resume)
	return d
}

func (d *pausingDialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	c := &pausingConn{Conn: conn, dialer: d, left: d.after}
	c.goOn, c.closing = context.WithCancel(d.resumed)
	return c, nil
}

func (d *pausingDialer) await(tb testing.TB, n int) {
	testenv.Until(tb, "the senders have paused", func() bool { return d.paused.Load() == int64(n) })
}

type pausingConn struct {
	net.Conn
	dialer  *pausingDialer
	left    int // negative after the pause
	goOn    context.Context
	closing context.CancelFunc
}

func (c *pausingConn) Write(p []byte) (int, error) {
	left := c.left
	c.left -= len(p)
	if left < 0 || c.left >= 0 {
		return c.Conn.Write(p)
	}
	n, err := c.Conn.Write(p[:left])
	if err != nil {
		return n, err
	}
	c.dialer.paused.Add(1)
	<-c.goOn.Done()
	more, err := c.Conn.Write(p[n:])
	return n + more, err
}

func (c *pausingConn) Close() error {
	defer c.closing()
	return c.Conn.Close()
}
