package spark

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

func TestPassingFaultsCloseAndNeverFail(t *testing.T) {
	var fault atomic.Pointer[error]
	onBothDrivers(t, setup{beforeOpen: func(context.Context, sparkstore.File) error {
		if err := fault.Swap(nil); err != nil {
			return *err
		}
		return nil
	}}, func(t *testing.T, r *rig) {
		for m, err := range []error{syscall.EMFILE, syscall.ENOMEM, shuffle.ErrIO.Errorf("%w", syscall.EIO), context.Canceled, errors.New("unheard of")} {
			blocks := r.write(int64(m), 10)
			for _, request := range []func(int64, int32) []byte{chunkRequest, streamRequest} {
				fault.Store(&err)
				c := r.raw()
				c.send(request(c.open(one(int64(m), 0)), 0))
				c.expectEnd()
			}
			r.want(r.dial(), one(int64(m), 0), blocks...)
		}
	})
}

func TestUnmountedDiskCloses(t *testing.T) {
	r := start(t, setup{})
	blocks := r.write(0, 10)
	testenv.Must(t, os.Rename(r.roots[0], r.roots[0]+"-away"))
	_, err := r.collect(r.dial().Fetch, one(0, 0))
	wantClose(t, err)
	testenv.Must(t, os.Rename(r.roots[0]+"-away", r.roots[0]))
	r.want(r.dial(), one(0, 0), blocks...)
}

// hangs returns a setup in which shuffle 9 cannot be opened until the engine closes.
func hangs(s setup) setup {
	s.beforeOpen = func(ctx context.Context, f sparkstore.File) error {
		if f.ID == 9 {
			<-ctx.Done()
		}
		return nil
	}
	return s
}

func hungRequest(maps int) *wire.FetchBlocks {
	ids := make([]int64, maps)
	for m := range ids {
		ids[m] = int64(m)
	}
	m := request(ids, 0)
	m.Executor, m.Shuffle = "sick", 9
	return m
}

func TestHungDiskStallsOnlyItsOwnBlocks(t *testing.T) {
	onBothDrivers(t, hangs(setup{engine: engine.Options{DiskWorkers: 2, Loops: 1}}), func(t *testing.T, r *rig) {
		r.register("app", "sick", r.roots[1])
		blocks, c := r.write(0, 10), r.raw()
		id := c.open(hungRequest(200))
		for i := range int32(200) {
			c.send(chunkRequest(id, i))
		}
		c.send(chunkRequest(c.open(one(0, 0)), 0))
		c.expect(wire.ChunkSuccess, string(blocks[0]))
		other := r.dial()
		testenv.Must(t, other.Register(r.ctx, "app", "2", r.layout))
		r.want(other, one(1, 0), r.write(1, 10)...)
	})
}

func TestIndexOnAHungDiskSparesTheWorkersOfItsData(t *testing.T) {
	r := start(t, hangs(setup{engine: engine.Options{DiskWorkers: 1}}))
	testenv.Must(t, r.dial().Register(r.ctx, "app", "sick", sparkclient.Layout{Dirs: append(r.roots[:2:2], r.roots[1])}))
	sick, err := r.store.Executor("app", "sick")
	testenv.Must(t, err)
	sound, err := r.store.Executor("app", "1")
	testenv.Must(t, err)
	soundDisk, _ := sound.Disks(sparkstore.File{})
	m := hungRequest(1)
	for ; ; m.Maps[0]++ {
		if data, index := sick.Disks(sparkstore.File{ID: 9, Map: m.Maps[0]}); data == soundDisk && index != data {
			break
		}
	}
	c := r.raw()
	c.send(chunkRequest(c.open(m), 0))
	testenv.Until(t, "a worker hangs", func() bool { return r.engine.Stats().Cache.Loads == 1 })
	r.want(r.dial(), one(0, 0), r.write(0, 10)...)
}

func TestHungDiskEndsInAClose(t *testing.T) {
	onBothDrivers(t, hangs(setup{Options: Options{DiskTimeout: 50 * time.Millisecond}}), func(t *testing.T, r *rig) {
		r.register("app", "sick", r.roots[1])
		for _, fetch := range []fetchFunc{r.dial().Fetch, r.dial().FetchStreams} {
			_, err := r.collect(fetch, hungRequest(3))
			wantClose(t, err)
		}
	})
}

func TestNoOldByteReachesANewConnection(t *testing.T) {
	reached, gate := make(chan struct{}), make(chan struct{})
	r := start(t, setup{engine: engine.Options{Loops: 1}, beforeOpen: func(_ context.Context, f sparkstore.File) error {
		if f.Map == 0 {
			reached <- <-gate
		}
		return nil
	}})
	r.write(0, 10)
	blocks, old := r.write(1, 10), r.raw()
	old.send(chunkRequest(old.open(one(0, 0)), 0))
	gate <- struct{}{}
	testenv.Must(t, old.Close())
	testenv.Until(t, "the old connection is gone", func() bool { return r.engine.Stats().Connections == 0 })

	c := r.raw() // with the old one's descriptor, and its stream id too
	id := c.open(one(1, 0))
	<-reached
	testenv.Until(t, "the old read has ended", func() bool { return r.engine.Stats().Disks[0].Finished == 1 })
	c.send(chunkRequest(id, 0))
	c.expect(wire.ChunkSuccess, string(blocks[0]))
}

func TestFileThatShrinksInMidTransferCloses(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		const size = 32 << 20
		want := r.write(0, size)[0]
		data, _ := r.paths(0)
		var got []byte
		wantClose(t, r.dial().Fetch(r.ctx, one(0, 0), func(p sparkclient.Part) error {
			if got = append(got, p.Data...); p.Offset == 0 {
				return os.Truncate(data, size-1<<20)
			}
			return nil
		}))
		if len(got) > size-1<<20 || !bytes.HasPrefix(want, got) {
			t.Errorf("the %d bytes that came are padded or wrong", len(got))
		}
	})
}

func TestBadFramesClose(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		for _, frame := range [][]byte{
			unhex("0000000000000008 00"), unhex("00000000ffffffff 03"), unhex("0000000000000009 63"), unhex("000000000000000a 00 00"),
			unhex("0000000070000000 06"), header(wire.Header{Type: wire.RPCResponse}),
		} {
			c := r.raw()
			c.send(frame)
			c.expectEnd()
		}
		c := r.raw()
		c.send(rpc(one(0, 0))[:30])
		testenv.Must(t, c.Conn.(*net.TCPConn).CloseWrite())
		c.expectEnd()

		c = r.raw()
		c.send(header(wire.Header{Type: wire.RPCRequest, BodyLen: wire.MaxChunk}))
		c.expect(wire.RPCFailure, "the limit is 8388608")
		c.expectEnd()
	})
}

func TestSilenceWithinAFrameCloses(t *testing.T) {
	onBothDrivers(t, setup{engine: engine.Options{IdleTimeout: 200 * time.Millisecond}}, func(t *testing.T, r *rig) {
		c := r.raw()
		c.send(rpc(one(0, 0))[:30])
		c.expectEnd()
	})
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestGreedyClientsCostBoundedMemoryAndStarveNobody(t *testing.T) {
	const limit = 1 << 20
	onBothDrivers(t, setup{Options: Options{MaxStreamBytes: limit}}, func(t *testing.T, r *rig) {
		blocks := r.write(0, 4<<10)
		before, large := heap(), rpc(request(make([]int64, 10_000), 0))

		// One opens streams without end, and is closed with no failure message.
		c := r.raw()
		c.send(bytes.Repeat(large, 4))
		for range 3 {
			c.expect(wire.RPCResponse, "")
		}
		c.expectEnd()
		testenv.Must(t, c.Close())
		testenv.Until(t, "its streams are freed", func() bool { return r.protocol.streamBytes.Load() == 0 })

		// Some take all that is allowed, ask for the blocks and never read them.
		for range 6 {
			c := r.raw()
			id := c.open(request(make([]int64, 10_000), 0))
			var requests []byte
			for i := range int32(9_999) {
				requests = append(requests, chunkRequest(id, i)...)
			}
			go func() { _, _ = c.Write(requests) }()
		}
		// Others declare the longest message, and send none of it.
		for range 20 {
			r.raw().send(header(wire.Header{Type: wire.RPCRequest, BodyLen: 8<<20 - wire.ChunkHeaderLen}))
		}
		c = r.raw()
		c.send(large)
		c.expectEnd()

		r.want(r.dial(), one(0, 0), blocks...)
		if grown := heap() - before; grown > 24<<20 {
			t.Errorf("the heap grew by %d bytes, for 240 MB of answers and 160 MB of declared frames", grown)
		}
	})
}

func TestConnectionLimitClosesWithoutAFailure(t *testing.T) {
	onBothDrivers(t, setup{engine: engine.Options{MaxConnections: 1}}, func(t *testing.T, r *rig) {
		blocks, first := r.write(0, 10), r.dial()
		r.want(first, one(0, 0), blocks...)
		c := r.raw()
		c.send(rpc(one(0, 0)))
		c.expectEnd()
		r.want(first, one(0, 0), blocks...)
	})
}

func TestShutdownFinishesAnOpenStream(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		blocks, c := r.write(0, 16<<20, 10), r.raw()
		id := c.open(one(0, 0, 1))
		c.send(streamRequest(id, 0), streamRequest(id, 1))
		stopped := make(chan error)
		go func() { stopped <- r.engine.Shutdown(r.ctx) }()
		testenv.Until(t, "the shutdown has begun", func() bool { return !r.engine.Serving() })
		if !bytes.Equal(c.expect(wire.StreamResponse, ""), blocks[0]) {
			t.Error("the block differs")
		}
		c.expect(wire.StreamResponse, string(blocks[1]))
		c.expectEnd()
		testenv.Must(t, errors.Join(c.Close(), <-stopped))
	})
}

// FuzzSession sends any bytes to a server, with and without a secret.
func FuzzSession(f *testing.F) {
	open, guarded := start(f, setup{uploads: true}), start(f, setup{Options: Options{Secret: secret}, apps: withSecrets.apps})
	open.write(0, 10, 20)
	guarded.write(0, 10, 20)
	f.Add(bytes.Join([][]byte{rpc(one(0, 0, 1)), chunkRequest(1, 0), streamRequest(1, 1)}, nil))
	f.Add(append(rpc(&wire.OpenBlocks{App: "app", Executor: "1", Blocks: []string{"shuffle_0_0_1"}}), chunkRequest(1, 0)...))
	f.Add(append(rpc(&wire.SASL{App: "app"}), rpc(&wire.SASL{App: "app", Token: []byte(`cnonce="x",response=0`)})...))
	f.Add(rpc(&wire.AuthEngine{App: "app", Salt: make([]byte, 16), SealedKey: make([]byte, 60)}))
	f.Add(rpc(&wire.Diagnose{App: "app", Executor: "1", Algorithm: "CRC32"}))
	f.Add(rpc(&wire.GetLocalDirs{App: "app", Executors: []string{"1"}}))
	f.Add(header(wire.Header{Type: wire.UploadStream, Text: []byte{12}, BodyLen: 1}))
	upload, data := sparkclient.Describe(attempt, 0, 1, blocksOf(1, 10, 20))
	f.Add(bytes.Join([][]byte{rpc(upload), uploadHeader(upload, len(data)), data, rpc(uploaded(1, 1)), chunkRequest(1, 0)}, nil))
	f.Add(bytes.Join([][]byte{rpc(gatherOf("1", 0, 2, 0, 0, 1)), chunkRequest(1, 0), rpc(&wire.CloseStream{Stream: 1})}, nil))
	f.Add(append(rpc(&wire.Lease{AppAttempt: attempt}), rpc(&wire.RemoveShuffle{AppAttempt: attempt, Shuffle: 1})...))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, r := range []*rig{open, guarded} {
			conn, err := net.Dial("tcp", r.engine.Addr().String())
			testenv.Must(t, err)
			socket := conn.(*net.TCPConn)
			_ = errors.Join(socket.SetLinger(0), socket.SetDeadline(time.Now().Add(time.Minute)))
			_, _ = socket.Write(append([]byte{0}, input[min(1, len(input)):]...))
			_ = socket.CloseWrite()
			answers, err := io.ReadAll(socket)
			if _ = socket.Close(); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("the server hangs")
			}
			for len(answers) > 0 {
				var h wire.Header
				n, err := h.Parse(answers)
				if testenv.Must(t, err); n == 0 || int64(len(answers)-n) < h.BodyLen {
					break
				}
				if r == guarded && h.Type != wire.RPCFailure && !bytes.HasPrefix(answers[n:], []byte("realm=")) {
					t.Fatalf("a stranger got %q", answers)
				}
				answers = answers[n+int(h.BodyLen):]
			}
		}
	})
}
