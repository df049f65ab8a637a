package lines

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// An input is bytes that can be read at any offset: a file, or the copy of
// something that can be read only once.
type input struct {
	name string // as the user knows it
	path string
	base int64 // where it starts in path
	size int64
}

// An InputError says which input could not be read.
type InputError struct {
	Name string
	Err  error
}

func (e *InputError) Error() string { return fmt.Sprintf("reading %q: %v", e.Name, e.Err) }
func (e *InputError) Unwrap() error { return e.Err }

func inputError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // it would repeat the name
	}
	return &InputError{Name: name, Err: err}
}

// A finder turns the user's paths into inputs.
type finder struct {
	stdin   io.Reader
	scratch string
	ours    []fs.FileInfo // folders that this run writes to
	warn    func(string)
	copied  func(n int64)

	inputs []input
	files  int // empty ones too
	spool  *os.File
	filled int64
}

func (f *finder) find(ctx context.Context, paths []string) (err error) {
	defer func() {
		if f.spool != nil {
			err = errors.Join(err, f.spool.Close())
		}
	}()
	// Every name is looked up first, so that a slip is not found after a long pipe.
	infos := make([]fs.FileInfo, len(paths))
	for i, path := range paths {
		if path != "-" {
			if infos[i], err = os.Stat(path); err != nil {
				return inputError(path, err)
			}
		}
	}
	for i, path := range paths {
		switch {
		case path == "-":
			err = f.copy(ctx, "standard input", f.stdin)
		case infos[i].IsDir():
			err = f.folder(ctx, path, infos[i])
		default:
			err = f.file(ctx, path, infos[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *finder) folder(ctx context.Context, dir string, info fs.FileInfo) error {
	if slices.ContainsFunc(f.ours, func(ours fs.FileInfo) bool { return os.SameFile(ours, info) }) {
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return inputError(dir, err)
	}
	if !os.IsPathSeparator(dir[len(dir)-1]) {
		dir += string(filepath.Separator) // filepath.Join would undo a ".." after a link
	}
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		path := dir + entry.Name()
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return inputError(path, err)
		case info.Mode().IsRegular():
			err = f.file(ctx, path, info)
		case entry.IsDir():
			err = f.folder(ctx, path, info)
		case info.IsDir():
			f.warn(fmt.Sprintf("skipping %q, a link to a folder; name it as a PATH to read it", path))
		default:
			f.warn(fmt.Sprintf("skipping %q, which is not a regular file; name it as a PATH to read it", path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *finder) file(ctx context.Context, path string, info fs.FileInfo) error {
	// Files under /proc claim to be empty.
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return f.copy(ctx, path, nil)
	}
	f.files++
	f.inputs = append(f.inputs, input{name: path, path: path, size: info.Size()})
	return nil
}

// copy appends a stream to the spool file, where maps can share it out and a
// sample can be drawn from it. If r is nil, it opens the file of that name.
func (f *finder) copy(ctx context.Context, name string, r io.Reader) (err error) {
	if f.spool == nil {
		if f.spool, err = os.Create(filepath.Join(f.scratch, "input")); err != nil {
			return err
		}
	}
	var size int64
	err = cli.Interruptibly(ctx, func() (err error) {
		if r == nil {
			file, err := os.Open(name)
			if err != nil {
				return inputError(name, err)
			}
			defer file.Close()
			r = file
		}
		if size, err = io.Copy(spoolWriter{f}, namedReader{name, r}); err != nil {
			return err
		}
		return cli.ConfirmEnd(ctx, r)
	})
	if err != nil {
		return err
	}
	if f.files++; size > 0 {
		f.inputs = append(f.inputs, input{name: name, path: f.spool.Name(), base: f.filled, size: size})
		f.filled += size
	}
	return nil
}

type namedReader struct {
	name string
	r    io.Reader
}

func (r namedReader) Read(b []byte) (int, error) {
	n, err := r.r.Read(b)
	if err != nil && !errors.Is(err, io.EOF) {
		err = inputError(r.name, err)
	}
	return n, err
}

type spoolWriter struct{ f *finder }

func (w spoolWriter) Write(b []byte) (int, error) {
	n, err := w.f.spool.Write(b)
	if err == nil {
		w.f.copied(int64(n))
	}
	return n, err
}
