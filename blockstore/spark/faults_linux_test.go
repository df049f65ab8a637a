package spark_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestNamedPipeDoesNotBlock(t *testing.T) {
	s, e, l, _ := setUp(t, spark.Options{})
	testenv.Must(t, os.Remove(l.Path(indexName)))
	testenv.Must(t, syscall.Mkfifo(l.Path(indexName), 0o600))
	wantKind(t, second(read(e, written)), shuffle.ErrUnauthorized, "not a regular file")
	wantKind(t, s.Register(t.Context(), registration("app", "2", l.Path(indexName))), shuffle.ErrInvalid, "not a directory")
}

func TestUnreadableDirectoriesAreReportedWithTheRemedy(t *testing.T) {
	s, e, l, root := setUp(t, spark.Options{})
	testenv.Must(t, os.Chmod(l.Dirs[0], 0))
	t.Cleanup(func() { _ = os.Chmod(l.Dirs[0], 0o755) })
	if os.Geteuid() == 0 { // root may read anything
		testenv.Must(t, os.Chmod(filepath.Dir(root), 0o755))
		testenv.Must(t, os.Chmod(filepath.Dir(filepath.Dir(root)), 0o755))
		testenv.Must(t, syscall.Seteuid(65534))
		t.Cleanup(func() { testenv.Must(t, syscall.Seteuid(0)) })
	}
	const remedy = "as the user of Spark's executors"
	wantKind(t, second(spark.Open(t.Context(), spark.Options{Roots: l.Dirs})), shuffle.ErrUnauthorized, remedy)
	wantKind(t, s.Register(t.Context(), registration("app", "2", l.Dirs[0])), shuffle.ErrUnauthorized, remedy)
	wantKind(t, s.Register(t.Context(), registration("app", "2", l.Dirs[0]+"/inner")), shuffle.ErrUnauthorized, remedy)
	wantKind(t, second(read(e, written)), shuffle.ErrIO, remedy)
}

func TestRunningOutOfDescriptorsMayPass(t *testing.T) {
	_, e, _, _ := setUp(t, spark.Options{})
	before := testenv.Descriptors(t)
	var limit syscall.Rlimit
	testenv.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	testenv.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	_, err := read(e, written)
	testenv.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	wantKind(t, err, shuffle.ErrIO, "too many open files")
	if wantBlocks(t, e, written, blocks...); testenv.Descriptors(t) != before {
		t.Error("a descriptor leaked")
	}
}
