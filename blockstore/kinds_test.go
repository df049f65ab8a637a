package blockstore

import (
	"bytes"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// kinds are the ways to set up a store that its callers must not be able to tell apart.
var kinds = map[string]Options{
	"shared disk":    {},
	"shared memory":  {MemoryBytes: 8 << 20},
	"private disk":   {Private: true},
	"private memory": {Private: true, MemoryBytes: 8 << 20},
}

func onEveryKind(t *testing.T, base Options, test func(*testing.T, *Store)) {
	for name, opts := range kinds {
		t.Run(name, func(t *testing.T) {
			opts.Retention, opts.AppQuota, opts.Dirs = base.Retention, base.AppQuota, tempDirs(t, 2)
			s, _ := quietStore(t, opts)
			test(t, s)
		})
	}
}

// wantEmpty fails if the store still holds a file, memory or a row.
func wantEmpty(t *testing.T, s *Store) {
	t.Helper()
	wantFiles(t, s, 0)
	if stats := s.Stats(); stats.MemoryBytes != 0 || stats.MemoryOutputs != 0 || len(s.table.apps) != 0 {
		t.Fatalf("an empty store has %+v, and rows for %d apps", stats, len(s.table.apps))
	}
}

func TestOutputReadsTheSameEveryWay(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		ctx, blocks := t.Context(), blocksOf(1, 3, 0, 40_000, 5)
		w, err := begun(ctx, s, sampleID, WriterOptions{}, blocks)
		must(t, errors.Join(err, w.SetMetadata([]byte("schema"))))
		wantOpenError(t, s, sampleID, shuffle.ErrLost)
		commit, err := w.Commit(ctx)
		must(t, err)
		if (s.InMemory(sampleID) != nil) != (s.opts.MemoryBytes > 0) {
			t.Fatalf("the output is in the wrong place: %+v", s.Stats())
		}

		_, index, err := get(ctx, s, sampleID)
		if err != nil || index.Content != commit.Status.Content || string(index.Metadata) != "schema" {
			t.Fatalf("index %+v, %v", index, err)
		}
		part, err := s.ReadIndex(ctx, sampleID, shuffle.Range{Start: 1, End: 3}, shuffle.Range{Start: 1, End: 2})
		if err != nil || !slices.Equal(part.Blocks, index.Blocks[1:3]) || !slices.Equal(part.Checksums, index.Checksums[1:2]) {
			t.Fatalf("part %+v, %v", part, err)
		}
		_, err = s.ReadIndex(ctx, sampleID, shuffle.Range{End: 5}, shuffle.Range{})
		wantKind(t, err, shuffle.ErrInvalid)
		clear(index.Blocks) // it is the caller's own
		wantOutput(t, s, sampleID, blocks)

		listed, err := s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 10)
		must(t, err)
		want := []shuffle.OutputInfo{{ID: sampleID, Content: index.Content, Partitions: 4, Bytes: 40_008, Modified: listed[0].Modified}}
		if !slices.Equal(listed, want) || time.Since(listed[0].Modified).Abs() > time.Hour {
			t.Fatalf("listed %+v", listed)
		}

		kept, _, err := s.Open(ctx, sampleID)
		must(t, err)
		defer kept.Close()
		segments, err := s.Resolve(ctx, sampleID, shuffle.Partition(2))
		must(t, err)
		whole, err := os.ReadFile(segments[0].Path)
		if err != nil || !bytes.Equal(whole[segments[0].Offset:][:segments[0].Length], blocks[2]) {
			t.Fatalf("%+v has other bytes: %v", segments, err)
		}

		remove(t, s, shuffle.ShuffleScope(sample), 1)
		wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
		if got, err := io.ReadAll(kept); err != nil || !bytes.Equal(got, whole) {
			t.Fatalf("an open file did not outlive the removal: %v", err)
		}
		wantEmpty(t, s)
	})
}

func TestSmallAndLargeWritersHaveOneWinner(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		rivals := [][][]byte{blocksOf(1, 10), blocksOf(2, MaxMemoryOutput+1), blocksOf(3, 20), blocksOf(4, MaxMemoryOutput+2)}
		const maps = 8
		for m := range maps {
			id, commits := sample.Output(m, 0), make([]Commit, len(rivals))
			var group sync.WaitGroup
			for n := range rivals {
				i := (m + n) % len(rivals)
				w, err := begun(t.Context(), s, id, WriterOptions{}, rivals[i])
				must(t, err)
				group.Go(func() {
					var err error
					if commits[i], err = w.Commit(t.Context()); err != nil {
						t.Error(err)
					}
				})
				if m < len(rivals) { // each size wins once, and then they race
					group.Wait()
				}
			}
			group.Wait()
			winner := slices.IndexFunc(commits, func(c Commit) bool { return c.First })
			for i, c := range commits {
				if c.First != (i == winner) || c.Status.Content != commits[winner].Status.Content || c.Lengths[0] != int64(len(rivals[winner][0])) {
					t.Fatalf("map %d: %+v", m, commits)
				}
			}
			wantOutput(t, s, id, rivals[winner])
		}
		remove(t, s, shuffle.AppScope(sample.App), maps)
		wantEmpty(t, s)
	})
}

func TestRemovalEndsWritersForGood(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		ctx := t.Context()
		var writers []*Writer
		for m, size := range []int{0, 10, 2 * MaxMemoryOutput} {
			for attempt, inOrder := range []bool{false, true} {
				w, err := begun(ctx, s, sample.Output(m, int64(attempt)), WriterOptions{InOrder: inOrder}, blocksOf(1, size))
				must(t, err)
				writers = append(writers, w)
			}
		}
		remove(t, s, shuffle.AppScope(sample.App), 0)
		_, err := s.Create(ctx, sampleID, WriterOptions{Partitions: 1})
		wantKind(t, err, shuffle.ErrRemoved)
		must(t, s.Reuse(ctx, sample, time.Now().Add(-time.Hour)))
		wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
		must(t, s.Reuse(ctx, sample, time.Time{}))
		for _, w := range writers {
			_, err := w.Commit(ctx)
			wantKind(t, err, shuffle.ErrRemoved)
		}
		wantEmpty(t, s)
		put(t, s, sampleID, blocksOf(1, 10))
	})
}

func TestDiscardGoesByContent(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		blocks := blocksOf(1, 10)
		content := put(t, s, sampleID, blocks).Status.Content
		must(t, s.Discard(t.Context(), []shuffle.OutputInfo{{ID: sampleID, Content: content + 1}}))
		wantOutput(t, s, sampleID, blocks)
		if ids, err := s.Shuffles(t.Context(), shuffle.Scope{}); err != nil || !slices.Equal(ids, []shuffle.ID{sample}) {
			t.Fatalf("the store holds %v: %v", ids, err)
		}
		must(t, s.Discard(t.Context(), []shuffle.OutputInfo{{ID: sampleID, Content: content}}))
		wantOpenError(t, s, sampleID, shuffle.ErrLost)
		wantEmpty(t, s)
	})
}

func TestRetentionTreatsEveryKindAlike(t *testing.T) {
	onEveryKind(t, Options{Retention: time.Hour}, func(t *testing.T, s *Store) {
		blocks := blocksOf(1, 10)
		first := func(app string) shuffle.OutputID { return shuffle.ID{App: app}.Output(0, 0) }
		for _, app := range []string{"abandoned", "read", "written", "writing"} {
			put(t, s, first(app), blocks)
		}
		w, err := begun(t.Context(), s, shuffle.ID{App: "writing", Shuffle: 1}.Output(0, 0), WriterOptions{}, blocks)
		must(t, err)
		defer w.Abort() //nolint:errcheck // the store's Close reports what is left
		age(t, s)
		if s.InMemory(first("read")) == nil {
			wantOutput(t, s, first("read"), blocks)
		}
		put(t, s, shuffle.ID{App: "written", Shuffle: 1}.Output(0, 0), blocks)

		must(t, s.Sweep(t.Context()))
		for _, app := range []string{"read", "written", "writing"} {
			wantOutput(t, s, first(app), blocks)
		}
		wantOpenError(t, s, first("abandoned"), shuffle.ErrLost)
		put(t, s, first("abandoned"), blocks) // the name is free
	})
}

func TestStagedOutputCanBeImportedAndCommitted(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		ctx, other := t.Context(), storeIn(t)
		for m, size := range []int{0, 100, 2 * MaxMemoryOutput} {
			id, blocks := sample.Output(m, 0), blocksOf(1, size, 0, size)
			w, err := begun(ctx, s, id, WriterOptions{}, blocks)
			must(t, errors.Join(err, w.SetMetadata([]byte("schema"))))
			file, index, err := w.Stage(ctx)
			must(t, err)
			if again, same, err := w.Stage(ctx); err != nil || again != file || !reflect.DeepEqual(same, index) {
				t.Fatalf("a second Stage gave %+v, %v", same, err)
			}
			wantKind(t, w.Append(2, []byte("x")), shuffle.ErrInvalid)
			wantKind(t, w.SetMetadata(nil), shuffle.ErrInvalid)
			wantOpenError(t, s, id, shuffle.ErrLost)
			must(t, other.Import(ctx, id, index, func(to *os.File) error {
				_, err := io.Copy(to, io.NewSectionReader(file, 0, dataLength(index)))
				return err
			}))
			wantOutput(t, other, id, blocks)

			if commit, err := w.Commit(ctx); err != nil || commit.Status.Content != index.Content {
				t.Fatalf("commit %+v, %v", commit, err)
			}
			wantOutput(t, s, id, blocks)
			remove(t, s, shuffle.OutputScope(id), 1)

			w, err = begun(ctx, s, id, WriterOptions{}, blocks)
			must(t, err)
			file, _, err = w.Stage(ctx)
			must(t, errors.Join(err, w.Abort()))
			if err := file.Close(); !errors.Is(err, os.ErrClosed) {
				t.Fatalf("Abort left the file open: %v", err)
			}
			wantEmpty(t, s)
		}
	})
}

func TestImportedOutputIsOnDisk(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		ctx, blocks := t.Context(), blocksOf(1, 10)
		put(t, s, sampleID, blocks)
		_, index, err := get(ctx, s, sampleID)
		must(t, err)
		must(t, s.Import(ctx, sampleID, index, func(*os.File) error { return errors.New("a second copy was made") }))
		must(t, s.Import(ctx, sample.Output(0, 0), index, filling(blocks[0])))
		wantFiles(t, s, 4)
		index.Content++
		wantKind(t, s.Import(ctx, sampleID, index, filling(blocks[0])), shuffle.ErrExists)
		if stats := s.Stats(); stats.MemoryBytes != 0 || stats.Imports != 1 || stats.ImportedBytes != 10 {
			t.Fatalf("%+v", stats)
		}
	})
}

func TestWriteMetricsAddUp(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		var sum WriteMetrics
		for m, opts := range []WriterOptions{{}, {InOrder: true}, {MaxBytes: 64 << 10}} {
			opts.Partitions = 1
			w, err := s.Create(t.Context(), sample.Output(m, 0), opts)
			for i := 0; i < 1000 && err == nil; i++ {
				err = w.Append(0, make([]byte, 100))
			}
			must(t, err)
			_, err = w.Commit(t.Context())
			got, spills := w.Metrics(), opts.MaxBytes > 0
			if err != nil || got.Bytes != 100_000 || got.CommitTime <= 0 || (got.Spills > 0) != spills || (got.SpilledBytes >= got.Bytes) != spills {
				t.Fatalf("with %+v: %+v, %v", opts, got, err)
			}
			sum = WriteMetrics{sum.Bytes + got.Bytes, sum.Spills + got.Spills, sum.SpilledBytes + got.SpilledBytes, sum.CommitTime + got.CommitTime}
		}
		w, err := s.Create(t.Context(), sampleID, WriterOptions{Partitions: 1})
		must(t, errors.Join(err, w.Abort(), w.Abort()))
		if stats := s.Stats(); stats.Writes != sum || stats.Commits != 3 || stats.Aborts != 1 || stats.MemoryCommits != min(s.opts.MemoryBytes, 2) {
			t.Fatalf("%+v, want the writes %+v", stats, sum)
		}
	})
}
