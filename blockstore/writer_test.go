package blockstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A meter is a Budget that records how it is used.
type meter struct {
	shuffle.Budget
	mu                sync.Mutex
	held, peak, waits int64
}

func newMeter(limit int64) *meter { return &meter{Budget: shuffle.NewBudget(limit)} }

func (m *meter) count(n, waits int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held, m.waits = m.held+n, m.waits+waits
	// A writer that grows takes more for a moment, to see that it is free. So the
	// peak is what it keeps after a release, or gives back in the last one.
	if n < 0 {
		m.peak = max(m.peak, cmp.Or(m.held, -n))
	}
}

func (m *meter) Acquire(ctx context.Context, n int64) error {
	err := m.Budget.Acquire(ctx, n)
	if err == nil {
		m.count(n, 1)
	}
	return err
}

func (m *meter) TryAcquire(n int64) bool {
	ok := m.Budget.TryAcquire(n)
	if ok {
		m.count(n, 0)
	}
	return ok
}

func (m *meter) Release(n int64) {
	m.count(-n, 0)
	m.Budget.Release(n)
}

func TestWriterMatchesModel(t *testing.T) {
	inMemory, _ := quietStore(t, kinds["private memory"])
	stores, ctx := []*Store{storeIn(t), inMemory}, t.Context()
	source := testenv.Bytes(1, 3<<20)
	attempt := int64(0)
	rapid.Check(t, func(rt *rapid.T) {
		attempt++
		s := stores[rapid.IntRange(0, 1).Draw(rt, "store")]
		id, budget := sample.Output(0, attempt), newMeter(rapid.Int64Range(4<<10, 8<<20).Draw(rt, "budget"))
		opts := WriterOptions{
			Partitions: rapid.IntRange(1, 300).Draw(rt, "partitions"),
			InOrder:    rapid.Bool().Draw(rt, "in order"),
			MaxBytes:   rapid.SampledFrom([]int64{0, 4 << 10, 5000, 70_000, 1 << 20}).Draw(rt, "max bytes"),
			Budget:     budget,
		}
		targets := rapid.SliceOfN(rapid.IntRange(0, opts.Partitions-1), 0, 400).Draw(rt, "targets")
		if opts.InOrder {
			slices.Sort(targets)
		} else {
			slices.Sort(targets[:rapid.IntRange(0, len(targets)).Draw(rt, "sorted")])
		}
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(rt, "seed"), 0))
		w, err := s.Create(ctx, id, opts)
		must(t, err)
		model := make([][]byte, opts.Partitions)
		for _, p := range targets {
			n := rng.IntN(1 << rng.IntN(13))
			if rng.IntN(40) == 0 {
				n = []int{directWrite, maxOutBuffer, shuffle.PieceSize}[rng.IntN(3)] + rng.IntN(3) - 1
			}
			record := source[rng.IntN(1<<20):][:n]
			model[p] = append(model[p], record...)
			must(t, w.Append(p, record))
		}
		commit, err := w.Commit(ctx)
		if err = errors.Join(err, holds(ctx, s, id, model)); err != nil {
			rt.Fatal(err)
		}
		for p, block := range model {
			if n := int64(len(block)); commit.Lengths[p] != n || commit.Status.Sizes[p] != shuffle.SizeOf(n) {
				rt.Fatalf("partition %d has %d bytes, reported as %d", p, n, commit.Lengths[p])
			}
		}
		if budget.held != 0 || budget.waits > 1 || opts.MaxBytes > 0 && budget.peak > opts.MaxBytes {
			rt.Fatalf("the budget has %d held after %d waits, with a peak of %d", budget.held, budget.waits, budget.peak)
		}
		remove(t, s, shuffle.OutputScope(id), 1)
		wantEmpty(t, s)
	})
}

func TestCommitReportsTheOutput(t *testing.T) {
	s, ctx := storeIn(t), t.Context()
	location := shuffle.Location{Executor: "e1", Addr: "node:7337"}
	w, err := s.Create(ctx, sampleID, WriterOptions{Partitions: 3, Location: location})
	must(t, err)
	metadata := []byte("codec=lz4")
	must(t, w.SetMetadata(metadata))
	clear(metadata)
	if n, err := w.Partition(1).Write([]byte("hello")); n != 5 || err != nil {
		t.Fatal(n, err)
	}
	wantOpenError(t, s, sampleID, shuffle.ErrLost)
	commit, err := w.Commit(ctx)
	must(t, errors.Join(err, commit.Status.Validate(), w.Abort()))
	_, index, err := get(ctx, s, sampleID)
	must(t, err)
	if st := commit.Status; !commit.First || st.Map != 5 || st.Attempt != 1 || st.Location != location ||
		st.Content != index.Content || string(index.Metadata) != "codec=lz4" {
		t.Fatalf("commit %+v, index %+v", commit, index)
	}
	if again, err := w.Commit(ctx); err != nil || again.Status.Content != index.Content {
		t.Fatalf("a second Commit gave %+v, %v", again, err)
	}
	wantKind(t, w.Append(0, nil), shuffle.ErrClosed)
	wantKind(t, w.SetMetadata(nil), shuffle.ErrClosed)
	wantFiles(t, s, 2)
}

func TestContentIDsCountUpAndSkipZero(t *testing.T) {
	s := storeIn(t)
	s.content.Store(1<<64 - 2)
	for i, want := range []shuffle.ContentID{1<<64 - 1, 1, 2} {
		if got := put(t, s, sample.Output(i, 0), blocksOf(1, 1)).Status.Content; got != want {
			t.Fatalf("commit %d has content id %v, want %v", i, got, want)
		}
	}
	if a, b := storeIn(t), storeIn(t); a.nextContent() == b.nextContent() {
		t.Fatal("two stores start from the same content id")
	}
}

func TestBadArgumentsChangeNothing(t *testing.T) {
	s, ctx := storeIn(t), t.Context()
	for _, c := range []struct {
		opts WriterOptions
		kind shuffle.Kind
	}{
		{WriterOptions{}, shuffle.ErrInvalid},
		{WriterOptions{Partitions: shuffle.MaxPartitions + 1}, shuffle.ErrLimit},
		{WriterOptions{Partitions: 1, MaxBytes: -1}, shuffle.ErrInvalid},
		{WriterOptions{Partitions: 1, MaxBytes: 4095}, shuffle.ErrLimit},
		{WriterOptions{Partitions: 1, Budget: shuffle.NewBudget(100)}, shuffle.ErrLimit},
	} {
		_, err := s.Create(ctx, sampleID, c.opts)
		wantKind(t, err, c.kind)
	}
	wantFiles(t, s, 0)

	for attempt, inOrder := range []bool{false, true} {
		id := sample.Output(0, int64(attempt))
		w, err := s.Create(ctx, id, WriterOptions{Partitions: 2, InOrder: inOrder})
		must(t, err)
		must(t, w.Append(1, []byte("a")))
		wantKind(t, w.Append(-1, []byte("x")), shuffle.ErrInvalid)
		wantKind(t, w.Append(2, []byte("x")), shuffle.ErrInvalid)
		wantKind(t, w.SetMetadata(make([]byte, shuffle.MaxMetadata+1)), shuffle.ErrLimit)
		if inOrder {
			wantKind(t, w.Append(0, []byte("x")), shuffle.ErrInvalid)
		}
		must(t, w.Append(1, []byte("b")))
		_, err = w.Commit(ctx)
		must(t, err)
		wantOutput(t, s, id, [][]byte{nil, []byte("ab")})
	}
}

func TestAbortAndCancelLeaveNothing(t *testing.T) {
	s, budget := storeIn(t), newMeter(8<<10)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, end := range []func(*Writer){
		func(w *Writer) { must(t, w.Abort()) },
		func(w *Writer) {
			if _, err := w.Commit(cancelled); !errors.Is(err, context.Canceled) {
				t.Fatal(err)
			}
		},
	} {
		w, err := begun(t.Context(), s, sampleID, WriterOptions{Budget: budget}, blocksOf(1, 50_000, 50_000))
		must(t, err)
		wantFiles(t, s, 2) // the data and the spill
		end(w)
		if _, err := w.Commit(t.Context()); err == nil || budget.held != 0 {
			t.Fatalf("an ended writer holds %d bytes, and commits with %v", budget.held, err)
		}
		wantFiles(t, s, 0)
	}
}

func TestWritersShareABudget(t *testing.T) {
	s, budget := storeIn(t), newMeter(256<<10)
	ctx := testenv.Context(t)
	var group sync.WaitGroup
	for m := range 12 {
		group.Go(func() {
			blocks := blocksOf(uint64(m), 300_000, 0, 200_000)
			_, err := tryPut(ctx, s, sample.Output(m, 0), WriterOptions{Budget: budget, InOrder: m%3 == 0}, blocks)
			if err = errors.Join(err, holds(ctx, s, sample.Output(m, 0), blocks)); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if budget.held != 0 || budget.waits > 12 {
		t.Fatalf("%d bytes are held after %d waits", budget.held, budget.waits)
	}
}

func TestThousandsOfSpillsUseFewDescriptors(t *testing.T) {
	s, f := quietStore(t, Options{})
	put(t, s, sample.Output(0, 0), blocksOf(1, 1)) // lets the runtime open its own
	base, peak, calls := testenv.Descriptors(t), 0, 0
	f.set(func(op, _ string) error {
		if calls++; op != "read" && op != "write" || calls%100 == 0 {
			peak = max(peak, testenv.Descriptors(t))
		}
		return nil
	})
	blocks := blocksOf(1, 2<<20, 1<<20, 3<<20)
	w, err := begun(t.Context(), s, sampleID, WriterOptions{MaxBytes: 4 << 10}, blocks)
	must(t, err)
	runs := len(w.spill.runs)
	_, err = w.Commit(t.Context())
	must(t, err)
	if runs < 2000 || peak > base+5 || testenv.Descriptors(t) != base {
		t.Fatalf("%d spills took descriptors from %d to %d, and left %d", runs, base, peak, testenv.Descriptors(t))
	}
	wantOutput(t, s, sampleID, blocks)
}

func TestManyPartitionsAreCheap(t *testing.T) {
	const partitions = 100_000
	s, rng := storeIn(t), rand.New(rand.NewPCG(1, 1))
	order, record := rng.Perm(partitions), testenv.Bytes(1, 10)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	w, err := s.Create(t.Context(), sampleID, WriterOptions{Partitions: partitions})
	must(t, err)
	for _, p := range order {
		must(t, w.Append(p, record))
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / partitions; each > 100 || w.spill != nil {
		t.Fatalf("a partition with 10 bytes took %d bytes of memory; spill: %v", each, w.spill)
	}
	_, err = w.Commit(t.Context())
	must(t, err)
	wantOutput(t, s, sampleID, slices.Repeat([][]byte{record}, partitions))
	wantFiles(t, s, 2)
}

func TestSparseOutputKeepsEveryRecord(t *testing.T) {
	s, blocks := storeIn(t), make([][]byte, 2001)
	blocks[1234] = []byte{7}
	for p, size := range put(t, s, sampleID, blocks).Status.Sizes {
		if (size == 0) != (p != 1234) {
			t.Fatalf("partition %d has size %d", p, size)
		}
	}
	wantOutput(t, s, sampleID, blocks)
}

func TestAppendDoesNotAllocate(t *testing.T) {
	for _, inOrder := range []bool{false, true} {
		w, err := storeIn(t).Create(t.Context(), sampleID, WriterOptions{Partitions: 50, InOrder: inOrder, MaxBytes: 1 << 20})
		must(t, err)
		record, i := make([]byte, 100), 0
		const appends = 50_000
		allocs := testing.AllocsPerRun(1, func() {
			for range appends {
				p := i % 50
				if inOrder {
					p = i / (2 * appends / 50)
				}
				if i++; w.Append(p, record) != nil {
					t.Fatal("Append failed")
				}
			}
		})
		if allocs > appends/100 { // spills and pages that the pool has dropped
			t.Errorf("in order %v: %v allocations in %d appends", inOrder, allocs, appends)
		}
		must(t, w.Abort())
	}
}

func TestDamagedSpillFailsTheCommit(t *testing.T) {
	s := storeIn(t)
	for _, offset := range []int{0, 3, 4, 7, 100, 3000} { // in a header, and in the bytes
		w, err := begun(t.Context(), s, sampleID, WriterOptions{MaxBytes: 4 << 10}, blocksOf(1, 1000, 9000))
		must(t, err)
		flipByte(t, w.spill.file.file.OS.Name(), offset)
		_, err = w.Commit(t.Context())
		wantKind(t, err, shuffle.ErrCorrupt)
		wantFiles(t, s, 0)
	}
}

func TestBlockPastInt32(t *testing.T) {
	s := storeIn(t)
	const size = 2600 << 20
	if free := s.Disks()[0].Free; testing.Short() || free < 3*size {
		t.Skipf("writes 2.6 GB; %d bytes are free", free)
	}
	w, err := s.Create(t.Context(), sampleID, WriterOptions{Partitions: 2, InOrder: true})
	must(t, err)
	piece := testenv.Bytes(1, shuffle.PieceSize)
	for i := range size / len(piece) {
		piece[0], piece[1] = byte(i), byte(i>>8)
		must(t, w.Append(0, piece))
	}
	must(t, w.Append(1, []byte("after")))
	_, err = w.Commit(t.Context())
	must(t, err)
	data, index, err := s.Open(t.Context(), sampleID)
	must(t, err)
	defer data.Close()
	tail := make([]byte, len(piece)+5)
	_, err = data.ReadAt(tail, size-shuffle.PieceSize)
	must(t, err)
	if index.Blocks[1] != (shuffle.Extent{Offset: size, Length: 5}) || index.Checksums[2599] != shuffle.Checksum(piece) ||
		!bytes.Equal(tail, append(piece, "after"...)) {
		t.Fatalf("the end of the output is wrong: %+v", index.Blocks)
	}
}
