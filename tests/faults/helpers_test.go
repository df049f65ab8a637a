package faults

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	piece = shuffle.PieceSize
	// Blocks of these lengths are gathered, sent from the file, and sent in pieces.
	small, medium, large = 700, 100 << 10, 2*piece + 5
)

var job = shuffle.ID{App: "job", Shuffle: 1}

// onBothDrivers runs a test on the event loops, and on a goroutine for each connection.
func onBothDrivers(t *testing.T, test func(t *testing.T, server sluice.Options)) {
	for _, name := range []string{"loops", "portable"} {
		var server sluice.Options
		server.Engine.Portable = name == "portable"
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

// start returns a node that does not wait long between retries.
func start(t *testing.T, options sluice.Options) *sluice.Node {
	t.Helper()
	options.Fetcher.RetryWait, options.TrackerClient.RetryWait = time.Millisecond, time.Millisecond
	node, err := sluice.Start(t.Context(), options)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, node.Close()) })
	return node
}

// A cluster is a server that hosts the tracker, and a reader that fetches from
// it through a proxy.
type cluster struct {
	model
	server, reader *sluice.Node
	proxy          *faultproxy.Proxy
}

func newCluster(t *testing.T, server, reader sluice.Options) *cluster {
	t.Helper()
	c := &cluster{model: newModel(t), proxy: faultproxy.New(t, "", faultproxy.Hooks{})}
	server.Advertise = c.proxy.Addr()
	c.server = start(t, server)
	c.proxy.SetTarget(c.server.Addr())
	reader.Tracker = c.server.Addr()
	c.reader = start(t, reader)
	return c
}

// A model remembers what was committed.
type model struct {
	t       *testing.T
	ctx     context.Context
	lengths map[shuffle.OutputID][]int
}

func newModel(t *testing.T) model {
	return model{t, testenv.Context(t), map[shuffle.OutputID][]int{}}
}

func blockOf(id shuffle.BlockID, length int) []byte {
	return testenv.Bytes(uint64(crc32.ChecksumIEEE([]byte(id.String()))), length)
}

// fill registers job, and has the node commit attempt 0 of each of its maps.
func (m model) fill(node *sluice.Node, maps int, lengths ...int) {
	m.t.Helper()
	testenv.Must(m.t, node.Register(m.ctx, job, maps, len(lengths)))
	for i := range maps {
		m.commit(node, job.Output(i, 0), lengths...)
	}
}

func (m model) write(node *sluice.Node, id shuffle.OutputID, lengths ...int) *sluice.Writer {
	m.t.Helper()
	w, err := node.Create(m.ctx, id, sluice.WriteOptions{MaxBytes: piece})
	testenv.Must(m.t, err)
	for p, n := range lengths {
		if n > 0 {
			testenv.Must(m.t, w.Append(p, blockOf(id.Block(p), n)))
		}
	}
	m.lengths[id] = lengths
	return w
}

func (m model) commit(node *sluice.Node, id shuffle.OutputID, lengths ...int) {
	m.t.Helper()
	_, err := m.write(node, id, lengths...).Commit(m.ctx)
	testenv.Must(m.t, err)
}

// owed returns the bytes of some partitions of an output.
func (m model) owed(id shuffle.OutputID, partitions shuffle.Range) (b []byte) {
	for p := partitions.Start; p < partitions.End; p++ {
		if n := m.lengths[id][p]; n > 0 {
			b = append(b, blockOf(id.Block(p), n)...)
		}
	}
	return b
}

// read reads job to its end or its error. A wrong, repeated or missing block
// fails the test.
func (m model) read(node *sluice.Node, partitions shuffle.Range, options sluice.ReadOptions) error {
	m.t.Helper()
	read, err := node.Read(m.ctx, job, partitions, options)
	if err != nil {
		return err
	}
	return m.drain(read, partitions)
}

func (m model) drain(read *fetcher.Read, partitions shuffle.Range) error {
	m.t.Helper()
	owed := map[shuffle.BlockID]int{}
	for i, attempt := range read.Attempts() {
		id := job.Output(i, attempt)
		for p, n := range m.lengths[id][partitions.Start:partitions.End] {
			if n > 0 {
				owed[id.Block(partitions.Start+p)] = n
			}
		}
	}
	for block, err := range read.All(m.ctx) {
		if err != nil {
			return err
		}
		got, err := io.ReadAll(block)
		if want := blockOf(block.ID(), owed[block.ID()]); !bytes.HasPrefix(want, got) || err == nil && len(got) != len(want) {
			m.t.Errorf("block %v is wrong, or came twice", block.ID())
		}
		if delete(owed, block.ID()); err != nil {
			return err
		}
	}
	if len(owed) > 0 {
		m.t.Errorf("the read ended without %v", owed)
	}
	return nil
}

func (m model) readStreams(node *sluice.Node, partitions shuffle.Range, options sluice.ReadOptions) error {
	merge, err := node.Streams(m.ctx, job, partitions, options)
	if err != nil {
		return err
	}
	defer merge.Close()
	for _, s := range slices.Backward(merge.Streams) {
		got, err := io.ReadAll(s)
		if err != nil {
			return err
		}
		if !bytes.Equal(got, m.owed(job.Output(s.Map, s.Attempt), partitions)) {
			m.t.Errorf("the stream of map %d is wrong", s.Map)
		}
	}
	return nil
}

// readIntoFile expects attempt 0 of every map.
func (m model) readIntoFile(node *sluice.Node, partitions shuffle.Range, options sluice.ReadOptions) error {
	file, err := os.Create(filepath.Join(m.t.TempDir(), "fetched"))
	testenv.Must(m.t, err)
	defer file.Close()
	if _, err := node.ReadToFile(m.ctx, job, partitions, file, options); err != nil {
		return err
	}
	var want []byte
	for i := 0; m.lengths[job.Output(i, 0)] != nil; i++ {
		want = append(want, m.owed(job.Output(i, 0), partitions)...)
	}
	if got, err := os.ReadFile(file.Name()); err != nil || !bytes.Equal(got, want) {
		m.t.Errorf("the file is wrong: %d bytes of %d, %v", len(got), len(want), err)
	}
	return nil
}

// everyWay reads in arrival order, in map order, as streams and into a file.
func (m model) everyWay(node *sluice.Node, partitions shuffle.Range, options sluice.ReadOptions, check func(error)) {
	m.t.Helper()
	check(m.read(node, partitions, options))
	options.InOrder = true
	check(m.read(node, partitions, options))
	check(m.readStreams(node, partitions, options))
	check(m.readIntoFile(node, partitions, options))
}

func (m model) must(err error) {
	m.t.Helper()
	testenv.Must(m.t, err)
}

func (m model) wantKind(err error, kind shuffle.Kind) {
	m.t.Helper()
	if shuffle.KindOf(err) != kind {
		m.t.Fatalf("got %v; want an error of the kind %q", err, kind)
	}
}

// wantBlockError checks the kind of err, and that it names the block and its node.
func (m model) wantBlockError(err error, kind shuffle.Kind, block shuffle.BlockID, node *sluice.Node) {
	m.t.Helper()
	m.wantKind(err, kind)
	if named, ok := errors.AsType[*shuffle.BlockError](err); !ok || named.Block != block || named.Location != node.Location() {
		m.t.Fatalf("got %v; want it to name %v at %v", err, block, node.Location())
	}
}

// dataFile returns the path of an output's data.
func (m model) dataFile(node *sluice.Node, id shuffle.OutputID) string {
	m.t.Helper()
	file, _, err := node.Store().Open(m.ctx, id)
	m.must(err)
	defer file.Close()
	return file.Name()
}

// waitForEmptyWindows waits until the node's fetcher has nothing in flight.
func waitForEmptyWindows(t *testing.T, node *sluice.Node) {
	t.Helper()
	testenv.Until(t, "the windows are empty", func() bool {
		stats := node.Fetcher().Stats()
		return stats.ActiveReads == 0 && !slices.ContainsFunc(stats.Addresses, func(a fetcher.AddressStats) bool {
			return a.BytesInFlight != 0 || a.BlocksInFlight != 0 || a.RequestsInFlight != 0
		})
	})
}

// A peer is a connection on which the test writes frames of its own.
type peer struct {
	*net.TCPConn
	t *testing.T
}

func dial(t *testing.T, addr string) peer {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testenv.Must(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	return peer{conn.(*net.TCPConn), t}
}

// greet dials a server that has no key, and passes its handshake.
func greet(t *testing.T, addr string) peer {
	t.Helper()
	p := dial(t, addr)
	p.send(frame(wire.KindHello, &wire.Hello{Version: wire.Version}))
	if header, _, err := p.receive(); err != nil || header.Kind != wire.KindHello {
		t.Fatalf("the hello got %+v, %v", header, err)
	}
	return p
}

func frame(kind wire.Kind, m wire.Message) []byte {
	b, _ := wire.AppendFrame(nil, kind, 1, m)
	return b
}

// fetchOf asks for the first piece of partition 0 of some maps of job.
func fetchOf(maps ...int) []byte {
	request := &wire.Fetch{Shuffle: job}
	for _, i := range maps {
		request.Spans = append(request.Spans, wire.Span{Map: i, Count: 1, Cap: piece})
	}
	return frame(wire.KindFetch, request)
}

func (p peer) send(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	testenv.Must(p.t, err)
}

// receive returns the next frame. One that holds an error is returned as that.
func (p peer) receive() (wire.Header, []byte, error) {
	head := make([]byte, wire.HeaderLen)
	if _, err := io.ReadFull(p, head); err != nil {
		return wire.Header{}, nil, err
	}
	header, err := wire.ParseHeader(head)
	testenv.Must(p.t, err)
	body := make([]byte, header.Len)
	if _, err := io.ReadFull(p, body); err != nil || header.Kind != wire.KindError {
		return header, body, err
	}
	refusal := new(wire.Error)
	testenv.Must(p.t, refusal.Decode(body))
	return header, nil, refusal
}

// wantClosed checks that the server sends no more, and closes.
func (p peer) wantClosed() {
	p.t.Helper()
	if n, err := io.Copy(io.Discard, p); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("got %d more bytes and %v; want the connection closed", n, err)
	}
}
