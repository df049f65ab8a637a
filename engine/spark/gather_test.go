package spark

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

// gatherOf asks for partitions of some maps of one executor.
func gatherOf(executor string, start, end int32, maps ...int64) *wire.Gather {
	return &wire.Gather{App: "app", Start: start, End: end, ChunkBytes: 1 << 30, Executors: []wire.ExecutorMaps{{Executor: executor, Maps: maps}}}
}

// wantGathered reads by both kinds of request. A nil in want is a map that must be missing.
func (r *rig) wantGathered(c *sparkclient.Conn, m *wire.Gather, want ...[]byte) (reply *wire.Gathered) {
	r.tb.Helper()
	lengths := make([]int64, len(want))
	for i, b := range want {
		lengths[i] = int64(len(b))
		if b == nil {
			lengths[i] = wire.Missing
		}
	}
	for _, byName := range []bool{true, false} {
		chunks, err := r.collect(func(ctx context.Context, _ wire.Message, visit func(sparkclient.Part) error) (err error) {
			reply, err = c.Gather(ctx, m, byName, visit)
			return err
		}, m)
		if err != nil || !slices.Equal(reply.Lengths, lengths) || !bytes.Equal(bytes.Join(chunks, nil), bytes.Join(want, nil)) {
			r.tb.Errorf("got %.300v, %v; want the bytes of lengths %.300v", fmt.Sprint(reply), err, fmt.Sprint(lengths))
			return new(wire.Gathered)
		}
		first := int32(0)
		for i, end := range reply.ChunkEnds {
			members := slices.DeleteFunc(slices.Clone(want[first:end]), func(b []byte) bool { return len(b) == 0 })
			if !bytes.Equal(chunks[i], bytes.Join(members, nil)) || len(members) == 0 || len(members) > 1 && len(chunks[i]) > int(min(m.ChunkBytes, maxChunkBytes)) {
				r.tb.Errorf("chunk %d has %d bytes, for %d maps in [%d, %d)", i, len(chunks[i]), len(members), first, end)
			}
			first = end
		}
	}
	return reply
}

func joined(blocks [][]byte) []byte { return append([]byte{}, bytes.Join(blocks, nil)...) }

func TestProbeTellsTheFeatures(t *testing.T) {
	for want, s := range map[wire.Service]setup{
		{Features: wire.FeatureGather}: {},
		{Features: wire.FeatureGather | wire.FeatureUploads | wire.FeatureLeases, LeaseMillis: 600_000}: {uploads: true},
	} {
		r := start(t, s)
		var got wire.Service
		if err := r.dial().Call(r.ctx, &wire.Probe{}, &got); err != nil || got != want {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

// Readers share a connection, and mix two executors with uploads and with plain fetches.
func TestGatherJoinsAnyMaps(t *testing.T) {
	t.Run("ample", func(t *testing.T) { gatherAnyMaps(t, engine.Options{}) })
	t.Run("few files and indexes", func(t *testing.T) { gatherAnyMaps(t, engine.Options{MaxOpenFiles: 2, MaxIndexBytes: 8 << 10}) })
}

func gatherAnyMaps(t *testing.T, options engine.Options) {
	onBothDrivers(t, setup{uploads: true, engine: options}, func(t *testing.T, r *rig) {
		const maps, partitions = 60, 4
		random, c := rand.New(rand.NewPCG(1, 2)), r.dial()
		layouts := []sparkclient.Layout{r.layout, r.register("app", "2", r.roots[1])}
		executors, blocks := []string{"1", "2", uploader}, make([][][]byte, maps)
		for m := range blocks {
			for p := range partitions {
				size := []int{0, 1, 570, 9000, 32 << 10, 32<<10 + 1, 150_000}[random.IntN(7)]
				blocks[m] = append(blocks[m], testenv.Bytes(uint64(m*partitions+p), size))
			}
			if m%3 == 2 {
				testenv.Must(t, r.upload(c, attempt, 0, int64(m), blocks[m]))
			} else {
				testenv.Must(t, layouts[m%3].WriteMap(0, int64(m), partitions, func(p int) []byte { return blocks[m][p] }))
			}
		}
		var readers sync.WaitGroup
		for seed := range uint64(8) {
			readers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 3))
				start := random.Int32N(partitions)
				m := &wire.Gather{App: "app", Start: start, End: start + 1 + random.Int32N(partitions-start), ChunkBytes: 1 << random.IntN(24)}
				var want [][]byte
				for _, id := range random.Perm(maps)[:maps-10] {
					m.Executors = append(m.Executors, wire.ExecutorMaps{Executor: executors[id%3], Maps: []int64{int64(id)}})
					want = append(want, joined(blocks[id][m.Start:m.End]))
				}
				r.wantGathered(c, m, want...)
				r.want(c, one(3, 1), blocks[3][1])
			})
		}
		readers.Wait()
		testenv.Until(t, "no memory is held", func() bool { return r.protocol.streamBytes.Load() == 0 && r.engine.Stats().QueuedBytes == 0 })
	})
}

func TestGatherSendsFewChunksAndCopiesOnlySmallBlocks(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		var maps []int64
		var small [][]byte
		for m := range int64(400) {
			maps, small = append(maps, m), append(small, r.write(m, 570)[0])
		}
		c := r.dial()
		if reply := r.wantGathered(c, gatherOf("1", 0, 1, maps...), small...); len(reply.ChunkEnds) != 1 {
			t.Errorf("400 small blocks came in %d chunks", len(reply.ChunkEnds))
		}
		// The client allows 1 GiB, as if Spark's estimates were far too low.
		large := [][]byte{r.write(500, 3<<20)[0], r.write(501, 1<<20)[0], r.write(502, 5<<20)[0], r.write(503, 1<<20)[0]}
		if reply := r.wantGathered(c, gatherOf("1", 0, 1, 500, 501, 502, 503), large...); !slices.Equal(reply.ChunkEnds, []int32{2, 3, 4}) {
			t.Errorf("the chunks end at %v", reply.ChunkEnds)
		}
		want := engine.Traffic{Blocks: 2 * 404, Bytes: 2 * (400*570 + 10<<20)}
		testenv.Until(t, "all is counted", func() bool { return r.engine.Stats().Sent.Total() == want })
		stats := r.engine.Stats()
		if runtime.GOOS == "linux" && strings.HasSuffix(t.Name(), "loop") && stats.Sent.ZeroCopy().Bytes != 20<<20 || stats.Protocols[1].Runs != 2*4 {
			t.Errorf("sent %+v in %d runs", stats.Sent, stats.Protocols[1].Runs)
		}
	})
}

func TestGatherNamesTheMapsThatAreMissing(t *testing.T) {
	onBothDrivers(t, setup{uploads: true}, func(t *testing.T, r *rig) {
		a, b, c := r.write(1, 10, 20), r.write(2, 30, 0), r.dial()
		r.write(4, 5) // it lacks the partition
		m := gatherOf("1", 1, 2, 1, 3, 2, 4)
		m.Executors = append(m.Executors, wire.ExecutorMaps{Executor: "9", Maps: []int64{1, 2}}, wire.ExecutorMaps{Executor: uploader, Maps: []int64{1, -1}})
		if reply := r.wantGathered(c, m, a[1], nil, []byte{}, nil, nil, nil, nil, nil); !strings.Contains(reply.Error, "shuffle_0_3_1: ") {
			t.Errorf("the error is %q", reply.Error)
		}
		if reply := r.wantGathered(c, gatherOf("9", 0, 1, 1), nil); reply.Stream != 0 || !strings.Contains(reply.Error, "Executor is not registered") {
			t.Errorf("got %+v", reply)
		}
		r.wantGathered(c, gatherOf("1", 0, 1))
		r.wantGathered(c, gatherOf("1", 0, 1, 2), b[0])

		wantFailure(t, c.Call(r.ctx, gatherOf("1", 1, 1, 1), nil), "needs a partition")
		wantFailure(t, c.Call(r.ctx, gatherOf("1", 0, 1, make([]int64, wire.MaxGatherMaps+1)...), nil), "may name 65536 maps")
	})
}

func (c *raw) gather(m *wire.Gather) (reply wire.Gathered) {
	c.tb.Helper()
	c.send(rpc(m))
	testenv.Must(c.tb, reply.Decode(c.expect(wire.RPCResponse, "")))
	return reply
}

func TestGatherOfTheMostMaps(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		block, c := r.write(0, 3)[0], r.raw()
		reply := c.gather(gatherOf("1", 0, 1, make([]int64, wire.MaxGatherMaps)...))
		var got []byte
		for i := range reply.ChunkEnds {
			c.send(chunkRequest(reply.Stream, int32(i)))
			got = append(got, c.expect(wire.ChunkSuccess, "")...)
		}
		if !bytes.Equal(got, bytes.Repeat(block, wire.MaxGatherMaps)) || len(reply.ChunkEnds) != 32 {
			t.Errorf("got %d bytes in %d chunks", len(got), len(reply.ChunkEnds))
		}
	})
}

func TestMapThatChangesAfterItWasMeasuredFailsOnlyItsChunk(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		for m := range int64(4) {
			r.write(m, 40_000)
		}
		last, c, m := r.write(4, 50_000)[0], r.raw(), gatherOf("1", 0, 1, 0, 1, 2, 3, 4)
		m.ChunkBytes = 80_000
		reply := c.gather(m)
		lost, _ := sparkclient.MapFiles(0, 1)
		_, err := r.dial().Remove(r.ctx, "app", "1", lost)
		testenv.Must(t, err)
		r.write(2, 39_999)
		c.send(streamRequest(reply.Stream, 0), streamRequest(reply.Stream, 1), streamRequest(reply.Stream, 2))
		c.expect(wire.StreamFailure, "shuffle_0_1_0")
		c.expect(wire.StreamFailure, "now has 39999")
		c.expect(wire.StreamResponse, string(last))
	})
}

func TestUnreadGatherIsFreed(t *testing.T) {
	onBothDrivers(t, setup{Options: Options{MaxStreamBytes: 1 << 20}}, func(t *testing.T, r *rig) {
		r.write(0, 10)
		c, m := r.raw(), gatherOf("1", 0, 1, make([]int64, 8000)...)
		for range 3 {
			reply := c.gather(m)
			c.send(rpc(&wire.CloseStream{Stream: reply.Stream}), chunkRequest(reply.Stream, 0))
			c.expect(wire.RPCResponse, "")
			c.expect(wire.ChunkFailure, "is closed")
		}
		c.gather(m)
		c.send(rpc(m)) // two do not fit
		c.expectEnd()
	})
}

func TestGatherWhenMemoryIsLow(t *testing.T) {
	const limit = 64 << 10
	onBothDrivers(t, setup{engine: engine.Options{MaxQueuedBytes: limit}}, func(t *testing.T, r *rig) {
		block, m := r.write(0, 10_000)[0], gatherOf("1", 0, 1, make([]int64, 24)...)
		early := r.raw()
		planned := early.gather(m)
		for range 6 { // messages that are never finished take memory
			r.raw().send(header(wire.Header{Type: wire.RPCRequest, BodyLen: 60_000}), make([]byte, 50_000))
		}
		testenv.Until(t, "memory is far over its limit", func() bool { return r.engine.Stats().QueuedBytes > 3*limit })

		reply := r.wantGathered(r.dial(), m, slices.Repeat([][]byte{block}, 24)...)
		if len(planned.ChunkEnds) != 1 || len(reply.ChunkEnds) != 8 {
			t.Errorf("%d chunks before, and %d now", len(planned.ChunkEnds), len(reply.ChunkEnds))
		}
		early.send(chunkRequest(planned.Stream, 0))
		early.expectEnd() // so that the reader tries again, with small chunks
	})
}

func TestGatherThatWaitsForADiskHoldsUpNoOtherAnswer(t *testing.T) {
	for _, fault := range []error{nil, shuffle.ErrIO.Errorf("the disk is sick")} {
		var slow sync.RWMutex
		var failing error
		s := setup{beforeOpen: func(_ context.Context, f sparkstore.File) error {
			if f.Map != 1 {
				return nil
			}
			slow.RLock()
			defer slow.RUnlock()
			return failing
		}}
		onBothDrivers(t, s, func(t *testing.T, r *rig) {
			slow.Lock()
			failing = nil
			slow.Unlock()
			a, b, c := r.write(0, 100_000)[0], r.write(1, 100)[0], r.raw()
			reply := c.gather(gatherOf("1", 0, 1, 0, 1))
			r.engine.Forget(shuffle.AppScope("app"))
			slow.Lock()
			failing = fault
			c.send(chunkRequest(reply.Stream, 0))
			c.send(chunkRequest(c.open(one(0, 0)), 0))
			c.expect(wire.ChunkSuccess, string(a))
			slow.Unlock()
			if fault == nil {
				c.expect(wire.ChunkSuccess, string(a)+string(b))
			} else {
				c.expectEnd() // so that the reader tries again
			}
			_ = c.Close()
			r.engine.Forget(shuffle.AppScope("app"))
			data, _ := r.paths(0)
			testenv.Until(t, "the run's file is closed", func() bool { return !isOpen(data) })
		})
	}
}

// isOpen reports whether this process has a file open, where /proc can tell.
func isOpen(path string) bool {
	entries, _ := os.ReadDir("/proc/self/fd")
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		target, _ := os.Readlink("/proc/self/fd/" + e.Name())
		return target == path
	})
}

// BenchmarkGather reads what BenchmarkFetch does.
func BenchmarkGather(b *testing.B) {
	const maps = 1000
	for _, size := range []int{512, 4 << 10, 64 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			r, _ := smallBlocks(b, maps, size)
			c, m := r.dial(), gatherOf("1", 1, 2)
			for id := range int64(maps) {
				m.Executors[0].Maps = append(m.Executors[0].Maps, id)
			}
			b.SetBytes(maps * int64(size))
			b.ReportAllocs()
			for b.Loop() {
				_, err := c.Gather(r.ctx, m, false, func(sparkclient.Part) error { return nil })
				testenv.Must(b, err)
			}
			b.ReportMetric(float64(maps*b.N)/b.Elapsed().Seconds(), "blocks/s")
		})
	}
}
