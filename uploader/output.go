package uploader

import (
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An output is what is being uploaded.
type output struct {
	id    shuffle.OutputID
	file  *os.File
	index *shuffle.Index
}

func (o *output) validate() error {
	if err := o.id.Validate(); err != nil {
		return err
	}
	if o.file == nil || o.index == nil || len(o.index.Blocks) == 0 {
		return shuffle.ErrInvalid.Errorf("a file, and an index with at least one partition, are needed")
	}
	if err := o.index.Validate(); err != nil {
		return err
	}
	if o.index.Content == 0 {
		return shuffle.ErrInvalid.Errorf("the index has no content id, so a copy could not be told from other bytes")
	}
	if len(o.index.Checksums) == 0 && slices.ContainsFunc(o.index.Blocks, func(b shuffle.Extent) bool { return b.Length > 0 }) {
		return shuffle.ErrInvalid.Errorf("the index has no checksums; Index.ComputeChecksums adds them")
	}
	return nil
}

// runs yields the extents of the file that make up the body. Blocks that lie back to
// back are joined.
func (o *output) runs() iter.Seq[shuffle.Extent] {
	return func(yield func(shuffle.Extent) bool) {
		var run shuffle.Extent
		for _, block := range o.index.Blocks {
			switch {
			case block.Length == 0:
			case block.Offset == run.Offset+run.Length:
				run.Length += block.Length
			case run.Length > 0 && !yield(run):
				return
			default:
				run = block
			}
		}
		if run.Length > 0 {
			yield(run)
		}
	}
}

// verify reads the whole file, and fails if it does not match the index.
func (o *output) verify(ctx context.Context) error {
	actual := shuffle.Index{Blocks: o.index.Blocks}
	if err := actual.ComputeChecksums(cancellableFile{ctx, o.file}); err != nil {
		return err
	}
	if !slices.Equal(actual.Checksums, o.index.Checksums) {
		return shuffle.ErrCorrupt.Errorf("the file %q does not match the checksums of its index", o.file.Name())
	}
	return nil
}

type cancellableFile struct {
	ctx  context.Context
	file *os.File
}

func (f cancellableFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.ctx.Err(); err != nil {
		return 0, err
	}
	return f.file.ReadAt(p, offset)
}

// A sourceError is a failure to read the file, as opposed to one of the connection.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

func (o *output) readError(err error) error {
	if errors.Is(err, io.EOF) {
		return sourceError{shuffle.ErrCorrupt.Errorf("the file %q is shorter than its index says", o.file.Name())}
	}
	return sourceError{shuffle.ErrIO.Errorf("reading %q: %w", o.file.Name(), err)}
}
