// Package whole writes a command's output all at once, or not at all.
package whole

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// Write has fill write a temporary file and, only if that succeeds, puts it in
// place of the file at path. If path is "-", a device or a pipe, it copies the
// file there, with "-" standing for stdout.
func Write(ctx context.Context, path string, stdout io.Writer, fill func(*os.File) error) error {
	if path == "-" {
		return spool(ctx, stdout, fill)
	}
	old, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		if target, err := os.Readlink(path); err == nil {
			return fmt.Errorf("cannot write %s: it is a link to %s, which does not exist", path, target)
		}
		return replace(path, nil, fill)
	case err != nil:
		return err
	case old.Mode().IsRegular() && !namesDescriptor(path):
		// A link stays, and what it points to is replaced.
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
		return replace(path, old, fill)
	}
	var special *os.File
	err = cli.Interruptibly(ctx, func() (err error) { // a FIFO opens once it has a reader
		special, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(spool(ctx, special, fill), special.Close())
}

// namesDescriptor reports whether path stands for a file that the shell has opened.
func namesDescriptor(path string) bool {
	return strings.HasPrefix(path, "/dev/std") || strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/")
}

func replace(path string, old os.FileInfo, fill func(*os.File) error) (err error) {
	dir, _ := filepath.Split(path) // Dir and Join would undo a ".." after a link
	name := dir + ".sluice-partial-" + rand.Text()[:8]
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	if old != nil {
		err = file.Chmod(old.Mode().Perm())
	}
	if err == nil {
		err = fill(file)
	}
	if err == nil {
		err = file.Sync() // or a loss of power could leave the name with half the bytes
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(name, path)
	}
	if err != nil {
		_ = os.Remove(name)
	}
	return err
}

func spool(ctx context.Context, w io.Writer, fill func(*os.File) error) error {
	file, err := os.CreateTemp("", "sluice-partial-")
	if err != nil {
		return err
	}
	// Where an open file can lose its name, no death of the process leaves it behind.
	if os.Remove(file.Name()) != nil {
		defer os.Remove(file.Name())
	}
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return cli.Interruptibly(ctx, func() error {
		_, err := io.Copy(w, file)
		return err
	})
}
