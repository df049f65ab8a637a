// Package vfs is the store's only way to its files. It stays beneath one
// directory, follows no symbolic link, and lets tests fail any operation.
//
// Names are slash-separated and relative to the directory. No descriptor is kept
// between calls, so a disk can be unmounted, and is found again when it is back.
package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"
)

// ErrNotPlain reports a symbolic link, or a file of the wrong type, on a path.
var ErrNotPlain = errors.New("a symbolic link or a file of another type is in the way")

// A Fault is asked before each operation, and fails it by returning an error. A
// write that it fails with [io.ErrShortWrite] stores half of its bytes.
type Fault func(op, path string) error

// A Dir is a directory tree.
type Dir struct {
	Path  string // absolute, with no symbolic link
	Fault Fault  // nil outside tests
}

// Abs returns the absolute path of name.
func (d Dir) Abs(name string) string {
	if name == "." {
		return d.Path
	}
	if os.IsPathSeparator(d.Path[len(d.Path)-1]) {
		return d.Path + filepath.FromSlash(name)
	}
	return d.Path + string(filepath.Separator) + filepath.FromSlash(name)
}

func (f Fault) ask(op, path string) error {
	if f == nil {
		return nil
	}
	return pathError(op, path, f(op, path))
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// plainDir checks that name, and each directory above it, is a real directory.
func (d Dir) plainDir(name string) error {
	if name == "." {
		return nil
	}
	if err := d.plainDir(path.Dir(name)); err != nil {
		return err
	}
	info, err := os.Lstat(d.Abs(name))
	if err == nil && !info.IsDir() {
		return pathError("open", d.Abs(name), ErrNotPlain)
	}
	return err
}

// within runs an operation on name. The check of its parents refuses links, and
// the Root confines any that appears after the check.
func (d Dir) within(op, name string, run func(*os.Root) error) error {
	if err := d.Fault.ask(op, d.Abs(name)); err != nil {
		return err
	}
	if err := d.plainDir(path.Dir(name)); err != nil {
		return err
	}
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	err = run(root)
	if relative, ok := errors.AsType[*fs.PathError](err); ok {
		err = relative.Err
	}
	return pathError(op, d.Abs(name), err)
}

// Stat describes name itself, even if it is a link.
func (d Dir) Stat(name string) (fs.FileInfo, error) {
	abs := d.Abs(name)
	if err := d.Fault.ask("stat", abs); err != nil {
		return nil, err
	}
	info, err := os.Lstat(abs)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := d.plainDir(path.Dir(name)); err != nil {
		return nil, err
	}
	return info, err
}

// Exists fails with [fs.ErrNotExist] if nothing has the name. It is cheaper than Stat,
// since it does not refuse a link on the way.
func (d Dir) Exists(name string) error {
	abs := d.Abs(name)
	if err := d.Fault.ask("stat", abs); err != nil {
		return err
	}
	_, err := os.Lstat(abs)
	return err
}

// Mkdir makes a directory unless it exists, and reports whether it did.
func (d Dir) Mkdir(name string) (made bool, err error) {
	if err := d.plainDir(name); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	err = d.mkdir(name)
	if errors.Is(err, fs.ErrExist) {
		return false, d.plainDir(name)
	}
	return err == nil, err
}

// Chmod sets the permissions of name.
func (d Dir) Chmod(name string, mode fs.FileMode) error {
	return d.within("chmod", name, func(root *os.Root) error { return root.Chmod(name, mode) })
}

// SetModified sets the modification time of name.
func (d Dir) SetModified(name string, t time.Time) error {
	return d.within("chtimes", name, func(root *os.Root) error { return root.Chtimes(name, t, t) })
}

// Rename moves a file or directory, replacing any file at the new name.
func (d Dir) Rename(from, to string) error { return d.rename(from, to) }

// Remove deletes a file, a link or an empty directory.
func (d Dir) Remove(name string) error { return d.remove(name) }

// RemoveAll deletes name and all beneath it. It is no error if name is missing.
func (d Dir) RemoveAll(name string) error {
	err := d.remove(name)
	if errors.Is(err, fs.ErrExist) { // it is a directory, and not empty
		err = d.within("remove", name, func(root *os.Root) error { return root.RemoveAll(name) })
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Names lists a directory, in no order.
func (d Dir) Names(name string) ([]string, error) {
	dir, err := d.openDir("list", name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

// SyncDir makes the entries of a directory durable.
func (d Dir) SyncDir(name string) error {
	dir, err := d.openDir("sync", name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return syncDir(dir)
}

// Space returns the bytes that an ordinary user may still write, and the size
// of the file system.
func (d Dir) Space() (free, total int64, err error) {
	if err := d.Fault.ask("space", d.Path); err != nil {
		return 0, 0, err
	}
	free, total, err = space(d.Path)
	return free, total, pathError("statfs", d.Path, err)
}
