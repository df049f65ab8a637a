package spark_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const day = 24 * time.Hour

func sweep(t *testing.T, s *spark.Store, want int, times ...time.Duration) {
	t.Helper()
	for _, after := range times {
		testenv.Must(t, s.SweepAfter(after))
	}
	if s.Len() != want {
		t.Fatalf("%d executors are registered, want %d", s.Len(), want)
	}
}

func TestExpiryNeedsEveryDirectoryToStayGone(t *testing.T) {
	opts := spark.Options{Dir: t.TempDir()}
	s, _, l, root := setUp(t, opts)
	spare := write(t, filepath.Join(root, "spare")).Dirs[0]
	register(t, s, "app", "1", l.Dirs[0], spare)
	sweep(t, s, 1, 0, 365*day) // idleness proves nothing
	if !exists(l.Path(dataName)) {
		t.Fatal("the files of an idle app were deleted")
	}
	testenv.Must(t, os.RemoveAll(l.Dirs[0]))
	sweep(t, s, 1, 0, day)
	testenv.Must(t, os.RemoveAll(spare))
	sweep(t, s, 1, 0, time.Minute)
	write(t, spare)
	sweep(t, s, 1, 2*time.Minute)
	testenv.Must(t, os.RemoveAll(spare))
	sweep(t, s, 1, day) // the wait starts over
	sweep(t, s, 0, day+6*time.Minute)

	testenv.Must(t, s.Close())
	opts.Roots = []string{root}
	sweep(t, open(t, opts), 0)
}

func TestExpiryRunsByItself(t *testing.T) {
	s, _, l, _ := setUp(t, spark.Options{Expiry: 10 * time.Millisecond})
	testenv.Must(t, os.RemoveAll(l.Dirs[0]))
	testenv.Until(t, "the executor is forgotten", func() bool { return s.Len() == 0 })
}

func TestUnmountedDiskLosesNothing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no inode numbers")
	}
	opts := spark.Options{Dir: t.TempDir()}
	s, _, _, root := setUp(t, opts)
	opts.Roots = []string{root}
	check := func() *spark.Executor {
		t.Helper()
		testenv.Must(t, s.Close())
		s = open(t, opts)
		sweep(t, s, 1, 0, day)
		e, err := s.Executor("app", "1")
		testenv.Must(t, err)
		return e
	}
	testenv.Must(t, os.Rename(root, root+"-away"))
	wantKind(t, second(read(check(), written)), shuffle.ErrIO, "mounted")
	testenv.Must(t, os.Mkdir(root, 0o755)) // the bare mount point
	e := check()
	wantKind(t, second(read(e, written)), shuffle.ErrIO, "mounted")
	testenv.Must(t, os.Remove(root))
	testenv.Must(t, os.Rename(root+"-away", root))
	wantBlocks(t, e, written, blocks...)
}

func TestHungDiskHoldsUpNoRegistration(t *testing.T) {
	sick, sound := tempDir(t), tempDir(t)
	s := open(t, spark.Options{Roots: []string{sick, sound}})
	release := make(chan struct{})
	defer close(release)
	wantKind(t, s.Hang(sick, release), shuffle.ErrBusy, "does not answer")

	l := write(t, filepath.Join(sick, "x"), filepath.Join(sound, "x"))
	wantBlocks(t, register(t, s, "app", "1", l.Dirs...), written, blocks...)
	register(t, s, "app", "2", filepath.Join(sick, "gone"))
	sweep(t, s, 2, 0, day)
	wantKind(t, second(s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 10)), shuffle.ErrBusy, sick)
}

func TestRetention(t *testing.T) {
	s, _, l, root := setUp(t, spark.Options{Retention: day})
	busy := write(t, filepath.Join(root, "busy"))
	register(t, s, "writing", "1", write(t, filepath.Join(root, "quiet")).Dirs...)
	register(t, s, "writing", "2", busy.Dirs...)
	later := time.Now().Add(day)
	testenv.Must(t, os.Chtimes(filepath.Dir(busy.Path(dataName)), later, later))

	sweep(t, s, 3, day-time.Hour)
	sweep(t, s, 2, day+time.Hour)
	if exists(l.Dirs[0]) || !exists(busy.Path(dataName)) || !exists(filepath.Join(root, "quiet")) {
		t.Error("the idle app alone should be gone")
	}
}

func TestRetentionSparesAnAppThatFetches(t *testing.T) {
	s, _, l, _ := setUp(t, spark.Options{Retention: day})
	subs, err := filepath.Glob(filepath.Join(l.Dirs[0], "*"))
	testenv.Must(t, err)
	for _, sub := range subs {
		testenv.Must(t, os.Chtimes(sub, time.Time{}, time.Now().Add(-9*day)))
	}
	s.Idle(9 * day)
	testenv.Must(t, second(s.Executor("app", "1")))
	sweep(t, s, 1, 0)
	s.Idle(9 * day)
	sweep(t, s, 0, 0)
}
