package sluice

import (
	"context"
	"io"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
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
	writer     *blockstore.Writer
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
	return &Writer{node: n, id: id, partitions: info.Partitions, epoch: info.Epoch, writer: writer}, nil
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
// second step fails, it can be called again. It fails with [shuffle.ErrLost] if
// the tracker was told, since Create, that this node is lost: run the map again.
func (w *Writer) Commit(ctx context.Context) (blockstore.Commit, error) {
	commit, err := w.writer.Commit(ctx)
	if err != nil {
		return commit, err
	}
	commit.Status.Epoch = w.epoch
	return commit, w.node.add(ctx, w.id, commit.Status)
}

func (n *Node) add(ctx context.Context, id shuffle.OutputID, status shuffle.MapStatus) error {
	added, err := n.tracker.Add(ctx, id.ID, status)
	if err == nil && added.Ignored {
		return shuffle.ErrLost.Errorf("the tracker ignored output %v: it began before %v was declared lost", id, n.location)
	}
	return err
}
