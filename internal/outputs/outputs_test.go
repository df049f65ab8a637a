package outputs

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestATableSaysWhatItsIndexDid(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var index shuffle.Index
		var end int64
		for range 1 + rng.IntN([]int{8, 8, 3 * pagePartitions}[seed%3]) {
			if seed%2 == 1 {
				end = rng.Int64N(1 << 30) // anywhere, as in a caller's own file
			}
			block := shuffle.Extent{Offset: end, Length: []int64{0, 1, 5000, shuffle.PieceSize, shuffle.PieceSize + 1, 3 << 30}[rng.IntN(5+int(seed%5)/4)]}
			index.Blocks, end = append(index.Blocks, block), end+block.Length
			for range block.Pieces() {
				index.Checksums = append(index.Checksums, rng.Uint32())
			}
		}
		var e entry
		e.setIndex(&index)
		table, sums := Table{Partitions: e.partitions, Checksums: e.checksums}, index.Checksums
		for n := range e.pages {
			table.pages = append(table.pages, newPage(e.slice(&index, 0, n)))
		}
		for p, want := range index.Blocks {
			if got := table.Block(p); got.Length != want.Length || want.Length > 0 && got != want {
				t.Fatalf("seed %d: partition %d is %v, want %v", seed, p, got, want)
			}
			for piece := range want.Pieces() {
				if table.checksum(p, want, piece) != sums[0] {
					t.Fatalf("seed %d: wrong checksum for piece %d of partition %d", seed, piece, p)
				}
				sums = sums[1:]
			}
		}
		cut, err := table.Cut(&wire.Span{Count: len(index.Blocks), Cap: shuffle.PieceSize}, 0)
		testenv.Must(t, err)
		at := cut.Offset
		for _, block := range index.Blocks[:cut.Blocks] {
			if block.Length > 0 && block.Offset != at {
				t.Fatalf("seed %d: %+v joins blocks that lie apart", seed, cut)
			}
			at += min(block.Length, shuffle.PieceSize)
		}
		if cut.Blocks == 0 || at != cut.Offset+cut.Length {
			t.Fatalf("seed %d: %+v", seed, cut)
		}
	}
}

func TestSmallBlocksAreTheSameThroughTheNeighbourBuffer(t *testing.T) {
	files, id := testfiles.New(t), shuffle.ID{App: "a"}.Output(0, 0)
	if !testenv.LoopsRead(t, files.Dir) {
		t.Skip("this file system does not tell what is in memory")
	}
	data := files.Add(id, 5*mostNeighbours+100).Blocks[0]
	for others, size := range map[int64]int64{0: mostNeighbours, 2000: mostNeighbours / 2, 50_000: leastNeighbours} {
		c := New(0, 0)
		f, err := c.Load(t.Context(), &Want{Key: Key{Owner: NativeOwner("a")}}, Resolved{files, id}, new(Table))
		testenv.Must(t, err)
		c.files.kept.Add(others)
		rng := rand.New(rand.NewPCG(1, 0))
		for range 20 {
			for offset := rng.IntN(len(data)); offset < len(data)+1000; offset += rng.IntN(900) {
				p := make([]byte, 1+rng.IntN(tinyBlock))
				ok, within := f.ReadNearby(p, int64(offset)), offset+len(p) <= len(data)
				for try := 0; within && !ok && try < 5; try++ { // the kernel may take a page away at any time
					testenv.Must(t, f.ReadFull(make([]byte, len(data)), 0))
					ok = f.ReadNearby(p, int64(offset))
				}
				if ok != within || ok && !bytes.HasPrefix(data[offset:], p) {
					t.Fatalf("%d bytes at %d, beside %d files: %v", len(p), offset, others, ok)
				}
			}
		}
		used := c.neighbourBytes.Load()
		f.Release()
		if c.Close(); used != size || c.neighbourBytes.Load() != 0 {
			t.Errorf("beside %d files: a buffer of %d bytes, and %d after closing", others, used, c.neighbourBytes.Load())
		}
	}
}

func TestAnOutputForgottenWhileItLoadsIsNotCached(t *testing.T) {
	files, id := testfiles.New(t), shuffle.ID{App: "a"}.Output(0, 0)
	files.Add(id, 10)
	c, want := New(0, 0), &Want{Key: Key{Owner: NativeOwner("a")}}
	defer c.Close()
	for _, forget := range []bool{true, false} {
		files.Before = func(context.Context, shuffle.OutputID) error {
			if forget {
				c.ForgetScope(shuffle.AppScope("a"))
			}
			return nil
		}
		f, err := c.Load(t.Context(), want, Resolved{files, id}, new(Table))
		testenv.Must(t, err)
		f.Release()
		if _, cached := c.Disk(want); cached == forget {
			t.Errorf("forgotten %v, cached %v", forget, cached)
		}
	}
}

func TestAnOutputInConstantUseGoesBackToItsResolver(t *testing.T) {
	files, id := testfiles.New(t), shuffle.ID{App: "a"}.Output(0, 0)
	files.Add(id, 10)
	c, want := New(0, 0), &Want{Key: Key{Owner: NativeOwner("a")}}
	defer c.Close()
	f, err := c.Load(t.Context(), want, Resolved{files, id}, new(Table))
	testenv.Must(t, err)
	f.Release()
	minutes := 0
	for c.indexes.find(want) != nil && minutes <= 10 {
		minutes++
		c.sweep(c.Now() + time.Duration(minutes)*time.Minute)
	}
	if minutes < 5 || minutes > 10 {
		t.Errorf("it stayed for %d minutes", minutes)
	}
}

func TestAShortageOfDescriptorsIsBusyAndNoLoss(t *testing.T) {
	c := New(0, 0)
	defer c.Close()
	files := testfiles.New(t)
	files.Before = func(context.Context, shuffle.OutputID) error { return shuffle.ErrIO.Errorf("%w", syscall.EMFILE) }
	_, err := c.Load(t.Context(), &Want{Key: Key{Owner: NativeOwner("a")}}, Resolved{Resolver: files}, new(Table))
	if !errors.Is(err, shuffle.ErrBusy) || errors.Is(err, shuffle.ErrIO) {
		t.Errorf("got %v", err)
	}
}
