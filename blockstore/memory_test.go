package blockstore

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestShortShufflesTouchNoFileAndLeaveNothing(t *testing.T) {
	s, f := quietStore(t, kinds["private memory"])
	f.set(func(op, path string) error {
		t.Fatalf("%s %s", op, path)
		return nil
	})
	blocks := blocksOf(1, 100, 100, 100, 100)
	var settled int64
	for n := range 4 * keptTombstones {
		if n == 2*keptTombstones {
			settled = liveHeap()
		}
		id := shuffle.ID{App: "app", Shuffle: n}
		put(t, s, id.Output(0, 0), blocks)
		if n == 0 {
			wantOpenError(t, s, id.Output(1, 0), shuffle.ErrLost)
			_, listing := s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 10)
			_, shuffles := s.Shuffles(t.Context(), shuffle.Scope{})
			must(t, errors.Join(listing, shuffles, s.Reuse(t.Context(), id, time.Time{})))
		}
		remove(t, s, shuffle.ShuffleScope(id), 1)
	}
	if grown := liveHeap() - settled; grown > 256<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	wantOpenError(t, s, shuffle.ID{App: "app", Shuffle: 3 * keptTombstones}.Output(0, 0), shuffle.ErrRemoved)
	wantOpenError(t, s, shuffle.ID{App: "app"}.Output(0, 0), shuffle.ErrLost)
	wantEmpty(t, s)
}

func TestLargestOutputInMemory(t *testing.T) {
	s, _ := quietStore(t, kinds["private memory"])
	for attempt, inOrder := range []bool{false, true} {
		for extra := range 2 {
			id, blocks := sample.Output(extra, int64(attempt)), blocksOf(1, 1000, MaxMemoryOutput-1010, 10+extra)
			_, err := tryPut(t.Context(), s, id, WriterOptions{InOrder: inOrder}, blocks)
			must(t, err)
			wantOutput(t, s, id, blocks)
			if inMemory := s.InMemory(id) != nil; inMemory != (extra == 0) {
				t.Errorf("in order %v, %d bytes past the limit: in memory is %v", inOrder, extra, inMemory)
			}
		}
	}
}

func TestOutputsGoToDiskWhileTheBudgetIsFull(t *testing.T) {
	const budget, maps = 100 << 10, 20
	s, _ := quietStore(t, Options{Private: true, MemoryBytes: budget})
	for round := range 2 {
		id := shuffle.ID{App: "app", Shuffle: round}
		for m := range maps {
			put(t, s, id.Output(m, 0), blocksOf(uint64(m), 10_000))
		}
		for m := range maps {
			wantOutput(t, s, id.Output(m, 0), blocksOf(uint64(m), 10_000))
		}
		stats := s.Stats()
		if stats.MemoryOutputs < 8 || stats.MemoryOutputs > 10 || stats.MemoryBytes > budget {
			t.Fatalf("round %d: %+v", round, stats)
		}
		wantFiles(t, s, 2*(maps-int(stats.MemoryOutputs)))
		remove(t, s, shuffle.ShuffleScope(id), maps)
		wantEmpty(t, s)
	}
}

func TestBudgetCoversWhatOutputsReallyTake(t *testing.T) {
	s, _ := quietStore(t, Options{Private: true, MemoryBytes: 64 << 20})
	for _, blocks := range [][][]byte{blocksOf(1, 1), make([][]byte, 1000), blocksOf(1, 4097, 1)} {
		before := liveHeap()
		for n := range 1000 {
			put(t, s, shuffle.ID{App: "app", Shuffle: n}.Output(0, 0), blocks)
		}
		if taken, charged := liveHeap()-before, s.Stats().MemoryBytes; taken > charged {
			t.Errorf("outputs of %d blocks take %d bytes, and are charged %d", len(blocks), taken, charged)
		}
		remove(t, s, shuffle.AppScope("app"), 1000)
		if left := liveHeap() - before; left > 100<<10 {
			t.Errorf("%d bytes are left after the removal", left)
		}
		s.table.liftOlder(shuffle.AppScope("app"), time.Time{})
	}
}

func TestCloseMovesOutputsToDisk(t *testing.T) {
	s, _ := quietStore(t, kinds["shared memory"])
	other, blocks := storeIn(t, s.opts.Dirs...), blocksOf(1, 10, 20)
	removed := shuffle.ID{App: "removed"}.Output(0, 0)
	content := put(t, s, sampleID, blocks).Status.Content
	put(t, s, removed, blocks)
	late, err := begun(t.Context(), s, sample.Output(0, 0), WriterOptions{}, blocks)
	must(t, err)
	wantOpenError(t, other, sampleID, shuffle.ErrLost)
	remove(t, other, shuffle.AppScope(removed.App), 0)

	must(t, s.Close())
	_, err = late.Commit(t.Context())
	wantKind(t, err, shuffle.ErrClosed)
	wantOutput(t, other, sampleID, blocks)
	if _, index, _ := get(t.Context(), other, sampleID); index.Content != content {
		t.Errorf("content %v became %v", content, index.Content)
	}
	wantFiles(t, other, 2)
}

func TestCloseReportsOutputsThatAreLost(t *testing.T) {
	for kind, spoil := range map[shuffle.Kind]func(*Store, *faults){
		shuffle.ErrNoSpace: func(_ *Store, f *faults) {
			f.set(func(op, _ string) error { return map[string]error{"write": syscall.ENOSPC}[op] })
		},
		shuffle.ErrExists: func(s *Store, _ *faults) {
			for m := range 3 {
				put(t, storeIn(t, s.opts.Dirs...), sample.Output(m, 0), blocksOf(2, 10))
			}
		},
	} {
		s, f := quietStore(t, kinds["shared memory"])
		for m := range 3 {
			put(t, s, sample.Output(m, 0), blocksOf(1, 10))
		}
		spoil(s, f)
		if err := s.Close(); !errors.Is(err, kind) || !strings.Contains(err.Error(), "3 outputs") {
			t.Errorf("got %v, want %v", err, kind)
		}
	}
}

func TestMemoryYieldsToOtherProcesses(t *testing.T) {
	s, _ := quietStore(t, kinds["shared memory"])
	other, blocks := storeIn(t, s.opts.Dirs...), blocksOf(1, 10)
	put(t, other, sampleID, blocks)
	if put(t, s, sampleID, blocksOf(2, 10)).First {
		t.Fatal("an output in memory won against an earlier one on disk")
	}
	put(t, s, sample.Output(0, 0), blocks)
	w, err := begun(t.Context(), s, sample.Output(1, 0), WriterOptions{}, blocks)
	must(t, err)
	remove(t, other, shuffle.ShuffleScope(sample), 1)
	_, err = w.Commit(t.Context())
	wantKind(t, err, shuffle.ErrRemoved)
	must(t, s.Sweep(t.Context()))
	wantEmpty(t, s)
}

func TestMoveToDiskNeitherHidesNorRevives(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		ctx, blocks := t.Context(), blocksOf(1, 10)
		for range 30 {
			put(t, s, sampleID, blocks)
			var group sync.WaitGroup
			for range 2 {
				group.Go(func() {
					if _, err := s.Resolve(ctx, sampleID, shuffle.Partition(0)); err != nil && !errors.Is(err, shuffle.ErrLost) {
						t.Error(err)
					}
				})
			}
			runtime.Gosched()
			wantOutput(t, s, sampleID, blocks)
			remove(t, s, shuffle.OutputScope(sampleID), 1)
			group.Wait()
			wantOpenError(t, s, sampleID, shuffle.ErrLost)
		}
		wantEmpty(t, s)
	})
}

func TestOpenMovesAnOutputToDiskIfThatHasRoom(t *testing.T) {
	s, f := quietStore(t, kinds["private memory"])
	blocks := blocksOf(1, 10)
	put(t, s, sampleID, blocks)
	for _, fault := range []error{syscall.ENOSPC, nil} {
		f.set(func(op, _ string) error { return map[string]error{"write": fault}[op] })
		file, _, err := s.Open(t.Context(), sampleID)
		must(t, err)
		got, err := io.ReadAll(file)
		must(t, errors.Join(err, file.Close()))
		_, err = os.Stat(file.Name())
		if inMemory := s.InMemory(sampleID) != nil; !bytes.Equal(got, blocks[0]) || inMemory != (fault != nil) || !inMemory && err != nil {
			t.Errorf("with %v: %q has %x, in memory is %v: %v", fault, file.Name(), got, inMemory, err)
		}
	}
}

func TestPrivateStoreEndsWithClose(t *testing.T) {
	dirs := tempDirs(t, 2)
	t.Setenv("TMPDIR", dirs[0])
	t.Setenv("TMP", dirs[0])
	for _, given := range [][]string{nil, dirs} {
		s, err := Open(t.Context(), Options{Private: true, Dirs: given, MemoryBytes: 1 << 20, MinFree: -1})
		must(t, err)
		put(t, s, sample.Output(0, 0), blocksOf(1, 10))
		put(t, s, sample.Output(1, 0), blocksOf(1, 2<<20))
		wantFiles(t, s, 2)
		must(t, s.Close())
		if s.InMemory(sample.Output(0, 0)) != nil {
			t.Error("an output outlived the store")
		}
		for _, dir := range dirs {
			if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
				t.Errorf("%v are left: %v", left, err)
			}
		}
	}
}

func TestPrivateTombstonesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := quietStore(t, kinds["private memory"])
		remove(t, s, shuffle.ShuffleScope(sample), 0)
		time.Sleep(s.opts.TombstoneTTL - time.Second)
		wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
		time.Sleep(time.Second)
		put(t, s, sampleID, blocksOf(1, 10))
	})
}

func TestBadMemoryOptionsAreRefused(t *testing.T) {
	for _, opts := range []Options{{MemoryBytes: -1}, {AppQuota: -1}, {MemoryBytes: 1, Sync: true}} {
		opts.Dirs = tempDirs(t, 1)
		_, err := Open(t.Context(), opts)
		wantKind(t, err, shuffle.ErrInvalid)
	}
}
