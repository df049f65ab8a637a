//go:build unix

package vfs

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// Linux takes this path only where openat2 is refused.
func TestOpenByWalk(t *testing.T) {
	d := Dir{Path: t.TempDir()}
	testenv.Must(t, errors.Join(os.MkdirAll(d.Abs("a/b"), 0o777), os.WriteFile(d.Abs("a/b/file"), []byte("x"), 0o666),
		os.Symlink("a", d.Abs("link")), os.Symlink("file", d.Abs("a/b/link"))))
	for name, want := range map[string]error{
		"a/b/file": nil, "a/c/file": unix.ENOENT, "a/b/file/x": unix.ENOTDIR, "link/b/file": unix.ELOOP, "a/b/link": unix.ELOOP,
	} {
		fd, err := openByWalk(d.Path, name, readFlags)
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
		if err == nil {
			r, b := Reader{fd: fd}, make([]byte, 1)
			if err := r.ReadFull(b, 0); err != nil || b[0] != 'x' {
				t.Errorf("%s: read %q, %v", name, b, err)
			}
			r.Close()
		}
	}
}
