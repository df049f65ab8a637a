package spark

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

func TestEveryFormOfFetch(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		a, b := r.write(5, 0, 512, 0, 20<<10, 1<<20+5, 1, 0), r.write(1<<32, 7, 0, 9, 0, 0, 0, 0)
		cached := testenv.Bytes(1, 300<<10)
		testenv.Must(t, r.layout.WriteFile("rdd_2_3", cached))
		testenv.Must(t, r.layout.WriteFile("rdd_4_0", nil))
		c := r.dial()

		r.want(c, request([]int64{5, 1 << 32}, 0, 1, 2, 3, 4, 5, 6), slices.Concat(a, b)...)
		r.want(c, &wire.FetchBlocks{App: "app", Executor: "1", Maps: []int64{9, 5, 9, 1 << 32}, Counts: []int32{0, 2, 0, 1}, Partitions: []int32{3, 1, 2}}, a[3], a[1], b[2])
		r.want(c, &wire.OpenBlocks{App: "app", Executor: "1", Blocks: []string{"shuffle_0_5_4", "shuffle_0_4294967296_0"}}, a[4], b[0])
		r.want(c, &wire.OpenBlocks{App: "app", Executor: "1", Blocks: []string{"rdd_4_0", "rdd_2_3"}}, nil, cached)
		r.want(c, request(nil))
		for start := range int32(8) {
			for end := start; end <= 7; end++ {
				batch := request([]int64{5, 1 << 32}, start, end)
				batch.Batch = true
				r.want(c, batch, bytes.Join(a[start:end], nil), bytes.Join(b[start:end], nil))
			}
		}
	})
}

func TestCountersShowThePath(t *testing.T) {
	r := start(t, setup{})
	r.want(r.dial(), one(0, 0, 1), r.write(0, 512, 1<<20)...)
	testenv.Until(t, "the bytes are counted", func() bool { return r.engine.Stats().Sent.Total().Bytes == 2*(512+1<<20) })
	stats := r.engine.Stats()
	if spark := stats.Protocols[1]; spark.Name != "spark" || spark.Sent.Total().Blocks != 4 || stats.Apps[0].Name != "app" {
		t.Errorf("%+v", stats)
	}
	if runtime.GOOS == "linux" && stats.Sent.Copy.Bytes == 0 && stats.Sent.ZeroCopy().Bytes != 2<<20 {
		t.Errorf("%+v", stats.Sent)
	}
}

func TestRandomFetchesShareAConnection(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		var outputs [][][]byte
		for m := range int64(12) {
			outputs = append(outputs, r.write(m, 0, 1, 500, 5000, 13_000, 70_000, 0, 300_000))
		}
		c := r.dial()
		var tasks sync.WaitGroup
		for seed := range 60 {
			maps := rapid.SliceOfN(rapid.Int64Range(0, 11), 0, 8).Example(seed)
			partitions := rapid.SliceOfN(rapid.Int32Range(0, 7), 0, 4).Example(seed)
			var want [][]byte
			for _, m := range maps {
				for _, p := range partitions {
					want = append(want, outputs[m][p])
				}
			}
			tasks.Go(func() { r.want(c, request(maps, partitions...), want...) })
		}
		tasks.Wait()
	})
}

func TestFailuresAreForWhatIsGone(t *testing.T) {
	onBothDrivers(t, setup{}, func(t *testing.T, r *rig) {
		sound := r.write(0, 100, 100)
		r.write(1, 100, 100)
		data, _ := r.paths(1)
		testenv.Must(t, os.Truncate(data, 150))
		open := func(blocks ...string) wire.Message {
			return &wire.OpenBlocks{App: "app", Executor: "1", Blocks: blocks}
		}
		backwards := one(0, 2, 1)
		backwards.Batch = true
		c := r.dial()
		for _, bad := range []struct {
			request wire.Message
			phrase  string
		}{
			{&wire.FetchBlocks{App: "app", Executor: "2"}, "Executor is not registered"},
			{&wire.FetchBlocks{App: "../app", Executor: "1\x00"}, "Executor is not registered"},
			{one(7, 0), "Failed to open file"},
			{one(-1, 0), "Failed to open file"},
			{one(1, 1), "has 150 bytes, but its index says 200"},
			{one(0, 2), "IndexOutOfBounds"},
			{one(0, -1), "IndexOutOfBounds"},
			{one(0, 1<<31-1), "IndexOutOfBounds"},
			{backwards, "IndexOutOfBounds"},
			{open("rdd_1_1"), "block rdd_1_1"},
			{open("rdd_1_1/../../x"), "neither"},
			{open("shuffle_0_0_0_1"), "neither"},
			{open("shuffle_0_0_0", "rdd_0_0"), "cannot share"},
			{open("shuffle_0_0_0", "shuffle_1_0_0"), "cannot share"},
		} {
			r.wantFetchFailure(c, bad.request, bad.phrase)
		}
		r.want(c, one(0, 0, 1), sound...)
	})
}

func TestChunksGoInOrderAndOnce(t *testing.T) {
	r := start(t, setup{})
	blocks, c, other := r.write(0, 10, 10), r.raw(), r.raw()
	id := c.open(one(0, 0, 1))
	other.send(chunkRequest(id, 0))
	other.expect(wire.ChunkFailure, "is closed")
	c.send(chunkRequest(id, 1))
	c.expect(wire.ChunkFailure, "out-of-order")
	c.send(chunkRequest(id, 0))
	c.expect(wire.ChunkSuccess, string(blocks[0]))
	c.send(streamRequest(id, 1), streamRequest(id, 1), header(wire.Header{Type: wire.StreamRequest, Name: []byte("/etc/passwd")}))
	c.expect(wire.StreamResponse, string(blocks[1]))
	c.expect(wire.StreamFailure, "is closed")
	c.expect(wire.StreamFailure, "names no chunk")
}

// Spark matches the answers to StreamRequests by position, across streams.
func TestStreamAnswersWaitForAColdOne(t *testing.T) {
	gate := make(chan struct{})
	onBothDrivers(t, setup{beforeOpen: func(_ context.Context, f sparkstore.File) error {
		if f.Map == 1 {
			<-gate
		}
		return nil
	}}, func(t *testing.T, r *rig) {
		hot, cold := r.write(0, 100, 200), r.write(1, 300)
		r.want(r.dial(), one(0, 0, 1), hot...)
		c := r.raw()
		first, second := c.open(one(1, 0)), c.open(one(0, 1))
		c.send(streamRequest(first, 0), streamRequest(99, 0), streamRequest(second, 0))
		gate <- struct{}{}
		c.expect(wire.StreamResponse, string(cold[0]))
		c.expect(wire.StreamFailure, "is closed")
		c.expect(wire.StreamResponse, string(hot[1]))
	})
}

func TestBlockOf2600MB(t *testing.T) {
	if testing.Short() || runtime.GOOS == "windows" {
		t.Skip("reads a sparse file of 2.6 GB")
	}
	const size, mark = 2_600_000_000, "the end"
	r := start(t, setup{})
	index := make([]byte, 8)
	for _, offset := range []uint64{size, 2 * size, 2 * size, 2*size + 3} { // the last are past 32 bits too
		index = binary.BigEndian.AppendUint64(index, offset)
	}
	dataName, indexName := sparkclient.MapFiles(0, 0)
	testenv.Must(t, r.layout.WriteFile(indexName, index))
	testenv.Must(t, r.layout.WriteFile(dataName, nil))
	file, err := os.OpenFile(r.layout.Path(dataName), os.O_WRONLY, 0)
	testenv.Must(t, err)
	_, err = file.WriteAt([]byte(mark+"abc"), 2*size-int64(len(mark)))
	testenv.Must(t, err)
	testenv.Must(t, file.Close())

	c := r.dial()
	var got, zeros int64
	var tail []byte
	testenv.Must(t, c.FetchStreams(r.ctx, one(0, 1), func(p sparkclient.Part) error {
		got, zeros = got+int64(len(p.Data)), zeros+int64(bytes.Count(p.Data, []byte{0}))
		tail = append(tail[max(0, len(tail)-len(mark)):], p.Data[max(0, len(p.Data)-len(mark)):]...)
		if queued := r.engine.Stats().QueuedBytes; queued > 4<<20 {
			return fmt.Errorf("the server holds %d bytes", queued)
		}
		return nil
	}))
	if got != size || zeros != size-int64(len(mark)) || !bytes.HasSuffix(tail, []byte(mark)) {
		t.Errorf("%d bytes, %d of them zero, ending in %q", got, zeros, tail)
	}
	_, err = r.collect(c.Fetch, one(0, 1))
	wantFailure(t, err, "maxRemoteBlockSizeFetchToMem")
	batch := one(0, 2, 4)
	batch.Batch = true
	r.want(c, batch, []byte("abc"))
}

// smallBlocks returns a function that fetches one block of each of so many maps.
func smallBlocks(tb testing.TB, maps, size int) (*rig, func()) {
	r := start(tb, setup{})
	ids := make([]int64, maps)
	for m := range ids {
		ids[m] = int64(m)
		r.write(ids[m], size, size)
	}
	c, m := r.dial(), request(ids, 1)
	fetch := func() { testenv.Must(tb, c.Fetch(r.ctx, m, func(sparkclient.Part) error { return nil })) }
	fetch()
	return r, fetch
}

func TestNoAllocationForAChunk(t *testing.T) {
	const maps = 400
	r, fetch := smallBlocks(t, maps, 512)
	before := r.engine.Stats().Disks[0].Finished
	allocs := testing.AllocsPerRun(20, fetch)
	if r.engine.Stats().Disks[0].Finished-before > 10*maps {
		t.Skip("this file system does not tell what is in memory, so every block goes to a worker")
	}
	if allocs > maps/4 {
		t.Errorf("%v allocations, in client and server, for %d blocks", allocs, maps)
	}
}

func BenchmarkFetch(b *testing.B) {
	const maps = 1000
	for _, size := range []int{512, 4 << 10, 64 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			_, fetch := smallBlocks(b, maps, size)
			b.SetBytes(maps * int64(size))
			b.ReportAllocs()
			for b.Loop() {
				fetch()
			}
			b.ReportMetric(float64(maps*b.N)/b.Elapsed().Seconds(), "blocks/s")
		})
	}
}
