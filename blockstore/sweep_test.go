package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// age makes the store and everything in it look a year old.
func age(t *testing.T, s *Store) {
	then := time.Now().AddDate(-1, 0, 0)
	s.opened = then
	for id, r := range s.table.outputsLocked(shuffle.Scope{}) {
		s.table.rowsLocked(id.ID).outputs[attemptOf(id)] = row{r.memory, then}
	}
	s.table.buried.newer, s.table.buried.older = nil, nil
	for _, dir := range s.opts.Dirs {
		must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Chtimes(path, then, then))
		}))
	}
}

func plant(t *testing.T, path string) string {
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte("planted"), 0o666)))
	return path
}

func TestRemovedNameIsBarredThenFreed(t *testing.T) {
	for _, scope := range []shuffle.Scope{shuffle.AppScope("app"), shuffle.ShuffleScope(sample)} {
		for _, swept := range []bool{false, true} {
			s, ctx := storeIn(t, tempDirs(t, 2)...), t.Context()
			other := storeIn(t, s.opts.Dirs...)
			put(t, s, sampleID, blocksOf(1, 10))
			var late [2]*Writer
			for m := range late {
				var err error
				late[m], err = begun(ctx, s, sample.Output(m, 0), WriterOptions{}, blocksOf(1, 10))
				must(t, err)
			}
			remove(t, other, scope, 1)
			wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
			_, err := late[0].Commit(ctx)
			wantKind(t, err, shuffle.ErrRemoved)
			_, err = s.Create(ctx, sampleID, WriterOptions{Partitions: 1})
			if wantKind(t, err, shuffle.ErrRemoved); !strings.Contains(err.Error(), "until it is free") {
				t.Errorf("the error gives no remedy: %v", err)
			}

			if age(t, s); swept {
				must(t, other.Sweep(ctx))
			}
			wantOpenError(t, s, sampleID, shuffle.ErrLost)
			put(t, s, sampleID, blocksOf(2, 10))
			_, err = late[1].Commit(ctx) // it began before the removal
			wantKind(t, err, shuffle.ErrRemoved)
			must(t, other.Sweep(ctx))
			wantOutput(t, s, sampleID, blocksOf(2, 10))
			wantFiles(t, s, 2)
		}
	}
}

func TestTombstonesAreRenewedAndDropped(t *testing.T) {
	s := storeIn(t)
	remove(t, s, shuffle.ShuffleScope(sample), 0)
	remove(t, s, shuffle.AppScope("other"), 0)
	age(t, s)
	remove(t, s, shuffle.ShuffleScope(sample), 0)
	must(t, s.Sweep(t.Context()))
	if scopes, err := s.disks[0].buried(); err != nil || len(scopes) != 1 || scopes[0] != shuffle.ShuffleScope(sample) {
		t.Fatalf("tombstones: %v, %v", scopes, err)
	}
}

func TestRemoveClearsAFullDisk(t *testing.T) {
	s, f := quietStore(t, Options{})
	put(t, s, sampleID, blocksOf(1, 10))
	f.set(func(op, _ string) error {
		if (op == "create" || op == "rename" || op == "mkdir") && len(files(t, s.opts.Dirs...)) > 0 {
			return syscall.ENOSPC
		}
		return nil
	})
	remove(t, s, shuffle.AppScope("app"), 1)
	wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
}

func TestOpenFileOutlivesRemoval(t *testing.T) {
	s := storeIn(t)
	put(t, s, sampleID, [][]byte{[]byte("kept")})
	data, _, err := s.Open(t.Context(), sampleID)
	must(t, err)
	defer data.Close()
	remove(t, s, shuffle.AppScope("app"), 1)
	var b [4]byte
	if _, err := data.ReadAt(b[:], 0); err != nil || string(b[:]) != "kept" {
		t.Fatalf("read %q, %v", b, err)
	}
}

func TestFilesOfOthersAreLeftAlone(t *testing.T) {
	s, _ := quietStore(t, Options{Retention: time.Hour})
	dir := s.opts.Dirs[0]
	put(t, s, sampleID, blocksOf(1, 10))
	for _, name := range []string{"notes", "state.db", "app/notes", "photos/cat", "Photos/shuffle_1/x", "blockmgr-1/0c/shuffle_0_1_0.data"} {
		plant(t, filepath.Join(dir, name))
	}
	age(t, s)
	if infos, err := s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 10); err != nil || len(infos) != 1 {
		t.Fatalf("listed %v, %v", infos, err)
	}
	must(t, s.Sweep(t.Context()))
	for _, app := range []string{"notes", "state.db", "app", "photos", "Photos", "blockmgr-1"} {
		remove(t, s, shuffle.OutputScope(shuffle.ID{App: app}.Output(0, 0)), 0)
		remove(t, s, shuffle.AppScope(app), 0)
	}
	wantFiles(t, s, 6)
}

func TestSweepSparesLiveWritersAndIdleApps(t *testing.T) {
	s := storeIn(t)
	put(t, s, sampleID, blocksOf(1, 10))
	blocks := blocksOf(2, 20_000)
	w, err := begun(t.Context(), s, sample.Output(0, 0), WriterOptions{MaxBytes: 4 << 10}, blocks)
	must(t, err)
	for _, name := range []string{tempDir + "/dead", trashDir + "/x/y", outputFile(sample.Output(1, 0), dataSuffix), outputFile(sample.Output(2, 0), indexSuffix)} {
		plant(t, s.disks[0].fs.Abs(name))
	}
	empty := s.disks[0].fs.Abs("empty")
	must(t, os.MkdirAll(filepath.Join(empty, "shuffle_0"), 0o777))
	age(t, s)
	must(t, errors.Join(s.Sweep(t.Context()), storeIn(t, s.opts.Dirs...).Sweep(t.Context())))
	_, err = w.Commit(t.Context())
	must(t, err)
	wantOutput(t, s, sample.Output(0, 0), blocks)
	wantOutput(t, s, sampleID, blocksOf(1, 10))
	wantFiles(t, s, 4)
	if _, err := os.Stat(empty); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("an empty directory is left: %v", err)
	}
}

func TestSweepBetweenCreateAndLock(t *testing.T) {
	s, f := quietStore(t, Options{})
	f.set(func(op, _ string) error {
		if op == "lock" {
			f.set(nil)
			must(t, storeIn(t, s.opts.Dirs...).Sweep(t.Context()))
			wantFiles(t, s, 0)
		}
		return nil
	})
	put(t, s, sampleID, blocksOf(1, 10))
	wantOutput(t, s, sampleID, blocksOf(1, 10))
}

func TestRetentionClearsOnlyAbandonedApps(t *testing.T) {
	s, _ := quietStore(t, Options{Dirs: tempDirs(t, 2), Retention: time.Hour})
	other, blocks := storeIn(t, s.opts.Dirs...), blocksOf(1, 10)
	first := func(app string) shuffle.OutputID { return shuffle.ID{App: app}.Output(0, 0) }
	for _, app := range []string{"abandoned", "read", "written", "writing"} {
		put(t, storeIn(t, s.opts.Dirs[0]), first(app), blocks)
	}
	w, err := begun(t.Context(), other, shuffle.ID{App: "writing", Shuffle: 1}.Output(0, 0), WriterOptions{}, blocks)
	must(t, err)
	age(t, s)
	wantOutput(t, s, first("read"), blocks)
	put(t, storeIn(t, s.opts.Dirs[1]), shuffle.ID{App: "written", Shuffle: 1}.Output(0, 0), blocks)

	must(t, s.Sweep(t.Context()))
	_, err = w.Commit(t.Context())
	must(t, err)
	for _, app := range []string{"read", "written", "writing"} {
		wantOutput(t, s, first(app), blocks)
	}
	wantOpenError(t, s, first("abandoned"), shuffle.ErrLost)
	put(t, s, first("abandoned"), blocks) // the name is free
	wantFiles(t, s, 12)
}

func TestBackgroundSweep(t *testing.T) {
	quiet := storeIn(t)
	put(t, quiet, sampleID, blocksOf(1, 10))
	plant(t, quiet.disks[0].fs.Abs(tempDir+"/dead"))
	s, err := Open(t.Context(), Options{Dirs: quiet.opts.Dirs, Retention: time.Millisecond})
	must(t, err)
	testenv.Until(t, "the store is empty", func() bool { return len(files(t, s.opts.Dirs...)) == 0 })
	must(t, s.Close())
}

func TestInterruptedRemovalLeavesNothingForTheNextRun(t *testing.T) {
	for name, cancelled := range map[string]bool{"cancelled": true, "stopped": false} {
		t.Run(name, func(t *testing.T) {
			s, f := quietStore(t, Options{Dirs: tempDirs(t, 2)})
			ids := append(homedOn(s, s.opts.Dirs[0], 1), homedOn(s, s.opts.Dirs[1], 1)...)
			for _, id := range ids {
				put(t, s, id, blocksOf(1, 10))
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var stopped atomic.Bool
			f.set(func(op, path string) error {
				if cancelled && op == "create" {
					cancel()
				}
				if stopped.Load() || !cancelled && strings.Contains(filepath.ToSlash(path), trashDir) {
					stopped.Store(true) // as if the process had died
					return syscall.EIO
				}
				return nil
			})
			if _, err := s.Remove(ctx, shuffle.ShuffleScope(sample)); err == nil {
				t.Fatal("the removal was not interrupted")
			}
			must(t, s.Close())

			next := storeIn(t, s.opts.Dirs...)
			age(t, next)
			for _, id := range ids {
				put(t, next, id, blocksOf(2, 10))
				wantOutput(t, next, id, blocksOf(2, 10))
			}
		})
	}
}

func TestRetentionCountsCommitsThatFindTheirOutput(t *testing.T) {
	s, _ := quietStore(t, Options{Retention: time.Hour})
	other, blocks := storeIn(t, s.opts.Dirs...), blocksOf(1, 10)
	imported := shuffle.ID{App: "imported"}.Output(0, 0)
	put(t, other, sampleID, blocks)
	put(t, other, imported, blocks)
	_, index, err := get(t.Context(), other, imported)
	must(t, err)
	age(t, s)

	put(t, s, sampleID, blocks)
	must(t, s.Import(t.Context(), imported, index, filling(blocks[0])))
	must(t, s.Sweep(t.Context()))
	wantOutput(t, s, sampleID, blocks)
	wantOutput(t, s, imported, blocks)
}

func TestRetentionStartsOverWithTheStore(t *testing.T) {
	old := storeIn(t)
	put(t, old, sampleID, blocksOf(1, 10))
	age(t, old)
	s, _ := quietStore(t, Options{Dirs: old.opts.Dirs, Retention: time.Hour})
	must(t, s.Sweep(t.Context()))
	wantFiles(t, s, 2)
	age(t, s)
	must(t, s.Sweep(t.Context()))
	wantFiles(t, s, 0)
}

func TestRetentionWaitsForADiskThatFailed(t *testing.T) {
	for _, failing := range []string{"open", "list"} {
		t.Run(failing, func(t *testing.T) {
			s, f := quietStore(t, Options{Dirs: tempDirs(t, 2), Retention: time.Hour})
			sound, bad := s.disks[0], s.disks[1]
			put(t, storeIn(t, sound.fs.Path), sampleID, blocksOf(1, 10))
			age(t, s)
			put(t, storeIn(t, bad.fs.Path), sample.Output(0, 0), blocksOf(1, 10))
			f.set(func(op, path string) error {
				if op == failing && strings.HasPrefix(path, bad.fs.Path) {
					return syscall.EIO
				}
				return nil
			})
			_ = s.Sweep(t.Context())
			if len(files(t, sound.fs.Path)) != 2 {
				t.Fatal("an app with a recent commit was cleared")
			}
			must(t, sound.state().Err)

			bad.status.Since = bad.status.Since.Add(-2 * time.Hour)
			_ = s.Sweep(t.Context())
			if left := files(t, sound.fs.Path); len(left) != 0 {
				t.Fatalf("a dead disk keeps the others from being cleared: %q", left)
			}
		})
	}
}
