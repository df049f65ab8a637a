//go:build unix

package vfs

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// An os.Root takes several system calls for each element of a name. The operations
// that every commit and removal needs open the name's directory in one.

const dirFlags = readFlags | unix.O_DIRECTORY

// open opens a name that holds no symbolic link.
func (d Dir) open(name string, flags int) (int, error) {
	fd, err := openDirect(d.Abs(name), flags)
	if errors.Is(err, errors.ErrUnsupported) {
		fd, err = openByWalk(d.Path, name, flags)
	}
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		err = ErrNotPlain
	}
	return fd, err
}

func (d Dir) openFile(op, name string, flags int) (*os.File, error) {
	abs := d.Abs(name)
	if err := d.Fault.ask(op, abs); err != nil {
		return nil, err
	}
	fd, err := d.open(name, flags)
	if err != nil {
		return nil, pathError(op, abs, err)
	}
	return os.NewFile(uintptr(fd), abs), nil
}

func (d Dir) create(name string) (*os.File, error) {
	return d.openFile("create", name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC)
}

func (d Dir) openDir(op, name string) (*os.File, error) {
	return d.openFile(op, name, dirFlags&^unix.O_NONBLOCK)
}

// inParent runs a system call on the last element of a name.
func (d Dir) inParent(name string, call func(dir int, base string) error) error {
	dir, err := d.open(path.Dir(name), dirFlags)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	_, err = again(func() (int, error) { return 0, call(dir, path.Base(name)) })
	return err
}

// at is inParent for a whole operation.
func (d Dir) at(op, name string, call func(dir int, base string) error) error {
	abs := d.Abs(name)
	if err := d.Fault.ask(op, abs); err != nil {
		return err
	}
	return pathError(op, abs, d.inParent(name, call))
}

func (d Dir) mkdir(name string) error {
	return d.at("mkdir", name, func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o777) })
}

func (d Dir) rename(from, to string) error {
	return d.at("rename", to, func(toDir int, toBase string) error {
		return d.inParent(from, func(dir int, base string) error { return unix.Renameat(dir, base, toDir, toBase) })
	})
}

func (d Dir) remove(name string) error {
	return d.at("remove", name, func(dir int, base string) error {
		asFile := unix.Unlinkat(dir, base, 0)
		if !errors.Is(asFile, unix.EISDIR) && !errors.Is(asFile, unix.EPERM) { // how Linux and macOS refuse a directory
			return asFile
		}
		asDir := unix.Unlinkat(dir, base, unix.AT_REMOVEDIR)
		if errors.Is(asDir, unix.ENOTDIR) {
			return asFile
		}
		return asDir
	})
}
