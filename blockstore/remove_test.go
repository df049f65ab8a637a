package blockstore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// removeInBackground returns a function that waits for the removal, and checks it.
func removeInBackground(t *testing.T, s *Store, scope shuffle.Scope, want int) (wait func()) {
	var done sync.WaitGroup
	done.Go(func() {
		if n, err := s.Remove(testenv.Context(t), scope); n != want || err != nil {
			t.Errorf("removing %v gave %d, %v; want %d", scope, n, err, want)
		}
	})
	return done.Wait
}

func TestRemovalDeletesOnlyItsOwnFiles(t *testing.T) {
	const many = 200
	s, f := quietStore(t, Options{})
	one := nthApp(0)
	plantOutputs(t, s, many, nthMap)
	put(t, s, one, blocksOf(1, 10))
	deleting, resumed := make(chan none), make(chan none)
	reached := sync.OnceFunc(func() { close(deleting) })
	f.set(func(op, path string) error {
		if op == "remove" && strings.Contains(filepath.ToSlash(path), trashDir) && strings.HasPrefix(filepath.Base(path), namePrefix) {
			reached()
			<-resumed
		}
		return nil
	})
	wait := removeInBackground(t, s, shuffle.ShuffleScope(sample), many)
	<-deleting
	removeInBackground(t, s, shuffle.OutputScope(one), 1)()
	left := len(files(t, s.opts.Dirs...))
	close(resumed)
	wait()
	if left != 2*many {
		t.Errorf("%d files were left when the small removal ended, want %d", left, 2*many)
	}
	wantFiles(t, s, 0)
}

func TestRemovalOfManyShufflesSharesTheLock(t *testing.T) {
	const many = 3*removalBatch + 1
	s, f := quietStore(t, Options{})
	plantOutputs(t, s, many, nthShuffle)
	var run, longest atomic.Int64
	f.set(func(op, _ string) error {
		switch op {
		case "lock":
			run.Store(0)
		case "rename":
			longest.Store(max(longest.Load(), run.Add(1)))
		}
		return nil
	})
	remove(t, s, shuffle.AppScope("app"), many)
	if longest.Load() != removalBatch {
		t.Errorf("%d shuffles were moved under one lock", longest.Load())
	}
	if _, err := os.Stat(s.disks[0].fs.Abs("app")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the app's directory is left: %v", err)
	}
	wantFiles(t, s, 0)
}

func TestRemovalSparesANameThatIsReusedBetweenItsBatches(t *testing.T) {
	s, f := quietStore(t, Options{})
	other, _ := quietStore(t, Options{Dirs: s.opts.Dirs, TombstoneTTL: time.Nanosecond})
	plantOutputs(t, s, removalBatch+1, nthShuffle)
	var locks atomic.Int64
	f.set(func(op, _ string) (err error) {
		if op == "lock" && locks.Add(1) == 2 {
			_, err = tryPut(t.Context(), other, nthShuffle(removalBatch), WriterOptions{}, blocksOf(2, 10))
		}
		return err
	})
	remove(t, s, shuffle.AppScope("app"), removalBatch)
	wantOutput(t, s, nthShuffle(removalBatch), blocksOf(2, 10))
}

func TestListAndRemoveGiveUpOnTheOnlyDisk(t *testing.T) {
	s, f := quietStore(t, Options{DiskTimeout: time.Second})
	ctx, resume := testenv.Context(t), hang(t, f, s.opts.Dirs[0])
	_, listed := s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 10)
	_, removed := s.Remove(ctx, shuffle.AppScope("app"))
	if !errors.Is(listed, errHung) || !errors.Is(removed, errHung) {
		t.Errorf("got %v and %v", listed, removed)
	}
	resume()
}

func TestWriterFailsSoonAfterRemoval(t *testing.T) {
	for mode, opts := range map[string]WriterOptions{
		"in order": {InOrder: true}, "in memory": {MaxBytes: 1 << 30}, "spilling": {MaxBytes: 64 << 10},
	} {
		for _, scope := range []shuffle.Scope{shuffle.AppScope("app"), shuffle.ShuffleScope(sample)} {
			for _, size := range []int{100, 2 << 20} {
				t.Run(fmt.Sprint(mode, " ", scope, " ", size), func(t *testing.T) {
					s, record := storeIn(t, tempDirs(t, 2)...), make([]byte, size)
					w, err := begun(t.Context(), s, sampleID, opts, blocksOf(1, 1<<20))
					must(t, err)
					bystander, err := begun(t.Context(), s, nthApp(0), opts, blocksOf(1, 10))
					must(t, err)
					remove(t, storeIn(t, s.opts.Dirs...), scope, 0)
					for taken := 0; err == nil && taken < 1<<20; taken += size {
						err = w.Append(0, record)
					}
					wantKind(t, err, shuffle.ErrRemoved)
					must(t, errors.Join(bystander.Append(0, make([]byte, 1<<20)), bystander.Abort()))
					wantFiles(t, s, 0)
				})
			}
		}
	}
}

func TestWriterFailsAfterRemovalFromAFullDisk(t *testing.T) {
	s := storeIn(t)
	remover, f := quietStore(t, Options{Dirs: s.opts.Dirs})
	w, err := begun(t.Context(), s, sampleID, WriterOptions{InOrder: true}, blocksOf(1, 10))
	must(t, err)
	f.set(func(op, _ string) error {
		if op == "rename" {
			return syscall.ENOSPC
		}
		return nil
	})
	remove(t, remover, shuffle.ShuffleScope(sample), 0)
	wantKind(t, w.Append(0, make([]byte, 1<<20)), shuffle.ErrRemoved)
}

// In a bubble the clock is years behind the times that the system gives to files,
// as if it had been set back.
func TestNameIsFreedOnTimeAfterTheClockStepsBack(t *testing.T) {
	for _, who := range []string{"the remover", "a later process", "one that may not set times"} {
		t.Run(who, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, f := quietStore(t, Options{})
				f.set(func(op, _ string) error {
					if op == "chtimes" && who != "a later process" {
						return syscall.EPERM
					}
					return nil
				})
				if who == "one that may not set times" {
					plant(t, s.disks[0].fs.Abs(tombstoneFile(shuffle.ShuffleScope(sample))))
					wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
				} else {
					remove(t, s, shuffle.ShuffleScope(sample), 0)
				}
				time.Sleep(s.opts.TombstoneTTL - time.Second)
				if who == "a later process" {
					s = storeIn(t, s.opts.Dirs...)
				}
				wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
				time.Sleep(2 * time.Second)
				s.disks[0].clock.forgetExpired(s.opts.TombstoneTTL)
				put(t, s, sampleID, blocksOf(1, 10))
			})
		})
	}
}
