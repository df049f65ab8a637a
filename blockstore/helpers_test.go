package blockstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		if err := play(role, os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	goleak.VerifyTestMain(m)
}

var (
	must     = testenv.Must
	sample   = shuffle.ID{App: "app", Shuffle: 3}
	sampleID = sample.Output(5, 1)
)

// tempDirs returns n empty directories, named as a store will name them.
func tempDirs(tb testing.TB, n int) []string {
	dirs := make([]string, n)
	for i := range dirs {
		var err error
		dirs[i], err = filepath.EvalSymlinks(tb.TempDir())
		must(tb, err)
	}
	return dirs
}

// A faults holds the fault that a test's store is under, which can be changed.
type faults struct{ current atomic.Pointer[vfs.Fault] }

func (f *faults) set(fault vfs.Fault) { f.current.Store(&fault) }

func (f *faults) ask(op, path string) error {
	if fault := f.current.Load(); fault != nil && *fault != nil {
		return (*fault)(op, path)
	}
	return nil
}

// quietStore opens a store that does nothing in the background. Unless a test
// sets a floor it has none, so that tests pass on a nearly full disk.
func quietStore(tb testing.TB, opts Options) (*Store, *faults) {
	tb.Helper()
	if opts.Dirs == nil {
		opts.Dirs = tempDirs(tb, 1)
	}
	if opts.MinFree == 0 {
		opts.MinFree = -1
	}
	f := new(faults)
	s, err := open(tb.Context(), opts, f.ask)
	must(tb, err)
	tb.Cleanup(func() { must(tb, s.Close()) })
	return s, f
}

func storeIn(tb testing.TB, dirs ...string) *Store {
	tb.Helper()
	s, _ := quietStore(tb, Options{Dirs: dirs})
	return s
}

// blocksOf returns blocks of the given lengths, whose bytes depend on seed.
func blocksOf(seed uint64, lengths ...int) [][]byte {
	blocks := make([][]byte, len(lengths))
	for p, n := range lengths {
		blocks[p] = testenv.Bytes(seed<<20+uint64(p), n)
	}
	return blocks
}

// begun returns a writer that has been given the blocks.
func begun(ctx context.Context, s *Store, id shuffle.OutputID, opts WriterOptions, blocks [][]byte) (*Writer, error) {
	opts.Partitions = len(blocks)
	w, err := s.Create(ctx, id, opts)
	for p := 0; err == nil && p < len(blocks); p++ {
		err = w.Append(p, blocks[p])
	}
	return w, err
}

func tryPut(ctx context.Context, s *Store, id shuffle.OutputID, opts WriterOptions, blocks [][]byte) (Commit, error) {
	w, err := begun(ctx, s, id, opts, blocks)
	if err != nil {
		return Commit{}, err
	}
	return w.Commit(ctx)
}

func put(tb testing.TB, s *Store, id shuffle.OutputID, blocks [][]byte) Commit {
	tb.Helper()
	commit, err := tryPut(tb.Context(), s, id, WriterOptions{}, blocks)
	must(tb, err)
	return commit
}

// get reads an output whole, and checks its index against its bytes without
// using Verify. An output in memory stays there.
func get(ctx context.Context, s *Store, id shuffle.OutputID) ([][]byte, *shuffle.Index, error) {
	open := s.Open
	if s.InMemory(id) != nil {
		open = s.openInPlace
	}
	data, index, err := open(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	defer data.Close()
	blocks, sums := make([][]byte, len(index.Blocks)), index.Checksums
	var offset int64
	for p, block := range index.Blocks {
		if block.Offset != offset {
			return nil, nil, fmt.Errorf("partition %d is at %d, not %d", p, block.Offset, offset)
		}
		offset += block.Length
		blocks[p] = make([]byte, block.Length)
		if _, err := data.ReadAt(blocks[p], block.Offset); err != nil {
			return nil, nil, err
		}
		for b := blocks[p]; len(b) > 0; b, sums = b[min(len(b), shuffle.PieceSize):], sums[1:] {
			if shuffle.Checksum(b[:min(len(b), shuffle.PieceSize)]) != sums[0] {
				return nil, nil, fmt.Errorf("partition %d does not match its index", p)
			}
		}
	}
	return blocks, index, nil
}

func holds(ctx context.Context, s *Store, id shuffle.OutputID, want [][]byte) error {
	got, _, err := get(ctx, s, id)
	if err != nil {
		return err
	}
	if len(got) != len(want) {
		return fmt.Errorf("%v has %d partitions, want %d", id, len(got), len(want))
	}
	for p := range want {
		if !bytes.Equal(got[p], want[p]) {
			return fmt.Errorf("%v has other bytes in partition %d (%d, want %d)", id, p, len(got[p]), len(want[p]))
		}
	}
	return nil
}

func wantOutput(tb testing.TB, s *Store, id shuffle.OutputID, want [][]byte) {
	tb.Helper()
	must(tb, holds(tb.Context(), s, id, want))
}

func wantKind(tb testing.TB, err error, kind shuffle.Kind) {
	tb.Helper()
	if shuffle.KindOf(err) != kind {
		tb.Fatalf("got error %v, want one of kind %q", err, kind)
	}
}

func wantOpenError(tb testing.TB, s *Store, id shuffle.OutputID, kind shuffle.Kind) {
	tb.Helper()
	_, _, err := get(tb.Context(), s, id)
	wantKind(tb, err, kind)
}

// files lists the files in dirs, apart from locks, owner files and tombstones.
func files(tb testing.TB, dirs ...string) (found []string) {
	tb.Helper()
	for _, dir := range dirs {
		must(tb, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			slashed := filepath.ToSlash(path)
			if err == nil && !entry.IsDir() && entry.Name() != ".owner" && !strings.HasSuffix(slashed, lockFile) && !strings.Contains(slashed, removedDir) {
				found = append(found, path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		}))
	}
	return found
}

func wantFiles(tb testing.TB, s *Store, n int) {
	tb.Helper()
	if found := files(tb, s.opts.Dirs...); len(found) != n {
		tb.Fatalf("the store has %d files, want %d: %q", len(found), n, found)
	}
}

func pathOf(s *Store, id shuffle.OutputID, suffix string) string {
	return s.home(id).fs.Abs(outputFile(id, suffix))
}

// homedOn returns n outputs of the sample shuffle that belong on dir.
func homedOn(s *Store, dir string, n int) (ids []shuffle.OutputID) {
	for m := 0; len(ids) < n; m++ {
		if id := sample.Output(m, 0); s.Disk(id) == dir {
			ids = append(ids, id)
		}
	}
	return ids
}

func flipByte(tb testing.TB, path string, offset int) {
	tb.Helper()
	b, err := os.ReadFile(path)
	must(tb, err)
	b[offset] ^= 0x10
	must(tb, os.WriteFile(path, b, 0o666))
}

func remove(tb testing.TB, s *Store, scope shuffle.Scope, want int) {
	tb.Helper()
	if n, err := s.Remove(tb.Context(), scope); n != want || err != nil {
		tb.Fatalf("removing %v gave %d, %v; want %d", scope, n, err, want)
	}
}

// A logBuffer collects a logger's lines.
type logBuffer struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (l *logBuffer) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines.Write(b)
}

func (l *logBuffer) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.lines.String(), text)
}
