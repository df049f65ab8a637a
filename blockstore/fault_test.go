package blockstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// eachFault runs a scenario once for each of its file operations and each way in
// which that can fail. The scenario prepares a store, and hands try the part that
// is to meet the fault.
func eachFault(t *testing.T, scenario func(t *testing.T, s *Store, try func(func() error) error)) {
	for _, c := range []struct {
		name    string
		err     error
		disks   int
		lasting bool // every later operation fails too
	}{
		{"full", syscall.ENOSPC, 1, false},
		{"io", syscall.EIO, 1, false},
		{"io-two-disks", syscall.EIO, 2, false},
		{"short-write", io.ErrShortWrite, 1, false},
		{"no-descriptors", syscall.EMFILE, 1, false},
		{"dead", syscall.EIO, 1, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			failures := 0
			for n, struck := int64(1), true; struck && !t.Failed(); n++ {
				t.Run(fmt.Sprint(n), func(t *testing.T) {
					s, f := quietStore(t, Options{Dirs: tempDirs(t, c.disks), Sync: c.name == "io"})
					before := descriptors()
					var calls atomic.Int64
					scenario(t, s, func(part func() error) error {
						f.set(func(op, path string) error {
							if errors.Is(c.err, io.ErrShortWrite) && op != "write" {
								return nil
							}
							if call := calls.Add(1); call == n || c.lasting && call > n {
								t.Log("failing", op, path)
								return c.err
							}
							return nil
						})
						err := part()
						f.set(nil)
						if struck = calls.Load() >= n; err == nil {
							return nil
						}
						failures++
						kinds := []shuffle.Kind{shuffle.ErrIO, shuffle.ErrNoSpace, shuffle.ErrBusy}
						if !errors.Is(err, c.err) || !slices.Contains(kinds, shuffle.KindOf(err)) || errors.Is(err, shuffle.ErrRemoved) {
							t.Fatalf("the error does not name its cause: %v", err)
						}
						return err
					})
					if now := descriptors(); now > before {
						t.Fatalf("descriptors went from %d to %d", before, now)
					}
				})
			}
			if failures == 0 && !errors.Is(c.err, io.ErrShortWrite) {
				t.Fatal("no fault had any effect")
			}
		})
	}
}

// descriptors is testenv.Descriptors, but zero on systems that do not tell.
func descriptors() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

// wholeOrAbsent checks what a write left, and that the store has recovered.
func wholeOrAbsent(t *testing.T, s *Store, failed error, blocks [][]byte) {
	t.Helper()
	err := holds(t.Context(), s, sampleID, blocks)
	switch {
	case err == nil && failed != nil && !strings.Contains(failed.Error(), "sync "):
		t.Fatalf("the output is there after %v", failed)
	case err != nil && (failed == nil || !errors.Is(err, shuffle.ErrLost)):
		t.Fatalf("after %v: %v", failed, err)
	}
	must(t, s.Sweep(t.Context()))
	if err != nil {
		wantFiles(t, s, 0)
	}
	if again := put(t, s, sampleID, blocks); again.First != (err != nil) {
		t.Fatalf("the next writer was first: %v", again.First)
	}
	wantOutput(t, s, sampleID, blocks)
	wantFiles(t, s, 2)
}

func TestFaultsInWriteAndCommit(t *testing.T) {
	for name, inOrder := range map[string]bool{"in-order": true, "spilling": false} {
		t.Run(name, func(t *testing.T) {
			blocks := blocksOf(1, 1500, 0, 2500)
			eachFault(t, func(t *testing.T, s *Store, try func(func() error) error) {
				budget := newMeter(4 << 10)
				failed := try(func() error {
					_, err := tryPut(t.Context(), s, sampleID, WriterOptions{InOrder: inOrder, Budget: budget}, blocks)
					return err
				})
				if budget.held != 0 {
					t.Fatalf("%d bytes of the budget are still held", budget.held)
				}
				wholeOrAbsent(t, s, failed, blocks)
			})
		})
	}
}

func TestFaultsInAMergePass(t *testing.T) {
	blocks := blocksOf(1, 20_000, 20_000)
	s, f := quietStore(t, Options{})
	for n := 1; ; n += 3 {
		w, err := begun(t.Context(), s, sampleID, WriterOptions{MaxBytes: 4 << 10}, blocks)
		must(t, err)
		if runs := len(w.spill.runs); runs <= w.mem.maxPages {
			t.Fatalf("%d runs need no second pass", runs)
		}
		calls := 0
		f.set(func(op, _ string) error {
			if op == "read" || op == "write" || op == "create" {
				if calls++; calls == n {
					return syscall.EIO
				}
			}
			return nil
		})
		if _, err = w.Commit(t.Context()); calls < n {
			break
		}
		f.set(nil)
		wantKind(t, err, shuffle.ErrIO)
		wantFiles(t, s, 0)
	}
	f.set(nil)
	wantOutput(t, s, sampleID, blocks)
}

func TestFaultsNeverUnseatTheWinner(t *testing.T) {
	eachFault(t, func(t *testing.T, s *Store, try func(func() error) error) {
		// With two disks, the winner lies where the loser does not write.
		first := storeIn(t, slices.MaxFunc(s.disks, byScore(sampleID)).fs.Path)
		winner := put(t, first, sampleID, blocksOf(1, 100))
		var commit Commit
		failed := try(func() (err error) {
			commit, err = tryPut(t.Context(), s, sampleID, WriterOptions{}, blocksOf(2, 200))
			return err
		})
		if failed == nil && (commit.First || commit.Status.Content != winner.Status.Content) {
			t.Fatalf("the loser was told %+v", commit)
		}
		must(t, s.Sweep(t.Context()))
		wantOutput(t, s, sampleID, blocksOf(1, 100))
		wantFiles(t, s, 2)
	})
}

func TestFaultsInImport(t *testing.T) {
	blocks := blocksOf(1, 100, 0, 300)
	eachFault(t, func(t *testing.T, s *Store, try func(func() error) error) {
		index := &shuffle.Index{Content: 9, Blocks: []shuffle.Extent{{Length: 100}, {Offset: 100}, {Offset: 100, Length: 300}}}
		failed := try(func() error { return s.Import(t.Context(), sampleID, index, filling(bytes.Join(blocks, nil))) })
		wholeOrAbsent(t, s, failed, blocks)
	})
}

func TestFaultsInRemoval(t *testing.T) {
	ids := []shuffle.OutputID{sampleID, sample.Output(6, 0), shuffle.ID{App: "app", Shuffle: 4}.Output(0, 0), shuffle.ID{App: "other"}.Output(0, 0)}
	for name, scope := range map[string]shuffle.Scope{
		"output": shuffle.OutputScope(sampleID), "shuffle": shuffle.ShuffleScope(sample), "app": shuffle.AppScope("app"),
	} {
		t.Run(name, func(t *testing.T) {
			gone, blocks := shuffle.ErrRemoved, blocksOf(1, 10)
			if name == "output" {
				gone = shuffle.ErrLost
			}
			eachFault(t, func(t *testing.T, s *Store, try func(func() error) error) {
				for _, id := range ids {
					put(t, storeIn(t, s.Disk(id)), id, blocks)
				}
				removal := func() error {
					_, err := s.Remove(t.Context(), scope)
					return err
				}
				check := func(done bool) (kept int) {
					for _, id := range ids {
						switch err := holds(t.Context(), s, id, blocks); {
						case err == nil && (!done || !scope.Contains(id)):
							kept++
						case !scope.Contains(id) || !errors.Is(err, gone) && (done || !errors.Is(err, shuffle.ErrLost)):
							t.Fatalf("%v: %v", id, err)
						}
					}
					return kept
				}
				if try(removal) != nil {
					check(false)
					must(t, removal())
				}
				kept := check(true)
				must(t, s.Sweep(t.Context()))
				wantFiles(t, s, 2*kept)
			})
		})
	}
}

func TestFaultsInReadingNeverLookLikeAbsence(t *testing.T) {
	eachFault(t, func(t *testing.T, s *Store, try func(func() error) error) {
		put(t, s, sampleID, blocksOf(1, 10))
		_ = try(func() error {
			infos, err := s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 10)
			if err != nil {
				return err
			}
			if len(infos) != 1 || infos[0].Bytes != 10 {
				t.Fatalf("listed %+v", infos)
			}
			return holds(t.Context(), s, sampleID, blocksOf(1, 10))
		})
	})
}

func TestFaultsInASweepSpareOutputs(t *testing.T) {
	eachFault(t, func(t *testing.T, s *Store, try func(func() error) error) {
		s.opts.Retention, s.opened = 1<<50, time.Time{}
		put(t, s, sampleID, blocksOf(1, 10))
		w, err := begun(t.Context(), s, sample.Output(0, 0), WriterOptions{}, blocksOf(2, 10))
		must(t, err)
		_ = try(func() error { return s.Sweep(t.Context()) })
		_, err = w.Commit(t.Context())
		must(t, err)
		wantOutput(t, s, sampleID, blocksOf(1, 10))
	})
}

func TestSyncReachesFilesThenDirectories(t *testing.T) {
	for _, sync := range []bool{false, true} {
		s, f := quietStore(t, Options{Sync: sync})
		var ops []string
		f.set(func(op, _ string) error {
			if op == "sync" || op == "rename" {
				ops = append(ops, op)
			}
			return nil
		})
		put(t, s, sampleID, [][]byte{testenv.Bytes(1, 10)})
		want := map[bool]string{false: "rename rename", true: "sync sync rename rename sync sync sync"}[sync]
		if got := strings.Join(ops, " "); got != want {
			t.Errorf("with Sync %v: %s, want %s", sync, got, want)
		}
	}
}
