//go:build unix

package blockstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestLinksAreNeverFollowed(t *testing.T) {
	for _, name := range []string{"app", shuffleDir(sample), outputFile(sampleID, indexSuffix), outputFile(sampleID, dataSuffix)} {
		t.Run(name, func(t *testing.T) {
			s, _ := quietStore(t, Options{Retention: time.Nanosecond})
			ctx, outside := t.Context(), storeIn(t)
			put(t, outside, sampleID, blocksOf(1, 10))
			put(t, s, sampleID, blocksOf(1, 10))
			link, target := s.disks[0].fs.Abs(name), outside.disks[0].fs.Abs(name)
			must(t, errors.Join(os.RemoveAll(link), os.Symlink(target, link)))
			for _, dir := range []string{tempDir, trashDir} {
				must(t, os.Symlink(target, s.disks[0].fs.Abs(dir+"/link")))
			}

			wantOpenError(t, s, sampleID, shuffle.ErrCorrupt)
			_, err := tryPut(ctx, s, sampleID, WriterOptions{}, blocksOf(2, 10))
			wantKind(t, err, shuffle.ErrCorrupt)
			infos, err := s.List(ctx, shuffle.Scope{}, shuffle.OutputID{}, 10)
			if err != nil || len(infos) > 0 && !strings.HasSuffix(name, dataSuffix) {
				t.Fatalf("listed %v, %v", infos, err)
			}
			must(t, s.Sweep(ctx))
			for _, scope := range []shuffle.Scope{shuffle.OutputScope(sampleID), shuffle.ShuffleScope(sample), shuffle.AppScope("app")} {
				_, err := s.Remove(ctx, scope)
				must(t, err)
			}
			must(t, s.Disks()[0].Err)
			wantOutput(t, outside, sampleID, blocksOf(1, 10))
			wantFiles(t, outside, 2)
		})
	}
}

func TestLinkToAnotherAppIsNotFollowed(t *testing.T) {
	s, alias := storeIn(t), shuffle.ID{App: "alias", Shuffle: 3}
	put(t, s, sampleID, blocksOf(1, 10))
	must(t, os.Symlink("app", s.disks[0].fs.Abs("alias")))
	wantOpenError(t, s, alias.Output(5, 1), shuffle.ErrCorrupt)
	remove(t, s, shuffle.OutputScope(alias.Output(5, 1)), 0)
	remove(t, s, shuffle.AppScope("alias"), 0)
	wantOutput(t, s, sampleID, blocksOf(1, 10))
}

func TestNamedPipeDoesNotBlockOpen(t *testing.T) {
	s := storeIn(t)
	put(t, s, sampleID, blocksOf(1, 10))
	data := pathOf(s, sampleID, dataSuffix)
	must(t, errors.Join(os.Remove(data), syscall.Mkfifo(data, 0o666)))
	wantOpenError(t, s, sampleID, shuffle.ErrCorrupt)
}

func TestDirectoryMayItselfBeALink(t *testing.T) {
	dirs := tempDirs(t, 2)
	t.Chdir(dirs[1])
	must(t, os.Symlink(dirs[0], "link"))
	s := storeIn(t, "link/new/")
	put(t, s, sampleID, blocksOf(1, 10))
	segments, err := s.Resolve(t.Context(), sampleID, shuffle.Partition(0))
	if want := filepath.Join(dirs[0], "new", outputFile(sampleID, dataSuffix)); err != nil || segments[0].Path != want {
		t.Fatalf("got %v, %v; want %s", segments, err, want)
	}
}

func TestModesFollowTheUmask(t *testing.T) {
	for _, mask := range []fs.FileMode{0o022, 0o077, 0o002} {
		dir := filepath.Join(t.TempDir(), "store")
		old := syscall.Umask(int(mask))
		put(t, storeIn(t, dir), sampleID, blocksOf(1, 10))
		syscall.Umask(old)
		must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			must(t, err)
			if want := map[bool]fs.FileMode{false: 0o666, true: 0o777}[info.IsDir()] &^ mask; info.Mode().Perm() != want {
				t.Errorf("under umask %03o, %s has mode %v", mask, path, info.Mode())
			}
			return nil
		}))
	}
}

func TestSharedDirectoryStaysOpenToOthers(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o777|fs.ModeSticky))
	info, err := storeIn(t, dir).disks[0].fs.Stat(tempDir)
	if err != nil || info.Mode() != fs.ModeDir|fs.ModeSticky|0o777 {
		t.Fatalf("%v, %v", info, err)
	}
}

func TestReadOnlyProcessServes(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	top, err := os.MkdirTemp("", "blockstore")
	must(t, errors.Join(err, os.Chmod(top, 0o755)))
	defer os.RemoveAll(top)
	s := storeIn(t, filepath.Join(top, "store"))
	put(t, s, sampleID, seededBlocks(1))
	remove(t, s, shuffle.AppScope("gone"), 0)
	plant(t, s.disks[0].fs.Abs(tempDir+"/dead"))

	cmd := command(t, "read", 0, s.opts.Dirs)
	if os.Getuid() == 0 { // become another user, who needs a copy of the binary to run
		self, err := os.ReadFile(cmd.Path)
		cmd.Path, cmd.Dir = filepath.Join(top, "reader"), top
		must(t, errors.Join(err, os.WriteFile(cmd.Path, self, 0o755)))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	} else {
		chmod := func(mode fs.FileMode) {
			for _, dir := range []string{".", controlDir, tempDir, trashDir, removedDir, "app", shuffleDir(sample)} {
				must(t, os.Chmod(s.disks[0].fs.Abs(dir), mode))
			}
		}
		chmod(0o555)
		defer chmod(0o755)
	}
	out, err := cmd.Output()
	if _, refused := errors.AsType[*fs.PathError](err); refused {
		t.Skipf("cannot run as another user: %v", err)
	}
	if want := "1 lost removed true true\n"; err != nil || string(out) != want {
		t.Fatalf("the reader said %q, %v; want %q", out, err, want)
	}
}

func TestReservedBlocksAreGivenBack(t *testing.T) {
	const size = 9 << 20
	s := storeIn(t)
	put(t, s, sampleID, blocksOf(1, size))
	var stat syscall.Stat_t
	must(t, syscall.Stat(pathOf(s, sampleID, dataSuffix), &stat))
	if stat.Size != size || stat.Blocks*512 > size+1<<20 {
		t.Fatalf("%d bytes were written; the file has %d and takes %d", size, stat.Size, stat.Blocks*512)
	}
}
