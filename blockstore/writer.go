package blockstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// WriterOptions configure a [Writer]. Only Partitions is required.
type WriterOptions struct {
	// Partitions is how many the output has, from 1 to [shuffle.MaxPartitions].
	Partitions int
	// InOrder promises that no Append names a lower partition than the one before.
	// The bytes then go straight to the data file, through at most 256 KiB.
	InOrder bool
	// MaxBytes bounds the writer's buffers, which spill to disk when full. Zero
	// means 32 MiB; the least is 4 KiB, and no more than 2 GiB is used. Tables of
	// about 20 bytes a partition, and up to 70 during Commit, come on top.
	MaxBytes int64
	// Budget, unless nil, is charged for the buffers. Create waits for at most
	// 512 KiB of it; after that the writer takes what is free, and otherwise spills.
	Budget shuffle.Budget
	// Location is copied into the status that Commit returns.
	Location shuffle.Location
}

// A Writer builds one output, which nobody sees until [Writer.Commit]. End it
// with Commit or [Writer.Abort]. It is not safe for concurrent use.
//
// A call that is refused for its arguments changes nothing. Any other failure
// discards the output, and every later call repeats the error. If the shuffle or
// its app is removed, in any process, Append soon fails with [shuffle.ErrRemoved].
type Writer struct {
	direct dataSink // of an in-order writer; zero otherwise, and once it has ended
	arena  arena    // of an any-order writer; zero otherwise, and once it has ended

	store    *Store
	id       shuffle.OutputID
	opts     WriterOptions
	mem      memory
	data     *temp
	spill    *spill // nil until memory runs out
	metadata []byte

	err       error // why the writer has ended
	committed *Commit
}

// A Commit describes the output that is stored under a writer's name.
type Commit struct {
	Status  shuffle.MapStatus
	Lengths []int64 // the exact size of each block
	// First is false if another writer had committed the name before. Status and
	// Lengths are then of that writer's output, and this one's bytes are dropped.
	First bool
	// Current says that this attempt is the one that readers get, and not a standby.
	// Only a tracker knows that, so only a node's writer sets it.
	Current bool
}

// Create begins an output. The context covers only this call. It fails with
// [shuffle.ErrRemoved] if the shuffle or app has a tombstone, and with
// [shuffle.ErrNoSpace] if no disk is above its floor.
func (s *Store) Create(ctx context.Context, id shuffle.OutputID, opts WriterOptions) (*Writer, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	w := &Writer{store: s, id: id, opts: opts}
	if err := w.start(ctx); err != nil {
		return nil, w.fail(err)
	}
	return w, nil
}

func (w *Writer) start(ctx context.Context) (err error) {
	switch n := w.opts.Partitions; {
	case n < 1 || w.opts.MaxBytes < 0:
		return shuffle.ErrInvalid.Errorf("%d partitions and a MaxBytes of %d: the first must be positive, the second not negative", n, w.opts.MaxBytes)
	case n > shuffle.MaxPartitions:
		return shuffle.ErrLimit.Errorf("%d partitions; the limit is %d", n, shuffle.MaxPartitions)
	}
	if err := w.store.ready(ctx); err != nil {
		return err
	}
	if w.mem, err = acquire(ctx, w.opts); err != nil {
		return err
	}
	if w.data, err = w.store.begin(ctx, w.id, 0); err != nil {
		return err
	}
	if w.opts.InOrder {
		w.direct = newDataSink(w.data, w.mem.out.B, w.opts.Partitions)
	} else {
		w.arena = newArena(&w.mem, w.opts.Partitions)
	}
	return nil
}

// Append adds b to the end of a partition's block. It keeps no reference to b.
func (w *Writer) Append(partition int, b []byte) error {
	if s := &w.direct; partition == s.partition && len(b) < min(cap(s.buf)-len(s.buf), directWrite) {
		n := len(s.buf)
		s.buf = s.buf[:n+len(b)]
		copy(s.buf[n:], b)
		return nil
	}
	if a := &w.arena; uint(partition) < uint(len(a.chains)) {
		if c := &a.chains[partition]; len(b) > 0 && len(b) <= int(c.end-c.pos) {
			to := a.at(c.pos)
			c.pos += uint32(len(b))
			copy(to, b)
			return nil
		}
	}
	return w.appendSlowly(partition, b)
}

func (w *Writer) appendSlowly(p int, b []byte) error {
	switch {
	case w.err != nil:
		return w.err
	case p < 0 || p >= w.opts.Partitions:
		return shuffle.ErrInvalid.Errorf("writing %v: partition %d is not within [0, %d)", w.id, p, w.opts.Partitions)
	case p < w.direct.partition:
		return shuffle.ErrInvalid.Errorf("writing %v: partition %d comes after %d, but the writer was created InOrder", w.id, p, w.direct.partition)
	case w.opts.InOrder:
		_ = w.direct.begin(p, 0) // it cannot fail
		return w.fail(w.direct.write(b))
	}
	return w.fail(w.gather(p, b))
}

// gather adds b to the arena, and spills whenever that is full.
func (w *Writer) gather(p int, b []byte) error {
	for {
		before := w.arena.next
		b = w.arena.add(p, b)
		if len(b) > 0 || w.arena.next/checkInterval != before/checkInterval {
			if err := w.data.check(); err != nil {
				return err
			}
		}
		if len(b) == 0 {
			return nil
		}
		if err := w.spillArena(); err != nil {
			return err
		}
	}
}

// Partition returns a writer that appends to one partition.
func (w *Writer) Partition(p int) io.Writer { return partitionWriter{w, p} }

type partitionWriter struct {
	w *Writer
	p int
}

func (pw partitionWriter) Write(b []byte) (int, error) {
	if err := pw.w.Append(pw.p, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// SetMetadata stores a copy of b, at most [shuffle.MaxMetadata] bytes, in the
// index. It replaces what an earlier call set.
func (w *Writer) SetMetadata(b []byte) error {
	if w.err != nil {
		return w.err
	}
	if len(b) > shuffle.MaxMetadata {
		return shuffle.ErrLimit.Errorf("writing %v: %d bytes of metadata; the limit is %d", w.id, len(b), shuffle.MaxMetadata)
	}
	w.metadata = bytes.Clone(b)
	return nil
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
	x, lengths, err := w.finish(ctx)
	if err != nil {
		return Commit{}, w.fail(err)
	}
	w.freeMemory() // others can use it while this one waits for the lock
	x.Content, x.Metadata = w.store.nextContent(), w.metadata
	winner, err := w.store.commit(ctx, w.id, w.data, x)
	if err != nil {
		return Commit{}, w.fail(err)
	}
	if winner != nil {
		if x = winner; len(x.Blocks) != len(lengths) {
			return Commit{}, w.fail(shuffle.ErrExists.Errorf("an output of %d partitions, not %d, has this name; remove it, or use another attempt",
				len(x.Blocks), len(lengths)))
		}
		for p, block := range x.Blocks {
			lengths[p] = block.Length
		}
	}
	_ = w.end(shuffle.ErrClosed.Errorf("output %v is committed", w.id)) // a sweeper gets what this leaves
	w.committed = &Commit{Lengths: lengths, First: winner == nil, Status: shuffle.MapStatus{
		Map: w.id.Map, Attempt: w.id.Attempt, Location: w.opts.Location, Content: x.Content, Sizes: x.Sizes(),
	}}
	return *w.committed, nil
}

// finish completes the data file.
func (w *Writer) finish(ctx context.Context) (x *shuffle.Index, lengths []int64, err error) {
	if err := w.store.ready(ctx); err != nil {
		return nil, nil, err
	}
	out := &w.direct
	if !w.opts.InOrder {
		*out = newDataSink(w.data, w.mem.out.B, w.opts.Partitions)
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
	if err == nil {
		err = w.data.trim()
	}
	if err != nil {
		return nil, nil, err
	}
	x = out.index()
	return x, out.lengths, checkSize(x)
}

// Abort discards the output and frees all that the writer holds. It does nothing
// once the writer has ended, so it can be deferred.
func (w *Writer) Abort() error {
	if w.err != nil {
		return nil
	}
	return w.end(shuffle.ErrClosed.Errorf("output %v was aborted", w.id))
}

// fail ends the writer, unless err is nil.
func (w *Writer) fail(err error) error {
	if err != nil {
		_ = w.end(fmt.Errorf("writing %v: %w", w.id, err)) // a sweeper gets what this leaves
	}
	return w.err
}

func (w *Writer) end(why error) error {
	w.freeMemory()
	err := w.data.discard()
	if w.spill != nil {
		err = errors.Join(err, w.spill.file.discard())
	}
	w.err, w.data, w.spill, w.metadata = why, nil, nil, nil
	return err
}

func (w *Writer) freeMemory() {
	w.direct, w.arena = dataSink{}, arena{}
	w.mem.release()
}
