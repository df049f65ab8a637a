package faults

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// memoryCap has the kernel refuse a process more than 320 MiB, which ends one
// written in Go. The stacks of its threads count, so they are kept small.
const memoryCap = "-s 512 && ulimit -d 327680"

// A service is a real "sluice serve" under a ulimit, with an executor that writes
// to its directory.
type service struct {
	model
	*testbin.Server
	key      shuffle.Key
	executor *sluice.Node
}

func serve(t *testing.T, ulimit string, like sluice.Options, flags ...string) *service {
	t.Helper()
	dir := t.TempDir()
	cmd := exec.Command("sh", append([]string{
		"-c", "ulimit " + ulimit + ` && exec "$@"`, "sh", testbin.Path(t), "serve", "--dir", dir, "--with-tracker",
		"--listen", "127.0.0.1:0", "--loops", "2", fmt.Sprint("--portable=", like.Engine.Portable),
	}, flags...)...)
	cmd.Env = append(testbin.Environ(), "GOMAXPROCS=2", "SLUICE_SECRET="+like.Key.Reveal())
	s := &service{model: newModel(t), Server: testbin.StartCommand(t, cmd), key: like.Key}
	s.executor = start(t, sluice.Options{Dirs: []string{dir}, Service: true, Advertise: s.Addr, Tracker: s.Addr, Key: s.key})
	t.Cleanup(func() {
		if s.Exited() {
			t.Errorf("the server has ended:\n%.600s", s.Stderr()[max(strings.Index(s.Stderr(), "fatal"), 0):])
		} else {
			t.Logf("peak memory: %d MiB", s.peakMiB())
		}
	})
	return s
}

func (s *service) peakMiB() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Pid()))
	s.must(err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	s.must(err)
	return kib >> 10
}

// modest reads job as a client that has just arrived, and does not retry.
func (s *service) modest(partitions shuffle.Range) error {
	options := sluice.Options{Tracker: s.Addr, Key: s.key}
	options.Fetcher.Retries, options.TrackerClient.Retries = -1, -1
	node := start(s.t, options)
	defer node.Close()
	return s.read(node, partitions, sluice.ReadOptions{})
}

// flood has many connections send as much of a request as the server takes, and
// read nothing.
func (s *service) flood(connections int, request []byte) (peers []peer) {
	for range connections {
		peers = append(peers, greet(s.t, s.Addr))
	}
	var senders sync.WaitGroup
	for _, p := range peers {
		s.must(errors.Join(p.SetReadBuffer(64<<10), p.SetWriteBuffer(64<<10), p.SetWriteDeadline(time.Now().Add(2*time.Second))))
		senders.Go(func() { _, _ = p.Write(request) })
	}
	senders.Wait()
	return peers
}

func TestRunningOutOfDescriptorsOnlySlowsAServer(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		s := serve(t, "-n 64", server)
		s.fill(s.executor, 300, small, 20<<10)
		s.must(s.modest(sluice.Range{End: 2}))

		reader := start(t, sluice.Options{Tracker: s.Addr})
		s.must(s.read(reader, sluice.Partition(0), oneMap(0)))
		var hogs []peer
		for range 100 {
			hogs = append(hogs, dial(t, s.Addr))
			hogs[len(hogs)-1].send(frame(wire.KindHello, &wire.Hello{Version: wire.Version}))
		}
		testenv.Until(t, "the server is out of descriptors", func() bool { return strings.Contains(s.Stderr(), "too many open files") })
		options := sluice.ReadOptions{OnLost: func(lost *shuffle.BlockError) { t.Error(lost) }}
		read, err := reader.Read(s.ctx, job, sluice.Range{End: 2}, options)
		s.must(err)
		testenv.Until(t, "the reader has had to wait", func() bool { m := read.Metrics(); return m.Retries > 0 || m.Addresses[0].FetchTime > 0 })
		for _, hog := range hogs {
			s.must(hog.Close())
		}
		s.must(s.drain(read, sluice.Range{End: 2}))
		s.must(s.modest(sluice.Range{End: 2}))
	})
}

// An appetite stocks a service, and returns requests whose answers are long.
type appetite func(s *service) []byte

var stock = shuffle.ID{App: "stock"}

func forBlocks(*service) []byte {
	request := &wire.Fetch{Shuffle: job}
	for i := range 4000 {
		request.Spans = append(request.Spans, wire.Span{Partition: i % 2, Count: 1, Cap: piece})
	}
	return frame(wire.KindFetch, request)
}

func forIndexes(partitions, metadata, times int) appetite {
	return func(s *service) []byte {
		s.must(s.executor.Register(s.ctx, stock, 1, partitions))
		w := s.write(s.executor, stock.Output(0, 0), 1)
		s.must(errors.Join(w.SetMetadata(make([]byte, metadata)), second(w.Commit(s.ctx))))
		return bytes.Repeat(frame(wire.KindDescribe, &wire.Describe{Output: stock.Output(0, 0)}), times)
	}
}

func forLookups(s *service) []byte {
	const side = 1000
	statuses := make([]shuffle.MapStatus, side)
	for i := range statuses {
		statuses[i] = shuffle.MapStatus{Map: i, Location: s.executor.Location()}
		for _, b := range testenv.Bytes(uint64(i), side) {
			statuses[i].Sizes = append(statuses[i].Sizes, shuffle.SizeOf(int64(b)<<(b%16)))
		}
	}
	s.must(s.executor.Register(s.ctx, stock, side, side))
	s.must(second(s.executor.Tracker().AddAll(s.ctx, stock, statuses)))
	return bytes.Repeat(frame(wire.KindTrackerLookup, &wire.TrackerLookup{Shuffle: stock, Partitions: shuffle.Range{End: side}}), 4)
}

func TestClientsThatNeverReadCostBoundedMemory(t *testing.T) {
	heavy(t)
	for name, appetite := range map[string]appetite{
		"blocks": forBlocks, "lookups": forLookups, "short indexes": forIndexes(1, 60<<10, 100), "long indexes": forIndexes(170_000, 0, 2),
	} {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, func(t *testing.T, server sluice.Options) {
				s := serve(t, memoryCap, server, "--max-queued-bytes", "16MiB")
				s.fill(s.executor, 2, 10<<10, large)
				for _, p := range s.flood(300, appetite(s)) {
					if _, _, err := p.receive(); !errors.Is(err, shuffle.ErrBusy) {
						s.must(err)
					}
				}
				s.must(s.modest(sluice.Range{End: 2}))
			})
		})
	}
}

func heavy(t *testing.T) {
	if testing.Short() {
		t.Skip("floods a server")
	}
}

type filler int

func (f filler) Append(b []byte) []byte { return append(b, make([]byte, f)...) }
func (filler) Decode([]byte) error      { return nil }

func TestHugeFramesThatNeverEndCostBoundedMemory(t *testing.T) {
	heavy(t)
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		s := serve(t, memoryCap, server, "--max-queued-bytes", "16MiB")
		s.fill(s.executor, 2, small, large)
		huge := frame(wire.KindFetch, filler(wire.MaxBody))
		peers := s.flood(300, huge[:len(huge)-1])
		s.must(s.modest(sluice.Range{End: 2}))

		var refused atomic.Int64
		var listeners sync.WaitGroup
		for _, p := range peers {
			s.must(p.SetReadDeadline(time.Now().Add(time.Second)))
			listeners.Go(func() {
				if _, _, err := p.receive(); errors.Is(err, shuffle.ErrBusy) && strings.Contains(err.Error(), "queued bytes") {
					refused.Add(1)
				}
			})
		}
		if listeners.Wait(); refused.Load() < 200 {
			t.Errorf("only %d were told why they were refused", refused.Load())
		}
	})
}

func TestStrangersGetLittleMemory(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Key = newKey(t, "right")
		s := serve(t, memoryCap, server, "--handshake-timeout", "1m")
		s.fill(s.executor, 2, small, large)
		largest := frame(wire.KindAuth, filler(4<<10-wire.HeaderLen))
		before := s.peakMiB()
		const strangers = 2000
		s.flood(strangers, largest[:len(largest)-1])
		s.must(s.modest(sluice.Range{End: 2}))
		if grown := s.peakMiB() - before; grown<<10 > strangers*40 {
			t.Errorf("they took %d MiB", grown)
		}
		p := greet(t, s.Addr)
		p.send(frame(wire.KindAuth, filler(4<<10))[:wire.HeaderLen])
		_, _, err := p.receive()
		s.wantLimit(err, "4096")
		p.wantClosed()
	})
}

// wantLimit checks that err is a refusal that states its limit.
func (m model) wantLimit(err error, limit any) {
	m.t.Helper()
	if !errors.Is(err, shuffle.ErrLimit) || !strings.Contains(err.Error(), fmt.Sprint(limit)) {
		m.t.Errorf("got %v; want a refusal that names the limit of %v", err, limit)
	}
}

func TestEachLimitGivesAClearRefusal(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		const connections = 8
		s := serve(t, memoryCap, server, "--max-connections", fmt.Sprint(connections))
		s.fill(s.executor, 1, small)
		caller := mux.NewCaller(s.Addr, mux.Config{})
		defer caller.Close()
		span, id := wire.Span{Count: 1, Cap: 1}, shuffle.ID{App: "job", Shuffle: 2}
		for _, test := range []struct {
			kind    wire.Kind
			request wire.Message
			limit   int
		}{
			{wire.KindFetch, &wire.Fetch{Shuffle: job, Spans: slices.Repeat([]wire.Span{span}, wire.MaxSpans+1)}, wire.MaxSpans},
			{wire.KindFetch, &wire.Fetch{Shuffle: job, Spans: []wire.Span{{Count: wire.MaxSpanBlocks + 1}}}, wire.MaxSpanBlocks},
			{wire.KindFetch, &wire.Fetch{Shuffle: job, Spans: []wire.Span{{Count: 1, Cap: piece + 1}}}, piece},
			{wire.KindFetch, &wire.Fetch{Shuffle: shuffle.ID{App: strings.Repeat("x", shuffle.MaxAppLen+1)}}, shuffle.MaxAppLen},
			{wire.KindList, &wire.List{Limit: wire.MaxListed + 1}, wire.MaxListed},
			{wire.KindTrackerRegister, &wire.TrackerRegister{Shuffle: id, Maps: shuffle.MaxMaps + 1, Partitions: 1}, shuffle.MaxMaps},
			{wire.KindTrackerRegister, &wire.TrackerRegister{Shuffle: id, Maps: 1, Partitions: shuffle.MaxPartitions + 1}, shuffle.MaxPartitions},
		} {
			s.wantLimit(caller.Call(s.ctx, test.kind, test.request, nil), test.limit)
		}

		header := frame(wire.KindFetch, nil)
		binary.BigEndian.PutUint32(header, uint32(wire.KindFetch)<<24|0xffffff)
		binary.BigEndian.PutUint32(header[12:], shuffle.Checksum(header[:12]))
		p := greet(t, s.Addr)
		p.send(header)
		_, _, err := p.receive()
		s.wantLimit(err, wire.MaxBody)
		p.wantClosed()

		var admitted []net.Conn
		for err = nil; err == nil && len(admitted) <= connections; {
			var conn net.Conn
			if conn, _, err = mux.Connect(s.ctx, s.Addr, mux.Config{}); err == nil {
				admitted = append(admitted, conn)
			}
		}
		s.wantLimit(err, fmt.Sprint(connections, " connections"))
		s.wantKind(err, shuffle.ErrBusy)
		for _, conn := range admitted {
			s.must(conn.Close())
		}
		testenv.Until(t, "there is room again", func() bool { return s.modest(sluice.Partition(0)) == nil })
	})
}

// The greedy client always has more asked for than it will ever get, so the
// modest one is served only if the server takes turns.
func TestAGreedyClientCannotStarveAModestOne(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		s := serve(t, memoryCap, server, "--loops", "1", "--disk-workers", "1")
		s.fill(s.executor, 3, piece, small)
		var greedy sync.WaitGroup
		defer greedy.Wait()
		request := fetchOf(make([]int, wire.MaxSpans)...)
		for range 4 {
			p := greet(t, s.Addr)
			defer p.Close()
			greedy.Go(func() {
				for second(p.Write(request)) == nil { // until it is closed
				}
			})
			s.must(second(io.CopyN(io.Discard, p, 4*piece)))
			greedy.Go(func() {
				if _, err := io.Copy(io.Discard, p); !errors.Is(err, net.ErrClosed) {
					t.Errorf("the greedy client was cut off: %v", err)
				}
			})
		}
		for range 5 {
			s.must(s.modest(sluice.Range{End: 2}))
		}
	})
}
