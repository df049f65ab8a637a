//go:build unix

package vfs

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
const readFlags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NOFOLLOW | unix.O_NONBLOCK

// A Reader is a regular file open for reading. It is a bare descriptor, which
// costs less than an [os.File]; end it with either Close or File.
type Reader struct {
	Size     int64
	Modified time.Time

	fd    int
	inode uint64
	path  string
	fault Fault
}

// Open opens a regular file.
func (d Dir) Open(name string) (Reader, error) {
	abs := d.Abs(name)
	if err := d.Fault.ask("open", abs); err != nil {
		return Reader{}, err
	}
	fd, err := d.open(name, readFlags)
	if err != nil {
		return Reader{}, pathError("open", abs, err)
	}
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = ErrNotPlain
	}
	if err != nil {
		_ = unix.Close(fd)
		return Reader{}, pathError("open", abs, err)
	}
	return Reader{Size: stat.Size, Modified: time.Unix(stat.Mtim.Unix()), fd: fd, inode: stat.Ino, path: abs, fault: d.Fault}, nil
}

// openByWalk opens name one element at a time, so that none can be a link.
func openByWalk(root, name string, flags int) (int, error) {
	fd, err := again(func() (int, error) { return unix.Open(root, readFlags|unix.O_DIRECTORY, 0) })
	for more := true; more && err == nil; {
		var element string
		element, name, more = strings.Cut(name, "/")
		parent, how := fd, flags
		if more {
			how = readFlags
		}
		fd, err = again(func() (int, error) { return unix.Openat(parent, element, how, 0o666) })
		_ = unix.Close(parent)
	}
	return fd, err
}

// again repeats a system call that a signal interrupted.
func again(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

// ReadFull fills b from the given offset, or fails.
func (r *Reader) ReadFull(b []byte, offset int64) error {
	if err := r.fault.ask("read", r.path); err != nil {
		return err
	}
	for len(b) > 0 {
		n, err := again(func() (int, error) { return unix.Pread(r.fd, b, offset) })
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return pathError("read", r.path, err)
		}
		b, offset = b[n:], offset+int64(n)
	}
	return nil
}

// Current reports whether the name that r was opened by still leads to it.
func (r *Reader) Current() (bool, error) {
	var stat unix.Stat_t
	_, err := again(func() (int, error) { return 0, unix.Lstat(r.path, &stat) })
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil && stat.Ino == r.inode, pathError("stat", r.path, err)
}

// File hands the descriptor over to an [os.File] named by its absolute path.
func (r *Reader) File() *os.File {
	// Left non-blocking, the file would be offered to the runtime's poller.
	_, _ = unix.FcntlInt(uintptr(r.fd), unix.F_SETFL, 0)
	return os.NewFile(uintptr(r.fd), r.path)
}

// Close closes the file.
func (r *Reader) Close() { _ = unix.Close(r.fd) }
