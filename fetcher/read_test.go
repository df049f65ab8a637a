package fetcher_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// distort makes the sizes unknown or wrong, but never calls a block with bytes empty.
func distort(rng *rand.Rand, s *shuffle.Source) {
	switch rng.IntN(4) {
	case 0:
		s.Sizes = nil
	case 1:
		s.Coarse = true
		for i := range s.Sizes {
			s.Sizes[i] = shuffle.SizeOf(pick[int64](rng, 1, 3000, piece-1, piece+1, 5*piece))
		}
	}
	if rng.IntN(4) == 0 {
		s.Content = 0
	}
}

func TestEveryWayOfReadingGivesEachBlockOnce(t *testing.T) {
	c, rng := newCluster(t), rand.New(rand.NewPCG(1, 2))
	const partitions = 6
	for range 8 {
		var lengths []int
		for range partitions {
			lengths = append(lengths, pick(rng, 0, 0, 1, 500, 13000, 70000, 400000, piece, piece+1, 2*piece+piece/2))
		}
		c.add(1, lengths...)
	}
	cuts := 0
	_, cutting := c.serveTapped(func([]byte) bool { cuts++; return cuts%11 == 0 })
	addrs := []string{c.serve(), c.serve(), cutting, "local:1"}

	seeds := uint64(80)
	if testenv.Race || testing.Short() {
		seeds = 24
	}
	for seed := range seeds {
		rng := rand.New(rand.NewPCG(seed, 0))
		f := c.fetcher(fetcher.Options{
			MaxBytesPerAddress: pick[int64](rng, piece, 0), MaxBlocksPerAddress: pick(rng, 1, 3, 0), MaxRequestsPerAddress: pick(rng, 1, 0),
			Local: c.Files, LocalAddr: "local:1", SpillDir: t.TempDir(), Retries: 20,
		})
		start := rng.IntN(partitions)
		request := fetcher.Request{Shuffle: id, Partitions: shuffle.Range{Start: start, End: start + 1 + rng.IntN(partitions-start)}}
		request.InOrder, request.MaxBytes = rng.IntN(2) == 0, pick[int64](rng, piece, piece+5000, 3*piece, 48*piece)
		budget := newBudget(pick[int64](rng, piece, 2*piece, 64*piece))
		if rng.IntN(2) == 0 {
			request.Budget = budget
		}
		for _, m := range rng.Perm(len(c.outputs)) {
			request.Sources = append(request.Sources, c.outputs[m].Source(request.Partitions, pick(rng, addrs...)))
			distort(rng, &request.Sources[len(request.Sources)-1])
		}
		var metrics []fetcher.Metrics
		request.OnFinish = func(m fetcher.Metrics) { metrics = append(metrics, m) }

		[]func(*fetcher.Fetcher, fetcher.Request){c.checkBlocks, c.checkBlocks, c.checkStreams, c.checkFile}[seed%4](f, request)
		if len(metrics) != 1 {
			t.Fatalf("seed %d: OnFinish ran %d times", seed, len(metrics))
		}
		m := metrics[0]
		if m.Err != nil || m.TotalBlocks != int64(c.nonEmpty(request)) || m.RemoteBytes+m.LocalBytes != int64(len(c.bytes(request, -1))) ||
			m.PeakBytesHeld > request.MaxBytes || m.PeakBytesInFlight > request.MaxBytes || budget.add(0) != 0 || t.Failed() {
			t.Fatalf("seed %d: %d bytes of the budget are out; %+v", seed, budget.add(0), m)
		}
		must(t, f.Close())
	}
}

// bytes returns a request's blocks back to back: of one map, or with -1 of all.
func (c *cluster) bytes(request fetcher.Request, only int) (all []byte) {
	for m, o := range c.outputs {
		if only < 0 || only == m {
			all = append(all, slices.Concat(o.Blocks[request.Partitions.Start:request.Partitions.End]...)...)
		}
	}
	return all
}

func (c *cluster) checkBlocks(f *fetcher.Fetcher, request fetcher.Request) {
	order, err := c.drain(c.start(f, request), request)
	must(c.t, err)
	if request.InOrder && !slices.IsSortedFunc(order, func(a, b shuffle.BlockID) int { return cmp.Or(a.Map-b.Map, a.Partition-b.Partition) }) {
		c.t.Errorf("out of order: %v", order)
	}
}

// checkStreams advances the streams in turn, as a merge does.
func (c *cluster) checkStreams(f *fetcher.Fetcher, request fetcher.Request) {
	merge, err := f.Streams(c.ctx, request)
	must(c.t, err)
	defer merge.Close()
	got, buf := make([][]byte, len(merge.Streams)), make([]byte, 1000)
	for open := slices.Clone(merge.Streams); len(open) > 0; {
		open = slices.DeleteFunc(open, func(s *fetcher.Stream) bool {
			n, err := s.Read(buf)
			if got[s.Map] = append(got[s.Map], buf[:n]...); !errors.Is(err, io.EOF) {
				must(c.t, err)
			}
			return err != nil
		})
	}
	for m := range got {
		if !bytes.Equal(got[m], c.bytes(request, m)) {
			c.t.Errorf("the stream of map %d has wrong bytes", m)
		}
	}
}

func (c *cluster) checkFile(f *fetcher.Fetcher, request fetcher.Request) {
	file, err := os.Create(filepath.Join(c.Dir, "fetched"))
	must(c.t, err)
	defer file.Close()
	_, err = file.WriteString("head")
	must(c.t, err)
	places, err := f.FetchTo(c.ctx, request, file)
	must(c.t, err)
	_, err = file.WriteString("tail")
	must(c.t, err)
	got, err := os.ReadFile(file.Name())
	must(c.t, err)
	if string(got) != "head"+string(c.bytes(request, -1))+"tail" || len(places) != c.nonEmpty(request) {
		c.t.Fatalf("the file has wrong bytes, or %d places", len(places))
	}
	for _, p := range places {
		if !bytes.Equal(got[p.Offset:p.Offset+p.Length], c.outputs[p.Block.Map].Blocks[p.Block.Partition]) {
			c.t.Errorf("wrong place: %+v", p)
		}
	}
}

func TestEmptyBlocksNeedNoConnection(t *testing.T) {
	c := newCluster(t).add(5, 0, 0)
	tap, addr := c.serveTapped(nil)
	m := c.readAll(c.fetcher(fetcher.Options{}), c.request(addr))
	if _, _, connections := tap.counts(); connections != 0 || m.Finished.IsZero() {
		t.Errorf("%d connections; %+v", connections, m)
	}
}

func TestASecondPassIsAnErrorAndNoEmptyPartition(t *testing.T) {
	c := newCluster(t).add(1, 10)
	request := c.request(newCluster(t).serve(), c.serve())
	read := c.start(c.fetcher(fetcher.Options{}), request)
	for block, err := range read.All(c.ctx) {
		if must(t, err); block.Location() != request.Sources[0].Locations[1] {
			t.Errorf("it came from %v", block.Location())
		}
	}
	if _, err := c.drain(read, request); !errors.Is(err, shuffle.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestAdvancingSkipsTheRestOfALongBlock(t *testing.T) {
	c := newCluster(t).add(4, 6*piece, 10)
	request := c.request(c.serve())
	request.MaxBytes = 2 * piece
	var previous *fetcher.Block
	blocks := 0
	for block, err := range c.start(c.fetcher(fetcher.Options{}), request).All(c.ctx) {
		must(t, err)
		got, err := block.Next(c.ctx)
		must(t, err)
		if !bytes.HasPrefix(c.outputs[block.ID().Map].Blocks[block.ID().Partition], got) {
			t.Errorf("block %v starts wrong", block.ID())
		}
		previous, blocks = block, blocks+1
	}
	if _, err := previous.Next(c.ctx); blocks != 8 || !errors.Is(err, shuffle.ErrClosed) {
		t.Errorf("%d blocks; a released one gave %v", blocks, err)
	}
}

func TestRetainedBlocksKeepTheirBytesAndTheirBudget(t *testing.T) {
	c := newCluster(t).add(3, 100, 200, 2*piece+1).add(20, 0, piece/2, 0)
	request, budget := c.request(c.serve()), newBudget(5*piece)
	request.Budget, request.InOrder = budget, true
	read := c.start(c.fetcher(fetcher.Options{}), request)
	var held []*fetcher.Block
	release := func() {
		for _, block := range held {
			got, err := block.Bytes(c.ctx)
			if must(t, err); !bytes.Equal(got, c.outputs[block.ID().Map].Blocks[block.ID().Partition]) {
				t.Errorf("retained block %v changed", block.ID())
			}
			block.Release()
		}
		held = nil
	}
	blocks, full := 0, 0
	retry := func(call func() error) error {
		err := call()
		if errors.Is(err, shuffle.ErrLimit) {
			full++
			release()
			return call()
		}
		return err
	}
	for ; ; blocks++ {
		var block *fetcher.Block
		if err := retry(func() (err error) { block, err = read.Next(c.ctx); return err }); errors.Is(err, io.EOF) {
			break
		} else {
			must(t, err)
		}
		must(t, retry(func() error { return block.Retain(c.ctx) }))
		held = append(held, block)
	}
	if blocks != 29 || full == 0 || budget.add(0) == 0 || read.Metrics().PeakBytesHeld > 5*piece {
		t.Errorf("%d blocks, full %d times, %d bytes out; %+v", blocks, full, budget.add(0), read.Metrics())
	}
	if release(); budget.add(0) != 0 {
		t.Errorf("%d bytes were not given back", budget.add(0))
	}
}

func TestABlockTooLongToHoldCanStillBeStreamed(t *testing.T) {
	c := newCluster(t).add(1, 3*piece)
	request := c.request(c.serve())
	request.MaxBytes = 3 * piece
	block, err := c.start(c.fetcher(fetcher.Options{}), request).Next(c.ctx)
	must(t, err)
	if _, err := block.Bytes(c.ctx); !errors.Is(err, shuffle.ErrLimit) {
		t.Fatalf("got %v", err)
	}
	var got bytes.Buffer
	if _, err := block.WriteTo(&got); err != nil || !bytes.Equal(got.Bytes(), c.outputs[0].Blocks[0]) {
		t.Errorf("streamed %d bytes: %v", got.Len(), err)
	}
}

func TestReadsStartAtDifferentNodes(t *testing.T) {
	c := newCluster(t).add(4, piece)
	request, f := c.request(), c.fetcher(fetcher.Options{})
	for m := range request.Sources {
		request.Sources[m].Locations = []shuffle.Location{{Addr: c.serve()}}
	}
	request.MaxBytes = piece
	first := map[int]bool{}
	for range 200 {
		for block, err := range c.start(f, request).All(c.ctx) {
			must(t, err)
			first[block.ID().Map] = true
			break
		}
		if len(first) == 4 {
			return
		}
	}
	t.Errorf("reads began only with maps %v", first)
}

func TestOneCallsContextDoesNotEndTheRead(t *testing.T) {
	c, gate := newCluster(t).add(2, 100), make(chan struct{})
	c.Before = func(context.Context, shuffle.OutputID) error { <-gate; return nil }
	request := c.request(c.serve())
	read := c.start(c.fetcher(fetcher.Options{}), request)
	ended, cancel := context.WithCancel(c.ctx)
	cancel()
	_, err := read.Next(ended)
	close(gate)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	_, err = c.drain(read, request)
	must(t, err)
	if m := read.Metrics(); m.FetchWait <= 0 || m.RemoteFetchTime <= 0 || len(m.Addresses) != 1 || m.Addresses[0].Bytes != 200 || read.Attempts()[1] != 3 {
		t.Errorf("%+v", m)
	}
}

func TestBadRequestsAndOptionsAreRefused(t *testing.T) {
	c := newCluster(t).add(2, 1, 1)
	f := c.fetcher(fetcher.Options{})
	for name, spoil := range map[string]func(*fetcher.Request){
		"a map twice":       func(r *fetcher.Request) { r.Sources[1].Map = 0 },
		"negative map":      func(r *fetcher.Request) { r.Sources[1].Map = -1 },
		"no address":        func(r *fetcher.Request) { r.Sources[1].Locations = nil },
		"too few sizes":     func(r *fetcher.Request) { r.Sources[1].Sizes = r.Sources[1].Sizes[:1] },
		"no partitions":     func(r *fetcher.Request) { r.Partitions = shuffle.Range{} },
		"bad app":           func(r *fetcher.Request) { r.Shuffle.App = "../x" },
		"less than a piece": func(r *fetcher.Request) { r.MaxBytes = piece - 1 },
		"tiny budget":       func(r *fetcher.Request) { r.Budget = shuffle.NewBudget(100) },
	} {
		request := c.request("127.0.0.1:1")
		spoil(&request)
		if _, err := f.Fetch(c.ctx, request); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, options := range []fetcher.Options{{MaxBytesPerAddress: piece - 1}, {MaxBlocksPerAddress: -1}, {Local: c.Files}} {
		if _, err := fetcher.New(options); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

func TestCloseEndsReadsAndLeavesNoDescriptor(t *testing.T) {
	c := newCluster(t).add(8, 2*piece)
	before := testenv.Descriptors(t)
	server := c.serveOn(testenv.Listen(t))
	f := c.fetcher(fetcher.Options{Local: c.Files, LocalAddr: "local:1"})
	c.checkFile(f, c.request(server.Addr().String()))
	remote, local := c.start(f, c.request(server.Addr().String())), c.start(f, c.request("local:1"))
	must(t, errors.Join(f.Close(), server.Close()))
	_, err1 := remote.Next(c.ctx)
	_, err2 := local.Next(c.ctx)
	_, err3 := f.Fetch(c.ctx, c.request("local:1"))
	for _, err := range []error{err1, err2, err3} {
		if !errors.Is(err, shuffle.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	if after := testenv.Descriptors(t); after > before {
		t.Errorf("%d descriptors, up from %d", after, before)
	}
}

func TestBlocksCostNoAllocation(t *testing.T) {
	if testenv.Race || !testenv.LoopsRead(t, t.TempDir()) {
		t.Skip("pools drop buffers at random under the race detector, and disk workers allocate")
	}
	for _, size := range []int{512, 20000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			const maps = 1000
			c := newCluster(t).add(maps, size)
			f, request := c.fetcher(fetcher.Options{}), c.request(c.serve())
			read := func() {
				for _, err := range c.start(f, request).All(c.ctx) {
					must(t, err)
				}
			}
			read()
			// Client and server together, the cost of starting each read included.
			if perBlock := testing.AllocsPerRun(20, read) / maps; perBlock > 0.25 {
				t.Errorf("%.2f allocations for each block", perBlock)
			}
		})
	}
}

func TestSmallBlocksOfManyMapsComeInAFewFrames(t *testing.T) {
	const maps = 500
	c := newCluster(t).add(maps, 1000)
	if !testenv.LoopsRead(t, c.Dir) {
		t.Skip("here each block is answered when a worker has read it")
	}
	tap, addr := c.serveTapped(nil)
	f, request := c.fetcher(fetcher.Options{}), c.request(addr)
	c.readAll(f, request) // loads the indexes
	before := tap.frames.Load()
	c.readAll(f, request)
	if frames := tap.frames.Load() - before; frames > maps/10 {
		t.Errorf("%d frames for %d blocks", frames, maps)
	}
}
