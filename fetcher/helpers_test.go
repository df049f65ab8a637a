package fetcher_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const piece = shuffle.PieceSize

var (
	id   = shuffle.ID{App: "test", Shuffle: 7}
	must = testenv.Must
)

// A cluster is one set of files, and servers of them.
type cluster struct {
	*testfiles.Files
	t       *testing.T
	ctx     context.Context
	outputs []*testfiles.Output // by map
}

func newCluster(t *testing.T) *cluster {
	return &cluster{Files: testfiles.New(t), t: t, ctx: testenv.Context(t)}
}

// add stores maps outputs with blocks of these lengths.
func (c *cluster) add(maps int, lengths ...int) *cluster {
	for range maps {
		c.outputs = append(c.outputs, c.Add(id.Output(len(c.outputs), 3), lengths...))
	}
	return c
}

func (c *cluster) serveOn(ln net.Listener) *engine.Engine {
	e, err := engine.Start(ln, engine.Options{Resolver: c.Files})
	must(c.t, err)
	c.t.Cleanup(func() { must(c.t, e.Close()) })
	return e
}

func (c *cluster) serve() string { return c.serveOn(testenv.Listen(c.t)).Addr().String() }

func (c *cluster) fetcher(options fetcher.Options) *fetcher.Fetcher {
	if options.RetryWait == 0 {
		options.RetryWait = time.Millisecond
	}
	f, err := fetcher.New(options)
	must(c.t, err)
	c.t.Cleanup(func() { must(c.t, f.Close()) })
	return f
}

// request asks for every block, each map with a copy at each address.
func (c *cluster) request(addrs ...string) fetcher.Request {
	r := fetcher.Request{Shuffle: id, Partitions: shuffle.Range{End: len(c.outputs[0].Blocks)}}
	for _, o := range c.outputs {
		r.Sources = append(r.Sources, o.Source(r.Partitions, addrs...))
	}
	return r
}

func (c *cluster) start(f *fetcher.Fetcher, request fetcher.Request) *fetcher.Read {
	read, err := f.Fetch(c.ctx, request)
	must(c.t, err)
	return read
}

// drain reads to the end or an error, and checks what it gets.
func (c *cluster) drain(read *fetcher.Read, request fetcher.Request) (order []shuffle.BlockID, err error) {
	seen := map[shuffle.BlockID]bool{}
	for block, err := range read.All(c.ctx) {
		var got []byte
		if err == nil {
			got, err = io.ReadAll(block)
		}
		if err != nil {
			return order, err
		}
		b := block.ID()
		if seen[b] || int64(len(got)) != block.Len() || !bytes.Equal(got, c.outputs[b.Map].Blocks[b.Partition]) {
			c.t.Errorf("block %v came twice or with wrong bytes", b)
		}
		seen[b], order = true, append(order, b)
	}
	if want := c.nonEmpty(request); len(order) != want {
		c.t.Errorf("got %d blocks, want %d", len(order), want)
	}
	return order, nil
}

func (c *cluster) nonEmpty(request fetcher.Request) (n int) {
	for _, s := range request.Sources {
		for _, block := range c.outputs[s.Map].Blocks[request.Partitions.Start:request.Partitions.End] {
			n += min(len(block), 1)
		}
	}
	return n
}

func (c *cluster) readAll(f *fetcher.Fetcher, request fetcher.Request) fetcher.Metrics {
	c.t.Helper()
	read := c.start(f, request)
	if _, err := c.drain(read, request); err != nil {
		c.t.Error(err)
	}
	return read.Metrics()
}

// failure reads until an error, which must be of the kind and name a block.
func (c *cluster) failure(f *fetcher.Fetcher, request fetcher.Request, kind shuffle.Kind) *shuffle.BlockError {
	c.t.Helper()
	_, err := c.drain(c.start(f, request), request)
	failure, ok := errors.AsType[*shuffle.BlockError](err)
	if !ok || shuffle.KindOf(err) != kind {
		c.t.Fatalf("got %v, want a BlockError of kind %q", err, kind)
	}
	return failure
}

// A tap sits at the server's end of its connections. It counts what has been
// asked for and not yet written, and can damage or cut the answers.
type tap struct {
	net.Listener
	// edit may change a payload, and says whether to cut the connection within it.
	edit func(payload []byte) (cut bool)

	frames atomic.Int64 // that were written

	mu            sync.Mutex
	now, peak     asked
	spans, joined int
}

type asked struct{ bytes, blocks, requests int }

func (t *tap) Accept() (net.Conn, error) {
	conn, err := t.Listener.Accept()
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.joined++
	return &tapConn{Conn: conn, tap: t, open: map[uint32][]wire.Span{}, left: map[uint32]int{}}, nil
}

func (t *tap) counts() (peak asked, spans, connections int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.peak, t.spans, t.joined
}

type tapConn struct {
	net.Conn
	*tap
	in, out []byte
	open    map[uint32][]wire.Span
	left    map[uint32]int
}

func (c *tapConn) Close() error { return c.Conn.Close() }

// answersIn returns the answers in a Data or Batch frame.
func answersIn(h wire.Header, body []byte) (all []wire.Data) {
	var d wire.Data
	if h.Kind == wire.KindData && d.Decode(body) == nil {
		return append(all, d)
	}
	var table wire.Batch
	for ok := h.Kind == wire.KindBatch && table.Decode(body) == nil; ok && table.Len() > 0; {
		d = wire.Data{}
		ok = table.Next(&d) == nil
		all = append(all, d)
	}
	return all
}

// frames calls each for the whole frames at the start of b, and returns the rest.
func frames(b []byte, each func(h wire.Header, body []byte, whole []byte)) []byte {
	for {
		h, err := wire.ParseHeader(b)
		end := wire.HeaderLen + h.Len
		if err != nil || len(b) < end {
			return b
		}
		body := b[wire.HeaderLen:end]
		for _, d := range answersIn(h, body) {
			end += d.Payload
		}
		if len(b) < end {
			return b
		}
		each(h, body, b[:end])
		b = b[end:]
	}
}

func (c *tapConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in = frames(append(c.in, p[:n]...), func(h wire.Header, body, _ []byte) {
		var f wire.Fetch
		if h.Kind != wire.KindFetch || f.Decode(body) != nil {
			return
		}
		c.open[h.ID], c.left[h.ID] = f.Spans, len(f.Spans)
		c.now.requests++
		for _, s := range f.Spans {
			c.now.bytes, c.now.blocks, c.spans = c.now.bytes+s.Cap, c.now.blocks+s.Count, c.spans+1
		}
		c.peak = asked{max(c.peak.bytes, c.now.bytes), max(c.peak.blocks, c.now.blocks), max(c.peak.requests, c.now.requests)}
	})
	return n, err
}

func (c *tapConn) Write(p []byte) (n int, err error) {
	c.out = frames(append(c.out, p...), func(h wire.Header, body, whole []byte) {
		c.frames.Add(1)
		cut, end := false, wire.HeaderLen+h.Len
		for _, d := range answersIn(h, body) {
			c.mu.Lock()
			s := c.open[h.ID][d.Span]
			c.now.bytes, c.now.blocks = c.now.bytes-s.Cap, c.now.blocks-s.Count
			if c.left[h.ID]--; c.left[h.ID] == 0 {
				c.now.requests--
			}
			end += d.Payload
			cut = c.edit != nil && d.Payload > 0 && c.edit(whole[end-d.Payload:end])
			c.mu.Unlock()
			if cut {
				whole = whole[:end-1]
				break
			}
		}
		if err == nil {
			_, err = c.Conn.Write(whole)
		}
		if cut {
			err = errors.Join(net.ErrClosed, c.Conn.(*net.TCPConn).CloseWrite())
		}
	})
	return len(p), err
}

func (c *cluster) serveTapped(edit func([]byte) bool) (*tap, string) {
	t := &tap{Listener: testenv.Listen(c.t), edit: edit}
	return t, c.serveOn(t).Addr().String()
}

// countedBudget is a Budget that tells how much is out.
type countedBudget struct {
	shuffle.Budget
	mu  sync.Mutex
	out int64
}

func newBudget(limit int64) *countedBudget { return &countedBudget{Budget: shuffle.NewBudget(limit)} }

func (b *countedBudget) add(n int64) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.out += n
	return b.out
}

func (b *countedBudget) Acquire(ctx context.Context, n int64) error {
	err := b.Budget.Acquire(ctx, n)
	if err == nil {
		b.add(n)
	}
	return err
}

func (b *countedBudget) TryAcquire(n int64) bool { return b.Budget.TryAcquire(n) && b.add(n) > 0 }
func (b *countedBudget) Release(n int64)         { b.add(-n); b.Budget.Release(n) }
