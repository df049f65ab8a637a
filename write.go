package sluice

import (
	"context"
	"errors"
	"io"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// WriteOptions configure a [Writer].
type WriteOptions struct {
	// InOrder promises that no write names a lower partition than the one before.
	// That is faster, and needs only 256 KiB.
	InOrder bool
	// MaxBytes bounds the buffers, which spill to disk when full. The default is
	// 32 MiB.
	MaxBytes int64
	// Budget is where those bytes come from. The default is the node's.
	Budget shuffle.Budget
}

// A Writer builds the output of one attempt of a map. End it with Commit or
// Abort. It is not safe for concurrent use.
type Writer struct {
	node       *Node
	id         shuffle.OutputID
	partitions int
	epoch      uint64
	earlier    shuffle.ContentID // of what had the name at Create, if anything did
	writer     *blockstore.Writer
	refused    error // why the committed output was deleted
}

// Create begins an output of a registered shuffle. The context covers only this
// call.
func (n *Node) Create(ctx context.Context, id shuffle.OutputID, options WriteOptions) (*Writer, error) {
	info, err := n.tracker.Describe(ctx, id.ID)
	if err != nil {
		return nil, err
	}
	if id.Map >= info.Maps {
		return nil, shuffle.ErrInvalid.Errorf("shuffle %v has %d maps, and so no map %d", id.ID, info.Maps, id.Map)
	}
	if options.Budget == nil {
		options.Budget = n.budget
	}
	writer, err := n.store.Create(ctx, id, blockstore.WriterOptions{
		Partitions: info.Partitions, InOrder: options.InOrder, MaxBytes: options.MaxBytes, Budget: options.Budget, Location: n.location,
	})
	if err != nil {
		return nil, err
	}
	w := &Writer{node: n, id: id, partitions: info.Partitions, epoch: info.Epoch, writer: writer}
	if file, index, err := n.store.Open(ctx, id); err == nil {
		w.earlier = index.Content
		_ = file.Close()
	}
	return w, nil
}

// Partitions returns how many partitions the shuffle has.
func (w *Writer) Partitions() int { return w.partitions }

// Append adds b to the end of a partition's block. It keeps no reference to b.
func (w *Writer) Append(partition int, b []byte) error { return w.writer.Append(partition, b) }

// Partition returns a writer that appends to one partition.
func (w *Writer) Partition(p int) io.Writer { return w.writer.Partition(p) }

// SetMetadata stores a copy of b in the output's index.
func (w *Writer) SetMetadata(b []byte) error { return w.writer.SetMetadata(b) }

// Abort discards the output. It does nothing after Commit, so it can be deferred.
func (w *Writer) Abort() error { return w.writer.Abort() }

// Commit publishes the output and registers it with the tracker. If only the
// second step fails, it can be called again.
//
// Of several writers of one name in the same directories, the first to commit wins;
// the others register its bytes, and get a result without First. But if those bytes
// were there before Create and the tracker does not have them, they may be an
// earlier job's, and Commit fails with [shuffle.ErrExists].
//
// It fails with [shuffle.ErrLost] if the tracker was told, since Create, that this
// node is lost: run the map again. Then, and if the shuffle was removed, it deletes
// what it wrote.
func (w *Writer) Commit(ctx context.Context) (blockstore.Commit, error) {
	if w.refused != nil {
		return blockstore.Commit{}, w.refused
	}
	commit, err := w.writer.Commit(ctx)
	if err != nil {
		return commit, err
	}
	if !commit.First && commit.Status.Content == w.earlier {
		if known, err := w.node.registered(ctx, w.id, w.earlier); err != nil {
			return blockstore.Commit{}, err
		} else if !known {
			return blockstore.Commit{}, shuffle.ErrExists.Errorf(
				"output %v is left from an earlier run, and the tracker does not have it: remove it, or use another attempt or shuffle", w.id)
		}
	}
	commit.Status.Epoch = w.epoch
	err = w.node.add(ctx, w.id, commit.Status)
	if commit.First && (errors.Is(err, shuffle.ErrLost) || errors.Is(err, shuffle.ErrRemoved)) {
		// The tracker does not know of the files, so no removal would find them.
		_, undeleted := w.node.store.Remove(ctx, shuffle.OutputScope(w.id))
		w.refused = errors.Join(err, undeleted)
		return blockstore.Commit{}, w.refused
	}
	return commit, err
}

// registered reports whether readers of an attempt get these bytes.
func (n *Node) registered(ctx context.Context, id shuffle.OutputID, content shuffle.ContentID) (bool, error) {
	found, err := n.tracker.Lookup(ctx, tracker.Query{
		Shuffle: id.ID, Partitions: Partition(0), Maps: &Range{Start: id.Map, End: id.Map + 1}, Pinned: map[int]int64{id.Map: id.Attempt},
	})
	if _, missing := errors.AsType[*shuffle.MissingError](err); missing {
		return false, nil
	}
	return err == nil && found.Sources[0].Content == content, err
}

func (n *Node) add(ctx context.Context, id shuffle.OutputID, status shuffle.MapStatus) error {
	added, err := n.tracker.Add(ctx, id.ID, status)
	if err == nil && added.Ignored {
		return shuffle.ErrLost.Errorf("the tracker ignored output %v: it began before %v was declared lost", id, n.location)
	}
	return err
}
