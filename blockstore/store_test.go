package blockstore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestAppNamesArePortable(t *testing.T) {
	portable := regexp.MustCompile(`^[a-z0-9_%=-]{1,210}$`)
	device := regexp.MustCompile(`^(con|prn|aux|nul|com\d|lpt\d)$`)
	check := func(fatal func(...any), app string) {
		dir := appDir(app)
		if back, ok := parseAppDir(dir); !ok || back != app || !portable.MatchString(dir) || device.MatchString(dir) {
			fatal(fmt.Sprintf("app %q has directory %q, which reads as %q", app, dir, back))
		}
	}
	names := rapid.StringN(1, -1, shuffle.MaxAppLen).Filter(func(app string) bool { return shuffle.ValidateApp(app) == nil })
	rapid.Check(t, func(rt *rapid.T) { check(rt.Fatal, names.Draw(rt, "app")) })

	s := storeIn(t)
	apps := []string{
		"job", "Job", "JOB", "%4aob", "con", "com1", "NUL.txt", "a.", "a ", " a", ".sluice", "c:", "<img src=x>", "*?\"|", "=mfrgg",
		"\u00e9", "e\u0301", strings.Repeat("A", shuffle.MaxAppLen), strings.Repeat("語", shuffle.MaxAppLen/3),
	}
	for i, app := range apps {
		check(t.Fatal, app)
		put(t, s, shuffle.ID{App: app, Shuffle: 1<<31 - 1}.Output(shuffle.MaxMaps-1, 1<<63-1), blocksOf(uint64(i), 5))
	}
	infos, err := s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 100)
	must(t, err)
	for i, app := range slices.Sorted(slices.Values(apps)) {
		wantOutput(t, s, infos[i].ID, blocksOf(uint64(slices.Index(apps, app)), 5))
		remove(t, s, shuffle.ShuffleScope(infos[i].ID.ID), 1)
	}
	wantFiles(t, s, 0)
}

func TestHostileNamesAreRefused(t *testing.T) {
	s, ctx := storeIn(t), t.Context()
	for _, app := range []string{"", ".", "..", "../x", "a/b", `a\b`, "a\x00b", "\xff"} {
		id := shuffle.ID{App: app}.Output(0, 0)
		_, create := s.Create(ctx, id, WriterOptions{Partitions: 1})
		_, _, open := s.Open(ctx, id)
		_, list := s.List(ctx, shuffle.AppScope(app), shuffle.OutputID{}, 1)
		_, removal := s.Remove(ctx, shuffle.AppScope(app))
		for _, err := range []error{create, open, list, removal, s.Import(ctx, id, sampleIndex, filling(nil))} {
			wantKind(t, err, shuffle.ErrInvalid)
		}
	}
	_, err := s.Remove(ctx, shuffle.Scope{})
	wantKind(t, err, shuffle.ErrInvalid)
	_, err = s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 0)
	wantKind(t, err, shuffle.ErrInvalid)
}

func TestBadOptionsAreRefused(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "file")
	must(t, os.WriteFile(file, nil, 0o666))
	for _, opts := range []Options{
		{}, {Dirs: []string{""}}, {Dirs: []string{dir, file}}, {Dirs: []string{filepath.Join(file, "below")}},
		{Dirs: []string{dir, dir + string(filepath.Separator)}}, {Dirs: []string{dir}, Retention: -1},
	} {
		_, err := Open(t.Context(), opts)
		wantKind(t, err, shuffle.ErrInvalid)
	}
	_, err := Open(t.Context(), Options{Dirs: slices.Repeat([]string{dir}, maxDirs+1)})
	wantKind(t, err, shuffle.ErrLimit)
}

func TestResolve(t *testing.T) {
	s := storeIn(t)
	put(t, s, sampleID, blocksOf(1, 3, 0, 4, 5))
	path := filepath.Join(s.opts.Dirs[0], "app", "shuffle_3", "shuffle_3_5_1.data")
	got, err := s.Resolve(t.Context(), sampleID, shuffle.Range{Start: 1, End: 4})
	if want := []Segment{{path, 3, 0}, {path, 3, 4}, {path, 7, 5}}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
	_, err = s.Resolve(t.Context(), sampleID, shuffle.Partition(4))
	wantKind(t, err, shuffle.ErrInvalid)
}

func TestDamagedOutputIsReportedAndReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(data, index string)
		kind   shuffle.Kind
	}{
		"short data":    {func(data, _ string) { must(t, os.Truncate(data, 99)) }, shuffle.ErrCorrupt},
		"empty index":   {func(_, index string) { must(t, os.Truncate(index, 0)) }, shuffle.ErrCorrupt},
		"huge index":    {func(_, index string) { must(t, os.Truncate(index, maxIndexSize+1)) }, shuffle.ErrCorrupt},
		"flipped index": {func(_, index string) { flipByte(t, index, 15) }, shuffle.ErrCorrupt},
		"no data":       {func(data, _ string) { must(t, os.Remove(data)) }, shuffle.ErrLost},
		"no index":      {func(_, index string) { must(t, os.Remove(index)) }, shuffle.ErrLost},
		"flipped data":  {func(data, _ string) { flipByte(t, data, 15) }, 0}, // only the checksums tell
	} {
		s := storeIn(t, tempDirs(t, 2)...)
		put(t, s, sampleID, blocksOf(1, 100))
		c.damage(pathOf(s, sampleID, dataSuffix), pathOf(s, sampleID, indexSuffix))
		_, err := s.Resolve(t.Context(), sampleID, shuffle.Partition(0))
		if shuffle.KindOf(err) != c.kind {
			t.Errorf("%s: %v", name, err)
		}
		_, err = s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 1)
		must(t, errors.Join(err, s.home(sampleID).state().Err))
		if !put(t, s, sampleID, blocksOf(2, 50)).First {
			t.Errorf("%s: good bytes lost to a damaged output", name)
		}
		wantOutput(t, s, sampleID, blocksOf(2, 50))
		wantFiles(t, s, 2)
	}
}

func TestLoserOfAnotherShapeIsRefused(t *testing.T) {
	s := storeIn(t)
	put(t, s, sampleID, blocksOf(1, 1, 1))
	_, err := tryPut(t.Context(), s, sampleID, WriterOptions{}, blocksOf(1, 1, 1, 1))
	wantKind(t, err, shuffle.ErrExists)
	wantFiles(t, s, 2)
}

func TestOneWinnerAcrossDisks(t *testing.T) {
	dirs, ctx := tempDirs(t, 3), testenv.Context(t)
	for m := range 20 {
		id, commits := sample.Output(m, 0), make([]Commit, len(dirs))
		var group sync.WaitGroup
		for i := range dirs {
			s := storeIn(t, dirs...)
			for _, d := range slices.Delete(slices.Clone(s.disks), i, i+1) {
				d.setAside(shuffle.ErrNoSpace) // so each writes to a disk of its own
			}
			w, err := begun(ctx, s, id, WriterOptions{}, seededBlocks(uint64(i)))
			must(t, err)
			group.Go(func() {
				var err error
				if commits[i], err = w.Commit(ctx); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		winner := slices.IndexFunc(commits, func(c Commit) bool { return c.First })
		for i, c := range commits {
			if c.First != (i == winner) || c.Status.Content != commits[winner].Status.Content {
				t.Fatalf("map %d: %+v", m, commits)
			}
		}
		wantOutput(t, storeIn(t, dirs...), id, seededBlocks(uint64(winner)))
		wantFiles(t, storeIn(t, dirs...), 2*(m+1))
	}
}

func TestOpenNeverPairsOldIndexWithNewData(t *testing.T) {
	s, f := quietStore(t, Options{})
	other := storeIn(t, s.opts.Dirs...)
	old := put(t, s, sampleID, blocksOf(1, 100))
	f.set(func(op, path string) error {
		if op == "open" && strings.HasSuffix(path, dataSuffix) {
			f.set(nil)
			remove(t, other, shuffle.OutputScope(sampleID), 1)
			if again := put(t, other, sampleID, blocksOf(2, 100)); !again.First || again.Status.Content == old.Status.Content {
				t.Errorf("written again as %+v", again)
			}
		}
		return nil
	})
	wantOutput(t, s, sampleID, blocksOf(2, 100))
}

func TestWaitForTheLockEnds(t *testing.T) {
	s, _ := quietStore(t, Options{})
	h, err := storeIn(t, s.opts.Dirs...).lock(t.Context())
	must(t, err)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := tryPut(brief, s, sampleID, WriterOptions{}, blocksOf(1, 1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	s.opts.DiskTimeout = time.Millisecond
	_, err = tryPut(t.Context(), s, sampleID, WriterOptions{}, blocksOf(1, 1))
	wantKind(t, err, shuffle.ErrBusy)
	h.release()
	put(t, s, sampleID, blocksOf(1, 1))
	wantFiles(t, s, 2)
}

func TestCloseEndsWriters(t *testing.T) {
	ctx, dirs := t.Context(), tempDirs(t, 2)
	put(t, storeIn(t, dirs...), sampleID, blocksOf(1, 1))
	before, budget := descriptors(), newMeter(4<<10)
	s, err := Open(ctx, Options{Dirs: dirs, MinFree: -1})
	must(t, err)
	w, err := begun(ctx, s, sample.Output(0, 0), WriterOptions{Budget: budget}, blocksOf(1, 20_000))
	must(t, errors.Join(err, s.Close(), s.Close()))
	wantFiles(t, s, 2)
	if now := descriptors(); now > before {
		t.Fatalf("descriptors went from %d to %d", before, now)
	}
	_, _, open := s.Open(ctx, sampleID)
	_, create := s.Create(ctx, sampleID, WriterOptions{Partitions: 1})
	_, list := s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 1)
	_, removal := s.Remove(ctx, shuffle.AppScope("app"))
	for _, err := range []error{w.Append(0, make([]byte, 10_000)), open, create, list, removal, s.Sweep(ctx)} {
		wantKind(t, err, shuffle.ErrClosed)
	}
	if budget.held != 0 {
		t.Fatalf("%d bytes of the budget are still held", budget.held)
	}
}
