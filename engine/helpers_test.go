package engine_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const piece = shuffle.PieceSize

var (
	id   = shuffle.ID{App: "test", Shuffle: 1}
	must = testenv.Must
)

// A rig is an engine on one of the drivers, and its files.
type rig struct {
	*testing.T
	*testfiles.Files
	ctx      context.Context
	portable bool
	features wire.Features // that its clients offer
	engine   *engine.Engine
}

func onBothDrivers(t *testing.T, test func(*rig)) { onDrivers(t, "", 0, test) }

// withAndWithoutBatches runs a test on both drivers, for both kinds of client.
func withAndWithoutBatches(t *testing.T, test func(*rig)) {
	onBothDrivers(t, test)
	onDrivers(t, "-batches", wire.FeatureBatches, test)
}

func onDrivers(t *testing.T, suffix string, features wire.Features, test func(*rig)) {
	for name, portable := range map[string]bool{"loop": false, "portable": true} {
		t.Run(name+suffix, func(t *testing.T) {
			t.Parallel()
			test(&rig{T: t, Files: testfiles.New(t), ctx: testenv.Context(t), portable: portable, features: features})
		})
	}
}

// newBatchRig returns a rig on the default driver whose clients take batches.
func newBatchRig(t *testing.T) *rig {
	return &rig{T: t, Files: testfiles.New(t), ctx: testenv.Context(t), features: wire.FeatureBatches}
}

func (r *rig) start(options engine.Options) {
	options.Resolver, options.Portable = r.Files, r.portable
	e, err := engine.Start(testenv.Listen(r), options)
	must(r, err)
	r.Cleanup(func() { must(r, e.Close()) })
	r.engine = e
}

// A client speaks the protocol by hand.
type client struct {
	*rig
	conn   net.Conn
	reader *bufio.Reader
	lastID uint32

	batch       wire.Batch // the answers whose payloads come next
	batchHeader wire.Header
	batches     int // how many have come
}

func (r *rig) wrap(conn net.Conn, err error) *client {
	must(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	must(r, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &client{rig: r, conn: conn, reader: bufio.NewReader(conn)}
}

func (r *rig) connect() *client {
	conn, _, err := mux.Connect(r.ctx, r.engine.Addr().String(), mux.Config{Features: r.features})
	return r.wrap(conn, err)
}

// dial connects without a handshake.
func (r *rig) dial() *client {
	return r.wrap(new(net.Dialer).DialContext(r.ctx, "tcp", r.engine.Addr().String()))
}

func (c *client) frame(kind wire.Kind, m wire.Message) []byte {
	c.lastID++
	frame, err := wire.AppendFrame(nil, kind, c.lastID, m)
	must(c, err)
	return frame
}

func (c *client) write(b []byte) {
	_, err := c.conn.Write(b)
	must(c, err)
}

func (c *client) fetch(spans ...wire.Span) {
	c.write(c.frame(wire.KindFetch, &wire.Fetch{Shuffle: id, Spans: spans}))
}

func spanOf(o *testfiles.Output, partition, pieceIndex int) wire.Span {
	return wire.Span{Map: o.ID.Map, Content: o.Index.Content, Partition: partition, Count: 1, Piece: pieceIndex, Cap: piece}
}

type answer struct {
	wire.Header
	wire.Data
	payload []byte
	err     error // from the server, or io.EOF and the like
}

func (c *client) next() (a answer) {
	if c.batch.Len() > 0 {
		a.Header = c.batchHeader
		must(c, c.batch.Next(&a.Data))
		a.payload = make([]byte, a.Payload)
		_, a.err = io.ReadFull(c.reader, a.payload)
		return a
	}
	head := make([]byte, wire.HeaderLen)
	if _, a.err = io.ReadFull(c.reader, head); a.err != nil {
		return a
	}
	header, err := wire.ParseHeader(head)
	must(c, err)
	body := make([]byte, header.Len)
	if _, a.err = io.ReadFull(c.reader, body); a.err != nil {
		return a
	}
	must(c, header.Check(body))
	a.Header = header
	switch header.Kind {
	case wire.KindBatch:
		must(c, c.batch.Decode(body))
		if c.features&wire.FeatureBatches == 0 || c.batch.Len() == 0 {
			c.Fatalf("a batch of %d answers, for a client with features %v", c.batch.Len(), c.features)
		}
		c.batchHeader = header
		c.batches++
		return c.next()
	case wire.KindData:
		must(c, a.Decode(body))
		a.payload = make([]byte, a.Payload)
		_, a.err = io.ReadFull(c.reader, a.payload)
	case wire.KindFailed:
		failed := new(wire.Failed)
		must(c, failed.Decode(body))
		a.Span, a.err = failed.Span, &failed.Err
	case wire.KindError:
		failure := new(wire.Error)
		must(c, failure.Decode(body))
		a.err = failure
	}
	return a
}

// expect checks that the next answer carries these bytes.
func (c *client) expect(want []byte) answer {
	c.Helper()
	a := c.next()
	if a.err != nil || !bytes.Equal(a.payload, want) {
		c.Fatalf("got %d bytes and %v, want %d others", len(a.payload), a.err, len(want))
	}
	return a
}

func (c *client) expectError(kind shuffle.Kind) answer {
	c.Helper()
	a := c.next()
	if shuffle.KindOf(a.err) != kind {
		c.Fatalf("got %v, want %q", a.err, kind)
	}
	return a
}

func (c *client) expectClose() {
	c.Helper()
	if _, err := c.reader.ReadByte(); err == nil || isTimeout(err) {
		c.Fatalf("got %v, want the connection closed", err)
	}
}

func isTimeout(err error) bool {
	timeout, ok := err.(interface{ Timeout() bool })
	return ok && timeout.Timeout()
}

// hold makes opening one map's output wait until the returned function is called.
func (r *rig) hold(mapIndex int) (reached <-chan struct{}, release func()) {
	arrived := make(chan struct{}, 1)
	gate, release := context.WithCancel(context.Background())
	r.Before = func(ctx context.Context, id shuffle.OutputID) error {
		if id.Map != mapIndex {
			return nil
		}
		select {
		case arrived <- struct{}{}:
		default:
		}
		select {
		case <-gate.Done():
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	return arrived, release
}
