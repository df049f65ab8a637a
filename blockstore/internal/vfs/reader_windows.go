package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// A Reader is a regular file open for reading. End it with either Close or File.
type Reader struct {
	Size     int64
	Modified time.Time

	file  *os.File
	info  fs.FileInfo
	fault Fault
}

// Open opens a regular file.
func (d Dir) Open(name string) (Reader, error) {
	r := Reader{fault: d.Fault}
	err := d.within("open", name, func(root *os.Root) error {
		info, err := root.Lstat(name)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return ErrNotPlain
		}
		if r.file, err = root.Open(name); err != nil {
			return err
		}
		if r.info, err = r.file.Stat(); err != nil {
			r.Close()
			return err
		}
		r.Size, r.Modified = r.info.Size(), r.info.ModTime()
		return nil
	})
	return r, err
}

// ReadFull fills b from the given offset, or fails.
func (r *Reader) ReadFull(b []byte, offset int64) error {
	if err := r.fault.ask("read", r.file.Name()); err != nil {
		return err
	}
	_, err := r.file.ReadAt(b, offset)
	if errors.Is(err, io.EOF) {
		return pathError("read", r.file.Name(), io.ErrUnexpectedEOF)
	}
	return err
}

// Current reports whether the name that r was opened by still leads to it.
func (r *Reader) Current() (bool, error) {
	info, err := os.Lstat(r.file.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && os.SameFile(info, r.info), err
}

// File hands over the file, named by its absolute path.
func (r *Reader) File() *os.File { return r.file }

// Close closes the file.
func (r *Reader) Close() { _ = r.file.Close() }
