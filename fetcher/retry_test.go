package fetcher_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// redirect dials whatever address is in target, and refuses while it is empty.
func redirect(target *atomic.Value, dials *atomic.Int64) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if addr == "node:1" {
			dials.Add(1)
			if addr, _ = target.Load().(string); addr == "" {
				return nil, errors.New("refused")
			}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func TestANodeOutOfReachIsLostAfterTheRetries(t *testing.T) {
	c := newCluster(t).add(3, 10)
	var target atomic.Value
	var dials atomic.Int64
	request := c.request("node:1")
	var lost []*shuffle.BlockError
	request.OnLost = func(e *shuffle.BlockError) { lost = append(lost, e) }
	f := c.fetcher(fetcher.Options{Dial: redirect(&target, &dials)})
	failure := c.failure(f, request, shuffle.ErrLost)
	if !errors.Is(failure, shuffle.ErrUnavailable) || failure.Location.Addr != "node:1" || dials.Load() != 4 || len(lost) == 0 || f.Stats().Errors[shuffle.ErrLost] != 1 {
		t.Errorf("%v after %d dials; told of %v", failure, dials.Load(), lost)
	}
}

func TestARestartGoesUnnoticed(t *testing.T) {
	c := newCluster(t).add(8, 3*piece)
	var target atomic.Value
	var dials atomic.Int64
	first := c.serveOn(testenv.Listen(t))
	target.Store(first.Addr().String())
	request := c.request("node:1")
	request.MaxBytes = 2 * piece
	read := c.start(c.fetcher(fetcher.Options{Dial: redirect(&target, &dials), Retries: 1 << 20}), request)
	testenv.Until(t, "bytes flow", func() bool { return first.Stats().Sent.Total().Bytes > 0 })
	target.Store("")
	must(t, first.Close())
	done := make(chan error)
	go func() { _, err := c.drain(read, request); done <- err }()
	testenv.Until(t, "it retries", func() bool { return read.Metrics().Retries > 2 })
	target.Store(c.serve())
	must(t, <-done)
}

func TestAConnectionThatWorkedIsDialledAgainAtOnce(t *testing.T) {
	c, answers := newCluster(t).add(3, 4*piece, 100), 0
	_, addr := c.serveTapped(func([]byte) bool { answers++; return answers%4 == 0 })
	m := c.readAll(c.fetcher(fetcher.Options{RetryWait: time.Hour, ConnectionsPerAddress: 1}), c.request(addr))
	if m.Retries == 0 || m.RemoteBytes != 3*(4*piece+100) {
		t.Errorf("%+v", m)
	}
}

func TestAnotherCopyServesWithoutWaiting(t *testing.T) {
	c := newCluster(t).add(5, 2*piece, 10)
	var target atomic.Value
	f := c.fetcher(fetcher.Options{Dial: redirect(&target, new(atomic.Int64)), RetryWait: time.Hour})
	empty, good := newCluster(t).serve(), c.serve()
	request, lost := c.request("node:1", empty, good), map[string]int{}
	request.OnLost = func(e *shuffle.BlockError) { lost[e.Location.Addr]++ }
	if c.readAll(f, request); len(lost) != 1 || lost[empty] != 5 {
		t.Errorf("told of losses at %v", lost)
	}
}

func TestWhatTheLocalDiskLacksIsFetched(t *testing.T) {
	c := newCluster(t).add(3, 100)
	addr := c.serve()
	request := c.request(addr)
	request.OnLost = func(e *shuffle.BlockError) { t.Errorf("told of %v", e) }
	if m := c.readAll(c.fetcher(fetcher.Options{Local: newCluster(t).Files, LocalAddr: addr}), request); m.RemoteBlocks != 3 {
		t.Errorf("%+v", m)
	}
	if m := c.readAll(c.fetcher(fetcher.Options{Local: c.Files, LocalAddr: addr}), request); m.LocalBlocks != 3 || m.LocalBytes != 300 || m.RemoteBlocks != 0 {
		t.Errorf("%+v", m)
	}
}

func TestAFlippedByteSaysDiskOrNetwork(t *testing.T) {
	c := newCluster(t).add(1, 100, 100, 100)
	f, flips := c.fetcher(fetcher.Options{Local: c.Files, LocalAddr: "local:1"}), 1
	_, once := c.serveTapped(func(b []byte) bool { b[150] ^= byte(flips); flips = 0; return false })
	if m := c.readAll(f, c.request(once)); m.Retries != 1 {
		t.Errorf("%+v", m)
	}
	_, always := c.serveTapped(func(b []byte) bool { b[150] ^= 1; return false })
	if failure := c.failure(f, c.request(always), shuffle.ErrGarbled); failure.Block.Partition != 1 {
		t.Error(failure)
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "to"))
	must(t, err)
	defer file.Close()
	if _, err := f.FetchTo(c.ctx, c.request(always), file); !errors.Is(err, shuffle.ErrGarbled) {
		t.Errorf("into a file: %v", err)
	}

	data, err := os.ReadFile(c.outputs[0].Path)
	must(t, err)
	data[250] ^= 1
	must(t, os.WriteFile(c.outputs[0].Path, data, 0o600))
	for _, addr := range []string{c.serve(), "local:1"} {
		if failure := c.failure(f, c.request(addr), shuffle.ErrCorrupt); failure.Block.Partition != 2 || failure.Location.Addr != addr {
			t.Error(failure)
		}
	}
}

func TestAnswersThatContradictTheTrackerAreErrors(t *testing.T) {
	c := newCluster(t).add(1, 10, 0, 10)
	f, addr := c.fetcher(fetcher.Options{}), c.serve()
	request := c.request(addr)
	request.Sources[0].Sizes[1] = 20
	if failure := c.failure(f, request, shuffle.ErrCorrupt); failure.Block.Partition != 1 {
		t.Error(failure)
	}
	request = c.request(addr)
	request.Sources[0].Content++
	_ = c.failure(f, request, shuffle.ErrLost)
	request = c.request(addr)
	request.Partitions.End, request.Sources[0].Sizes = 4, nil
	_ = c.failure(f, request, shuffle.ErrInvalid)
}

func TestAHalfReadBlockNeverContinuesWithOtherBytes(t *testing.T) {
	c := newCluster(t).add(1, 3*piece)
	request := c.request(c.serve())
	request.MaxBytes, request.Sources[0].Content = piece, 0
	block, err := c.start(c.fetcher(fetcher.Options{}), request).Next(c.ctx)
	must(t, err)
	old := c.outputs[0]
	c.Add(old.ID, 3*piece)
	must(t, os.Remove(old.Path))
	if got, err := io.ReadAll(block); !errors.Is(err, shuffle.ErrLost) && (err != nil || string(got) != string(old.Blocks[0])) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func TestOutputsWithoutChecksumsNeedConsent(t *testing.T) {
	c := newCluster(t).add(1, 10)
	c.outputs[0].Index.Checksums = nil
	request := c.request(c.serve())
	_ = c.failure(c.fetcher(fetcher.Options{}), request, shuffle.ErrUnsupported)
	c.readAll(c.fetcher(fetcher.Options{SkipChecksums: true}), request)
}

func TestBusyIsRetriedUntilTheTimeout(t *testing.T) {
	c := newCluster(t).add(1, 10)
	var opens atomic.Int64
	c.Before = func(context.Context, shuffle.OutputID) error {
		if opens.Add(1) != 3 {
			return shuffle.ErrBusy
		}
		return nil
	}
	c.readAll(c.fetcher(fetcher.Options{Retries: -1}), c.request(c.serve()))
	_ = c.failure(c.fetcher(fetcher.Options{Timeout: time.Second}), c.request(c.serve()), shuffle.ErrBusy)
}

// liar shakes hands, and answers the first fetch with whatever lie makes of it.
func liar(t *testing.T, lie func(id uint32) []byte) string {
	ln := testenv.Listen(t)
	go func() {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		var in []byte
		for buf := make([]byte, 4096); err == nil; {
			var n int
			n, err = conn.Read(buf)
			in = frames(append(in, buf[:n]...), func(h wire.Header, _, _ []byte) {
				answer, _ := wire.AppendFrame(nil, wire.KindHello, 0, &wire.Hello{Version: 1})
				if h.Kind == wire.KindFetch {
					answer = lie(h.ID)
				}
				_, _ = conn.Write(answer)
			})
		}
	}()
	return ln.Addr().String()
}

func TestAServerThatBreaksTheProtocolIsAnError(t *testing.T) {
	c := newCluster(t).add(1, 10)
	sound := wire.Block{Length: 10, Checksum: c.outputs[0].Index.Checksums[0]}
	data := func(id uint32, d wire.Data, payload int) []byte {
		d.Checksums = true
		frame, _ := wire.AppendFrame(nil, wire.KindData, id, &d)
		return append(frame, make([]byte, payload)...)
	}
	for name, test := range map[string]struct {
		kind shuffle.Kind
		lie  func(uint32) []byte
	}{
		"silence":        {shuffle.ErrLost, func(uint32) []byte { return nil }},
		"half a payload": {shuffle.ErrLost, func(id uint32) []byte { return data(id, wire.Data{Payload: 10, Blocks: []wire.Block{sound}}, 5) }},
		"past the cap": {shuffle.ErrInvalid, func(id uint32) []byte {
			return data(id, wire.Data{Payload: 99, Blocks: []wire.Block{{Length: 99}}}, 99)
		}},
		"short payload":   {shuffle.ErrInvalid, func(id uint32) []byte { return data(id, wire.Data{Payload: 5, Blocks: []wire.Block{sound}}, 5) }},
		"nothing at all":  {shuffle.ErrInvalid, func(id uint32) []byte { return data(id, wire.Data{}, 0) }},
		"another span":    {shuffle.ErrInvalid, func(id uint32) []byte { return data(id, wire.Data{Span: 1}, 0) }},
		"another request": {shuffle.ErrInvalid, func(id uint32) []byte { return data(id+1, wire.Data{}, 0) }},
		"noise":           {shuffle.ErrGarbled, func(uint32) []byte { return testenv.Bytes(1, 100) }},
	} {
		t.Run(name, func(t *testing.T) {
			c := *c
			c.t = t
			options := fetcher.Options{Retries: -1}
			if test.kind == shuffle.ErrLost {
				options.Timeout = 200 * time.Millisecond
			}
			_ = c.failure(c.fetcher(options), c.request(liar(t, test.lie)), test.kind)
		})
	}
}

func TestAFileThatCannotBeWrittenIsAnError(t *testing.T) {
	c := newCluster(t).add(2, 2*piece)
	f, request := c.fetcher(fetcher.Options{}), c.request(c.serve())
	request.OnLost = func(e *shuffle.BlockError) { t.Errorf("the node was blamed: %v", e) }
	for flag, kind := range map[int]shuffle.Kind{os.O_RDONLY: shuffle.ErrIO, os.O_RDWR | os.O_APPEND: shuffle.ErrInvalid} {
		file, err := os.OpenFile(filepath.Join(t.TempDir(), "to"), flag|os.O_CREATE, 0o600)
		must(t, err)
		if _, err := f.FetchTo(c.ctx, request, file); !errors.Is(err, kind) {
			t.Errorf("flag %#x: %v", flag, err)
		}
		must(t, file.Close())
	}
	c.readAll(f, request)
}
