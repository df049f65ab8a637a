package outputs

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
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
		for range 1 + rng.IntN(8) {
			if seed%2 == 1 {
				end = rng.Int64N(1 << 30) // anywhere, as in a caller's own file
			}
			block := shuffle.Extent{Offset: end, Length: []int64{0, 1, 5000, shuffle.PieceSize, shuffle.PieceSize + 1, 3 << 30}[rng.IntN(6)]}
			index.Blocks, end = append(index.Blocks, block), end+block.Length
			for range block.Pieces() {
				index.Checksums = append(index.Checksums, rng.Uint32())
			}
		}
		table, sums := newTable(&index), index.Checksums
		for p, want := range index.Blocks {
			if got := table.Block(p); got.Length != want.Length || want.Length > 0 && got != want {
				t.Fatalf("seed %d: partition %d is %v, want %v", seed, p, got, want)
			}
			for piece := range want.Pieces() {
				if table.Checksum(p, piece) != sums[0] {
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

func TestSmallBlocksAreTheSameThroughAWindow(t *testing.T) {
	files, id := testfiles.New(t), shuffle.ID{App: "a"}.Output(0, 0)
	if !testenv.LoopsRead(t, files.Dir) {
		t.Skip("this file system does not tell what is in memory")
	}
	data := files.Add(id, 5*mostWindow+100).Blocks[0]
	for others, size := range map[int64]int64{0: mostWindow, 2000: mostWindow / 2, 50_000: leastWindow} {
		c := New(0, 0)
		f, err := c.Load(t.Context(), &Want{Key: Key{Owner: NativeOwner("a")}}, "", func(ctx context.Context) (*os.File, *shuffle.Index, error) { return files.Open(ctx, id) })
		testenv.Must(t, err)
		c.kept.Add(others)
		rng := rand.New(rand.NewPCG(1, 0))
		for range 20 {
			for offset := rng.IntN(len(data)); offset < len(data)+1000; offset += rng.IntN(900) {
				p := make([]byte, 1+rng.IntN(windowedBlock))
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
		used := c.windowBytes.Load()
		f.Release()
		if c.Close(); used != size || c.windowBytes.Load() != 0 {
			t.Errorf("beside %d files: a window of %d bytes, and %d after closing", others, used, c.windowBytes.Load())
		}
	}
}

func TestAnOutputForgottenWhileItLoadsIsNotCached(t *testing.T) {
	files, id := testfiles.New(t), shuffle.ID{App: "a"}.Output(0, 0)
	files.Add(id, 10)
	c, want := New(0, 0), &Want{Key: Key{Owner: NativeOwner("a")}}
	defer c.Close()
	for _, forget := range []bool{true, false} {
		f, err := c.Load(t.Context(), want, "", func(ctx context.Context) (*os.File, *shuffle.Index, error) {
			if forget {
				defer c.ForgetScope(shuffle.AppScope("a"))
			}
			return files.Open(ctx, id)
		})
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
	f, err := c.Load(t.Context(), want, "", func(ctx context.Context) (*os.File, *shuffle.Index, error) { return files.Open(ctx, id) })
	testenv.Must(t, err)
	f.Release()
	minutes := 0
	for c.lookup(want) != nil && minutes <= 10 {
		minutes++
		c.mu.Lock()
		c.sweepLocked(c.Now() + time.Duration(minutes)*time.Minute)
		c.mu.Unlock()
	}
	if minutes < 5 || minutes > 10 {
		t.Errorf("it stayed for %d minutes", minutes)
	}
}

func TestAShortageOfDescriptorsIsBusyAndNoLoss(t *testing.T) {
	c := New(0, 0)
	defer c.Close()
	_, err := c.Load(t.Context(), &Want{Key: Key{Owner: NativeOwner("a")}}, "", func(context.Context) (*os.File, *shuffle.Index, error) {
		return nil, nil, shuffle.ErrIO.Errorf("%w", syscall.EMFILE)
	})
	if !errors.Is(err, shuffle.ErrBusy) || errors.Is(err, shuffle.ErrIO) {
		t.Errorf("got %v", err)
	}
}
