package spark_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestRootMayBeALinkOrEndInASlash(t *testing.T) {
	base := tempDir(t)
	disk, link, alias := filepath.Join(base, "disk"), filepath.Join(base, "link"), filepath.Join(base, "alias")
	write(t, filepath.Join(disk, "x"))
	symlink(t, disk, link)
	symlink(t, "disk", alias)
	for _, root := range []string{disk + "/", link, link + "/"} {
		s := open(t, spark.Options{Roots: []string{root}})
		for _, dir := range []string{disk + "/x", link + "/x/", alias + "//x"} {
			e := register(t, s, "app", "1", dir)
			if wantBlocks(t, e, written, blocks...); e.Dirs()[0] != dir {
				t.Errorf("%s came back as %s", dir, e.Dirs()[0])
			}
		}
	}
}

func TestLinkedRootMayBeAwayAtARestart(t *testing.T) {
	base := tempDir(t)
	disk, link := filepath.Join(base, "disk"), filepath.Join(base, "link")
	write(t, filepath.Join(disk, "x"))
	symlink(t, "disk", link)
	opts := spark.Options{Roots: []string{link}, Dir: t.TempDir()}
	s := open(t, opts)
	register(t, s, "app", "1", link+"/x")
	testenv.Must(t, s.Close())

	testenv.Must(t, os.Rename(disk, disk+"-away"))
	e, err := open(t, opts).Executor("app", "1")
	testenv.Must(t, err)
	testenv.Must(t, os.Rename(disk+"-away", disk))
	wantBlocks(t, e, written, blocks...)
}

func TestDirectoriesOutsideTheRootsAreRefused(t *testing.T) {
	s, _, l, root := setUp(t, spark.Options{})
	outside := write(t, root+"-sibling").Dirs[0]
	symlink(t, outside, filepath.Join(root, "link"))
	symlink(t, "../nowhere", filepath.Join(root, "dangling"))
	for _, dir := range []string{root + "/dangling/new", outside, filepath.Dir(root), root + "/../root-sibling", root + "/link", root + "/link/new", root + "/new/../../root-sibling", outside + "/missing"} {
		wantKind(t, s.Register(t.Context(), registration("app", "2", l.Dirs[0], dir)), shuffle.ErrUnauthorized, "--spark-dir")
	}
}

func TestLinksMadeAfterRegistrationLeadNowhere(t *testing.T) {
	for name, up := range map[string]int{"file": 0, "subdirectory": 1, "directory": 2} {
		for _, relative := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				s, e, l, root := setUp(t, spark.Options{})
				outside := write(t, root+"-sibling")
				link, target := l.Path(dataName), outside.Path(dataName)
				for range up {
					link, target = filepath.Dir(link), filepath.Dir(target)
				}
				if relative {
					target, _ = filepath.Rel(filepath.Dir(link), target)
				}
				testenv.Must(t, os.RemoveAll(link))
				symlink(t, target, link)

				wantKind(t, second(read(e, written)), shuffle.ErrUnauthorized, "--spark-dir")
				_, _ = e.Remove(t.Context(), []string{dataName, indexName})
				testenv.Must(t, second(s.Remove(t.Context(), shuffle.AppScope("app"))))
				if !exists(outside.Path(dataName)) || !exists(outside.Path(indexName)) {
					t.Error("a file outside the root was deleted")
				}
			})
		}
	}
}

func TestLinkWithinTheRootIsFollowed(t *testing.T) {
	_, e, l, root := setUp(t, spark.Options{})
	testenv.Must(t, os.Rename(l.Path(dataName), filepath.Join(root, "moved")))
	symlink(t, "../../moved", l.Path(dataName))
	wantBlocks(t, e, written, blocks...)
}

func TestRemove(t *testing.T) {
	_, e, l, _ := setUp(t, spark.Options{})
	writeMap(t, l, 2, 6)
	for _, name := range []string{"", ".", "..", "../x", "a/b", `a\b`, "a\x00"} {
		wantKind(t, second(e.Remove(t.Context(), []string{dataName, name})), shuffle.ErrInvalid, "file name")
	}
	before := e.Generation()
	if n, err := e.Remove(t.Context(), []string{dataName, "rdd_9_9", indexName}); n != 2 || err != nil {
		t.Errorf("removed %d, %v", n, err)
	}
	if exists(l.Path(dataName)) || exists(l.Path(indexName)) || exists(l.Path("shuffle_2_5_0.checksum.ADLER32")) || e.Generation() == before {
		t.Error("part of the output is left")
	}
	wantBlocks(t, e, spark.File{ID: 2, Map: 6}, blocks...)
}
