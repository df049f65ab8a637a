package blockstore

import (
	"context"
	"os"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Stage finishes the output, with checksums and a content id, and does not publish
// it. It returns the data file and the index, to be sent elsewhere. The file belongs
// to the writer, whose Commit or Abort closes it; read it only at explicit offsets.
//
// The output can no longer change, but can still be committed, with the same content
// id. A second call returns the same. After an error the writer has ended.
func (w *Writer) Stage(ctx context.Context) (*os.File, *shuffle.Index, error) {
	if w.err != nil {
		return nil, nil, w.err
	}
	began := time.Now()
	file, err := w.stage(ctx)
	w.metrics.CommitTime += time.Since(began)
	if err != nil {
		return nil, nil, w.fail(err)
	}
	return file, cloneIndex(w.index), nil
}

func (w *Writer) stage(ctx context.Context) (_ *os.File, err error) {
	if err := w.finish(ctx); err != nil {
		return nil, err
	}
	if err := w.data.check(); err != nil {
		return nil, err
	}
	if w.data.file != nil {
		return w.data.file.file.OS, nil
	}
	if w.staged == nil {
		w.staged, err = anonymousCopy(w.data.bytes())
	}
	return w.staged, err
}

// Commit publishes the output in one step. Of all writers of a name, in any
// process, the first to commit wins, and the others are told what it wrote; only
// an output that is found damaged is replaced. After it has succeeded, calling it
// again returns the same.
//
// After an error the writer has ended, and the output is absent; or whole, if the
// disk failed only once it was in place.
func (w *Writer) Commit(ctx context.Context) (Commit, error) {
	if w.committed != nil {
		return *w.committed, nil
	}
	if w.err != nil {
		return Commit{}, w.err
	}
	began := time.Now()
	commit, err := w.commit(ctx)
	w.metrics.CommitTime += time.Since(began)
	if err != nil {
		return Commit{}, w.fail(err)
	}
	w.committed = commit
	_ = w.end(errCommitted) // a sweeper gets what this leaves
	return *commit, nil
}

var errCommitted = shuffle.ErrClosed.Errorf("the writer's output is committed")

func (w *Writer) commit(ctx context.Context) (*Commit, error) {
	if err := w.finish(ctx); err != nil {
		return nil, err
	}
	x := w.index
	winner, err := w.store.commit(ctx, w.data, x)
	if err != nil {
		return nil, err
	}
	if winner != nil {
		x = winner
		if len(x.Blocks) != len(w.lengths) {
			return nil, shuffle.ErrExists.Errorf("an output of %d partitions, not %d, has this name; remove it, or use another attempt",
				len(x.Blocks), len(w.lengths))
		}
		for p, block := range x.Blocks {
			w.lengths[p] = block.Length
		}
	}
	return &Commit{Lengths: w.lengths, First: winner == nil, Status: shuffle.MapStatus{
		Map: w.id.Map, Attempt: w.id.Attempt, Location: w.opts.Location, Content: x.Content, Sizes: x.Sizes(),
	}}, nil
}

// finish completes the draft and makes its index, unless that has been done.
func (w *Writer) finish(ctx context.Context) error {
	if err := w.store.ready(ctx); err != nil || w.index != nil {
		return err
	}
	if w.metrics.Bytes > MaxMemoryOutput {
		if err := w.data.toDisk(ctx, 0); err != nil {
			return err
		}
	}
	if err := w.writeRest(ctx); err != nil {
		return err
	}
	x := w.direct.index()
	x.Content, x.Metadata = w.store.nextContent(), w.metadata
	w.index, w.lengths = x, w.direct.lengths
	w.freeMemory()    // others can use it while this one waits for the lock
	_ = w.dropSpill() // a sweeper gets what this leaves
	return checkSize(x)
}

// writeRest moves to the draft all that is still in buffers or spills.
func (w *Writer) writeRest(ctx context.Context) (err error) {
	out := &w.direct
	if !w.streaming {
		*out = newDataSink(w.data, &w.mem, w.opts.Partitions)
		out.sums = make([]uint32, 0, len(w.arena.touched))
		if w.spill == nil {
			err = w.arena.drain(out)
		} else {
			err = w.mergeSpills(ctx, out)
		}
	}
	if err == nil {
		err = out.flush()
	}
	if err == nil && w.data.file != nil {
		err = w.data.file.trim()
	}
	return err
}
