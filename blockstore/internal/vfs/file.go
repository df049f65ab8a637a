package vfs

import (
	"errors"
	"io"
	"os"
)

// A File is an open file. Its methods may be called concurrently with Close.
type File struct {
	OS    *os.File
	fault Fault
}

// Create makes a new file for reading and writing, with the permissions that
// the umask allows.
func (d Dir) Create(name string) (*File, error) {
	file, err := d.create(name)
	if err != nil {
		return nil, err
	}
	return &File{OS: file, fault: d.Fault}, nil
}

// Write appends all of b, or fails.
func (f *File) Write(b []byte) error {
	err := f.fault.ask("write", f.OS.Name())
	if err == nil {
		_, err = f.OS.Write(b)
	} else if errors.Is(err, io.ErrShortWrite) {
		_, _ = f.OS.Write(b[:len(b)/2])
	}
	return err
}

// ReadAt implements [io.ReaderAt].
func (f *File) ReadAt(b []byte, offset int64) (int, error) {
	if err := f.fault.ask("read", f.OS.Name()); err != nil {
		return 0, err
	}
	return f.OS.ReadAt(b, offset)
}

// Reserve allocates blocks for bytes that are about to be written, where that
// makes writing faster, and reports whether it may have. The file's size does not
// change; Truncate frees what was not used.
func (f *File) Reserve(offset, length int64) (tried bool) {
	if conn, err := f.OS.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { tried = reserve(fd, offset, length) }) // the write reports a closed file
	}
	return tried
}

// Allocated returns how much of its disk the file takes, or zero if that is unknown.
func (f *File) Allocated() int64 {
	info, err := f.OS.Stat()
	if err != nil {
		return 0
	}
	return allocated(info)
}

// Truncate sets the file's size.
func (f *File) Truncate(size int64) error {
	if err := f.fault.ask("truncate", f.OS.Name()); err != nil {
		return err
	}
	return f.OS.Truncate(size)
}

// Sync makes the file's bytes durable.
func (f *File) Sync() error {
	if err := f.fault.ask("sync", f.OS.Name()); err != nil {
		return err
	}
	return f.OS.Sync()
}

// Close closes the file, even when it fails.
func (f *File) Close() error {
	return errors.Join(f.fault.ask("close", f.OS.Name()), f.OS.Close())
}

// TryLock takes an exclusive lock that lasts until the file is closed or its
// process dies. It excludes other opens of the file in this process too.
func (f *File) TryLock() (locked bool, err error) {
	if err := f.fault.ask("lock", f.OS.Name()); err != nil {
		return false, err
	}
	conn, err := f.OS.SyscallConn()
	if err != nil {
		return false, err
	}
	if closed := conn.Control(func(fd uintptr) { locked, err = tryLock(fd) }); closed != nil {
		return false, closed
	}
	return locked, pathError("lock", f.OS.Name(), err)
}

// Unlock drops the lock at once. Close alone would leave it with any child
// process that is between fork and exec.
func (f *File) Unlock() {
	if conn, err := f.OS.SyscallConn(); err == nil {
		_ = conn.Control(unlock) // closing the file unlocks it in any case
	}
}

// TryLock opens an existing file and locks it. It returns nil if another holds
// the lock.
func (d Dir) TryLock(name string) (*File, error) {
	r, err := d.Open(name)
	if err != nil {
		return nil, err
	}
	f := &File{OS: r.File(), fault: d.Fault}
	if locked, err := f.TryLock(); !locked {
		_ = f.OS.Close()
		return nil, err
	}
	return f, nil
}
