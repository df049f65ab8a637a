package engine_test

import (
	"bytes"
	"context"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A memoryStore keeps small outputs in memory, and counts the calls of Open.
type memoryStore struct {
	*blockstore.Store
	opens atomic.Int32
}

func (s *memoryStore) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	s.opens.Add(1)
	return s.Store.Open(ctx, id)
}

func (r *rig) startMemory() *memoryStore {
	store, err := blockstore.Open(r.ctx, blockstore.Options{Dirs: []string{r.TempDir()}, Private: true, MemoryBytes: 16 << 20, MinFree: -1})
	must(r, err)
	r.Cleanup(func() { must(r, store.Close()) })
	s := &memoryStore{Store: store}
	r.engine, err = engine.Start(testenv.Listen(r), engine.Options{Resolver: s, Portable: r.portable})
	must(r, err)
	r.Cleanup(func() { must(r, r.engine.Close()) })
	return s
}

func (s *memoryStore) put(t *testing.T, mapIndex int, lengths ...int) (blocks [][]byte, status shuffle.MapStatus) {
	w, err := s.Create(t.Context(), id.Output(mapIndex, 0), blockstore.WriterOptions{Partitions: len(lengths)})
	must(t, err)
	for p, n := range lengths {
		blocks = append(blocks, testenv.Bytes(uint64(mapIndex<<8+p+n), n))
		must(t, w.Append(p, blocks[p]))
	}
	commit, err := w.Commit(t.Context())
	must(t, err)
	return blocks, commit.Status
}

func TestOutputInMemoryIsServedAndNotKept(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		s := r.startMemory()
		c := r.connect()
		blocks, status := s.put(r.T, 0, 1, 0, 3000, 40_000, 900_000)
		span := wire.Span{Content: status.Content, Count: 1, Cap: piece}
		for p, block := range blocks {
			span.Partition = p
			c.fetch(span)
			c.expect(block)
			c.write(c.frame(wire.KindFetch, &wire.Fetch{Shuffle: id, Flags: wire.FetchVerify, Spans: []wire.Span{span}}))
			c.expect(block)
		}
		if cache := r.engine.Stats().Cache; s.opens.Load() > 0 || cache.Files > 0 || cache.Indexes > 0 {
			r.Errorf("%d calls of Open; the cache has %+v", s.opens.Load(), cache)
		}

		// The engine is not told of the removal.
		data := weak.Make(&s.InMemory(id.Output(0, 0)).Data()[0])
		_, err := s.Remove(r.ctx, shuffle.OutputScope(id.Output(0, 0)))
		must(r, err)
		testenv.Until(r, "the memory is freed", func() bool {
			runtime.GC()
			return data.Value() == nil
		})
		c.fetch(span)
		c.expectError(shuffle.ErrLost)
		blocks, _ = s.put(r.T, 0, 5, 5, 5, 5, 5)
		c.fetch(span)
		c.expectError(shuffle.ErrLost)
		span.Content = 0
		c.fetch(span)
		c.expect(blocks[span.Partition])
	})
}

func TestReadMixesMemoryAndDisk(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		s := r.startMemory()
		addr := r.engine.Addr().String()
		request := fetcher.Request{Shuffle: id, Partitions: shuffle.Range{End: 3}}
		var want [][][]byte
		for m := range 24 {
			sizes := [][]int{{100, 0, 100}, {5000, 5000, piece}, {50_000, 0, 0}, {0, 0, 0}, {900_000, 1, 1}, {3000, piece, 1}}[m%6]
			blocks, status := s.put(r.T, m, sizes...)
			want = append(want, blocks)
			request.Sources = append(request.Sources, shuffle.Source{Map: m, Content: status.Content, Sizes: status.Sizes, Locations: []shuffle.Location{{Addr: addr}}})
		}
		for _, options := range []fetcher.Options{{}, {Local: s, LocalAddr: addr}} {
			f, err := fetcher.New(options)
			must(r, err)
			for _, partitions := range []shuffle.Range{{End: 3}, {End: 1}, {End: 1}} {
				readAndCompare(r, f, request, partitions, want)
			}
			must(r, f.Close())
		}
	})
}

func readAndCompare(r *rig, f *fetcher.Fetcher, request fetcher.Request, partitions shuffle.Range, want [][][]byte) {
	request.Partitions = partitions
	request.Sources = append([]shuffle.Source(nil), request.Sources...)
	left := 0
	for m := range request.Sources {
		request.Sources[m].Sizes = request.Sources[m].Sizes[:partitions.End]
		for _, block := range want[m][:partitions.End] {
			left += len(block)
		}
	}
	read, err := f.Fetch(r.ctx, request)
	must(r, err)
	defer read.Close()
	for block, err := range read.All(r.ctx) {
		must(r, err)
		got, err := block.Bytes(r.ctx)
		if err != nil || !bytes.Equal(got, want[block.ID().Map][block.ID().Partition]) {
			r.Fatalf("block %v has other bytes: %v", block.ID(), err)
		}
		left -= len(got)
	}
	if left != 0 {
		r.Fatalf("%d bytes are missing", left)
	}
}
