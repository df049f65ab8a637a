package spark_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestCatalog(t *testing.T) {
	s, _, l, root := setUp(t, spark.Options{})
	writeMap(t, l, 2, 10)
	writeMap(t, l, 3, 1<<32)
	testenv.Must(t, l.WriteFile("rdd_1_1", []byte("cached")))
	twin, other := write(t, filepath.Join(root, "twin")), write(t, filepath.Join(root, "other"))
	testenv.Must(t, twin.WriteFile("notes.txt", []byte("not Spark's")))
	register(t, s, "app", "2", twin.Dirs...)
	register(t, s, "other", "1", other.Dirs...)

	scope := func(text string) shuffle.Scope {
		scope, err := shuffle.ParseScope(text)
		testenv.Must(t, err)
		return scope
	}
	list := func(text, want string) {
		t.Helper()
		var got []string
		for after := (shuffle.OutputID{}); ; {
			page, err := s.List(t.Context(), scope(text), after, 2)
			if testenv.Must(t, err); len(page) == 0 {
				break
			}
			for _, info := range page {
				if got, after = append(got, info.ID.String()), info.ID; !info.Spark || info.Bytes != 16 || info.Partitions != 3 || info.Modified.IsZero() || len(page) > 2 {
					t.Errorf("%+v", info)
				}
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q lists %v, want %s", text, got, want)
		}
	}
	remove := func(text string, want int) {
		t.Helper()
		if n, err := s.Remove(t.Context(), scope(text)); n != want || err != nil {
			t.Errorf("removing %s: %d, %v; want %d", text, n, err, want)
		}
	}
	list("", "app/2/5.0 app/2/5.1 app/2/10.0 app/3/4294967296.0 other/2/5.0")
	list("app/3", "app/3/4294967296.0")
	wantKind(t, second(s.Remove(t.Context(), shuffle.Scope{})), shuffle.ErrInvalid, "name an app")
	wantKind(t, second(s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 0)), shuffle.ErrInvalid, "at least 1")
	remove("app/2/5.1", 1)
	remove("app/3", 1)
	remove("unknown", 0)
	list("app", "app/2/5.0 app/2/10.0")
	remove("app", 2)
	list("", "other/2/5.0")
	if exists(l.Dirs[0]) || !exists(twin.Path("notes.txt")) || s.Len() != 1 {
		t.Error("Spark's files and registrations should be gone, and nothing else")
	}
}

func TestRemovingAnAppKeepsTheRoot(t *testing.T) {
	root := tempDir(t)
	s := open(t, spark.Options{Roots: []string{root}})
	register(t, s, "app", "1", write(t, root).Dirs...)
	testenv.Must(t, second(s.Remove(t.Context(), shuffle.AppScope("app"))))
	if left, err := os.ReadDir(root); len(left) != 0 || err != nil {
		t.Errorf("%v, %v", left, err)
	}
}

func TestRemovalGoesOnPastAFailureAndCountsTheRest(t *testing.T) {
	for _, scope := range []shuffle.Scope{shuffle.AppScope("app"), shuffle.ShuffleScope(shuffle.ID{App: "app", Shuffle: 2})} {
		s, _, l, _ := setUp(t, spark.Options{})
		writeMap(t, l, 2, 4)
		writeMap(t, l, 2, 6)
		testenv.Must(t, os.Remove(l.Path(dataName)))
		testenv.Must(t, os.MkdirAll(filepath.Join(l.Path(dataName), "in the way"), 0o755))
		if n, err := s.Remove(t.Context(), scope); n != 2 || err == nil || s.Len() != 1 {
			t.Errorf("removing %v: %d, %v, with %d registrations left", scope, n, err, s.Len())
		}
	}
}

func TestLaterPagesDoNotWalkTheDirectoriesAgain(t *testing.T) {
	const maps = 1100
	s, _, l, _ := setUp(t, spark.Options{})
	for m := range int64(maps) {
		writeMap(t, l, 2, m)
	}
	list := func(after shuffle.OutputID, limit int) []shuffle.OutputInfo {
		page, err := s.List(t.Context(), shuffle.Scope{}, after, limit)
		testenv.Must(t, err)
		return page
	}
	first := list(shuffle.OutputID{}, 2)
	writeMap(t, l, 2, maps)
	writeMap(t, l, 2, maps+1)
	testenv.Must(t, os.Remove(l.Path(indexName)))
	if rest := list(first[1].ID, maps-3); len(rest) != maps-3 || rest[len(rest)-1].ID.Map != maps-1 {
		t.Errorf("the second page has %d outputs, or lists a deleted one", len(rest))
	}
	if last := list(first[1].ID.ID.Output(maps-2, 0), 10); len(last) != 1 {
		t.Errorf("the last page shows that the directories were read again: %v", last)
	}
	if all := list(shuffle.OutputID{}, 2*maps); len(all) != maps+1 {
		t.Errorf("a new listing has %d outputs", len(all))
	}
}
