package blockstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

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
	direct  dataSink // while it is streaming; otherwise zero
	arena   arena    // while it is gathering; otherwise zero
	metrics WriteMetrics

	streaming bool // the bytes go straight to the draft
	unordered bool // it has been seen to go back to a lower partition
	last      int  // the partition that it was last seen to gather

	store    *Store
	id       shuffle.OutputID
	opts     WriterOptions
	mem      memory
	data     *draft
	spill    *spill // nil until memory runs out
	metadata []byte

	index   *shuffle.Index // set once the data is complete
	lengths []int64
	staged  *os.File // the copy that Stage made of a draft in memory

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
// [shuffle.ErrNoSpace] if the output cannot begin in memory and no disk is above
// its floor.
func (s *Store) Create(ctx context.Context, id shuffle.OutputID, opts WriterOptions) (*Writer, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	w := &Writer{store: s, id: id, opts: opts}
	if err := w.start(ctx); err != nil {
		w.freeMemory()
		w.data.drop()
		return nil, fmt.Errorf("writing %v: %w", id, err)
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
	if w.data, err = w.store.newDraft(w.id); err != nil {
		return err
	}
	if err := w.data.start(ctx); err != nil {
		return err
	}
	if w.opts.InOrder {
		w.streaming = true
		w.direct = newDataSink(w.data, &w.mem, w.opts.Partitions)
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
		w.metrics.Bytes += int64(len(b))
		return nil
	}
	if a := &w.arena; uint(partition) < uint(len(a.chains)) {
		if c := &a.chains[partition]; len(b) > 0 && len(b) <= int(c.end-c.pos) {
			to := a.at(c.pos)
			c.pos += uint32(len(b))
			copy(to, b)
			w.metrics.Bytes += int64(len(b))
			return nil
		}
	}
	return w.appendSlowly(partition, b)
}

func (w *Writer) appendSlowly(p int, b []byte) error {
	switch {
	case w.err != nil:
		return w.err
	case w.index != nil:
		return w.stagedError()
	case p < 0 || p >= w.opts.Partitions:
		return shuffle.ErrInvalid.Errorf("writing %v: partition %d is not within [0, %d)", w.id, p, w.opts.Partitions)
	case p < w.direct.partition && w.opts.InOrder:
		return shuffle.ErrInvalid.Errorf("writing %v: partition %d comes after %d, but the writer was created InOrder", w.id, p, w.direct.partition)
	case len(b) == 0 && !w.opts.InOrder:
		return nil
	}
	w.metrics.Bytes += int64(len(b))
	if err := w.chooseMode(p); err != nil {
		return w.fail(err)
	}
	if w.streaming {
		_ = w.direct.begin(p, 0) // it cannot fail
		return w.fail(w.direct.write(b))
	}
	return w.fail(w.gather(p, b))
}

// chooseMode decides whether bytes for partition p are streamed or gathered.
func (w *Writer) chooseMode(p int) error {
	if w.metrics.Bytes > MaxMemoryOutput {
		if err := w.data.toDisk(w.store.life, 0); err != nil {
			return err
		}
	}
	if w.streaming {
		if p < w.direct.partition {
			return w.stopStreaming()
		}
		return nil
	}
	if w.shouldStream(p) {
		return w.startStreaming()
	}
	return nil
}

func (w *Writer) stagedError() error {
	return shuffle.ErrInvalid.Errorf("writing %v: the output is staged, and can no longer change", w.id)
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
		w.metrics.Spills++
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
	if w.index != nil {
		return w.stagedError()
	}
	if len(b) > shuffle.MaxMetadata {
		return shuffle.ErrLimit.Errorf("writing %v: %d bytes of metadata; the limit is %d", w.id, len(b), shuffle.MaxMetadata)
	}
	w.metadata = bytes.Clone(b)
	return nil
}

// Metrics describes the writer's work so far. It can be called after the writer has ended.
func (w *Writer) Metrics() WriteMetrics { return w.metrics }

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
	err := errors.Join(w.dropSpill(), w.data.discard())
	if w.staged != nil {
		_ = w.staged.Close() // its bytes are not wanted
	}
	w.err, w.data, w.staged, w.metadata, w.index = why, nil, nil, nil, nil
	w.store.totals.addWriter(w.metrics, w.committed != nil)
	return err
}

func (w *Writer) dropSpill() error {
	if w.spill == nil {
		return nil
	}
	file := w.spill.file
	w.spill = nil
	return file.discard()
}

func (w *Writer) freeMemory() {
	w.direct, w.arena = dataSink{}, arena{}
	w.mem.release()
}
