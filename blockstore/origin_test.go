//go:build unix

package blockstore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestDeletedFilesAreMadeAgain(t *testing.T) {
	deleting := func(name string) func(string) error {
		return func(dir string) error { return os.RemoveAll(filepath.Join(dir, name)) }
	}
	damages := map[string]func(dir string) error{
		"lock": deleting(lockFile), "tmp": deleting(tempDir), "trash": deleting(trashDir), "removed": deleting(removedDir),
		"control": deleting(controlDir), "directory": deleting("."), "parent": deleting(".."),
		"directory made anew": func(dir string) error { return errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)) },
	}
	firstCalls := map[string]func(*testing.T, *Store){
		"write":  func(t *testing.T, s *Store) { put(t, s, nthApp(0), blocksOf(1, 10)) },
		"remove": func(t *testing.T, s *Store) { remove(t, s, shuffle.AppScope("other"), 0) },
		"read":   func(t *testing.T, s *Store) { wantOpenError(t, s, sampleID, shuffle.ErrLost) },
		"list":   func(t *testing.T, s *Store) { listAll(t, s, 10) },
		"sweep":  func(t *testing.T, s *Store) { must(t, s.Sweep(t.Context())) },
		"check":  func(t *testing.T, s *Store) { s.disks[0].check(t.Context()) },
	}
	for what, damage := range damages {
		for name, firstCall := range firstCalls {
			t.Run(what+"/"+name, func(t *testing.T) {
				dir := filepath.Join(t.TempDir(), "parent", "store")
				must(t, os.MkdirAll(dir, 0o700))
				s := storeIn(t, dir)
				must(t, damage(dir))
				firstCall(t, s)
				put(t, s, sampleID, blocksOf(1, 10))
				wantOutput(t, s, sampleID, blocksOf(1, 10))
				remove(t, s, shuffle.ShuffleScope(sample), 1)
				wantOpenError(t, s, sampleID, shuffle.ErrRemoved)
				must(t, s.Disks()[0].Err)
				if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
					t.Errorf("the directory is no longer private: %v, %v", info, err)
				}
			})
		}
	}
}

func TestWipeFailsOnlyTheWritersUnderWay(t *testing.T) {
	s := storeIn(t)
	w, err := begun(t.Context(), s, sampleID, WriterOptions{}, blocksOf(1, 10))
	must(t, errors.Join(err, os.RemoveAll(s.opts.Dirs[0])))
	_, err = w.Commit(t.Context())
	wantKind(t, err, shuffle.ErrIO)
	must(t, s.Disks()[0].Err)
	put(t, s, sampleID, blocksOf(1, 10))
}

func TestAnotherUsersDirectoryIsNotAdopted(t *testing.T) {
	s := storeIn(t)
	dir := s.opts.Dirs[0]
	must(t, errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o777)))
	if err := os.Chown(dir, os.Geteuid()+1, -1); err != nil {
		t.Skipf("cannot give a directory away: %v", err)
	}
	_, err := tryPut(t.Context(), s, sampleID, WriterOptions{}, blocksOf(1, 10))
	wantKind(t, err, shuffle.ErrIO)
	must(t, os.Remove(dir)) // it fails if anything was written
}

func TestCommitNoticesThatItsLockWasDeleted(t *testing.T) {
	s, f := quietStore(t, Options{Dirs: tempDirs(t, 1)})
	f.set(func(op, path string) error {
		if op == "stat" && path == pathOf(s, sampleID, indexSuffix) {
			f.set(func(string, string) error { // the commit has just found the name free
				f.set(nil)
				must(t, os.Remove(s.disks[0].fs.Abs(lockFile)))
				put(t, storeIn(t, s.opts.Dirs...), sampleID, blocksOf(2, 20))
				return nil
			})
		}
		return nil
	})
	if put(t, s, sampleID, blocksOf(1, 10)).First {
		t.Error("two commits came first")
	}
	wantOutput(t, s, sampleID, blocksOf(2, 20))
}
