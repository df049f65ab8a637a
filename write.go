package sluice

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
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

	// Info spares Create its round trip to the tracker. It is the tracker's answer to
	// Describe, which a driver can send with each task. The map counts as begun when that
	// answer was given, so take a new one for tasks that start after a node was lost.
	Info *tracker.Info

	// Copies is how many nodes must have the output before Commit returns: by
	// default 1, and at most 8. This node is one of them, and the tracker picks the
	// others among the nodes that take uploads. Copies that are lost later are restored.
	Copies int
	// Remote keeps no copy on this node, which then needs no lasting disk. If the
	// node takes uploads itself, the tracker may still pick it.
	Remote bool
	// UploadTo is Remote with the addresses to pick from, separated by commas, in place
	// of the tracker's choice. They need not have joined it.
	UploadTo string
}

func (o *WriteOptions) targets() []string {
	if o.UploadTo == "" {
		return nil
	}
	return strings.Split(o.UploadTo, ",")
}

func (o *WriteOptions) validate() error {
	if o.Copies < 0 || o.Copies > replica.MaxCopies {
		return shuffle.ErrInvalid.Errorf("Copies is %d; it can be 1 to %d", o.Copies, replica.MaxCopies)
	}
	for _, addr := range o.targets() {
		if err := replica.CheckTarget(addr); err != nil {
			return fmt.Errorf("UploadTo: %w", err)
		}
	}
	if different := len(slices.Compact(slices.Sorted(slices.Values(o.targets())))); different > 0 && different < o.Copies {
		return shuffle.ErrInvalid.Errorf("UploadTo has %d different addresses, too few for %d copies", different, o.Copies)
	}
	return nil
}

// A Writer builds the output of one attempt of a map. End it with Commit or
// Abort. It is not safe for concurrent use.
type Writer struct {
	node       *Node
	id         shuffle.OutputID
	partitions int
	epoch      uint64
	options    WriteOptions
	earlier    shuffle.ContentID // of what had the name at Create, if anything did
	writer     *blockstore.Writer
	watch      *removalWatch

	begun    bool               // Commit has been called
	job      *replica.Job       // the progress of the uploads, once there are any
	uploaded *blockstore.Commit // the result, once a remote commit has succeeded
	refused  error              // why the output was deleted
	accepted bool               // the tracker has had the output, so it is never deleted here

	commitTime          time.Duration
	finished, committed bool
}

// A removalWatch listens for the removal of a writer's shuffle.
type removalWatch struct {
	removed atomic.Pointer[error] // set once the tracker says so
	stop    func()
}

// watchAfter spares the tracker from hearing of writers that end at once.
const watchAfter = 50 * time.Millisecond

// Create begins an output of a registered shuffle. The context covers only this
// call. If the shuffle is removed meanwhile, the writer soon fails with
// [shuffle.ErrRemoved].
func (n *Node) Create(ctx context.Context, id shuffle.OutputID, options WriteOptions) (*Writer, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	options.Remote = options.Remote || options.UploadTo != ""
	info, err := n.describe(ctx, id.ID, options.Info)
	if err != nil {
		return nil, err
	}
	if err := n.member.Refusal(); err != nil && !options.Remote {
		return nil, err
	}
	if id.Map >= info.Maps {
		return nil, shuffle.ErrInvalid.Errorf("shuffle %v has %d maps, and so no map %d", id.ID, info.Maps, id.Map)
	}
	if options.Budget == nil {
		options.Budget = n.budget
	}
	w := &Writer{node: n, id: id, partitions: info.Partitions, epoch: info.Epoch, options: options, watch: new(removalWatch)}
	w.earlier = n.storedContent(ctx, id)
	if w.earlier != 0 && n.member.Check(ctx, id.ID) == nil {
		// What had the name may have been left by a removal that this node missed.
		w.earlier = n.storedContent(ctx, id)
	}
	err = member.Begin(ctx, n.tracker, n.store, id.ID, func() (err error) {
		w.writer, err = n.store.Create(ctx, id, blockstore.WriterOptions{
			Partitions: info.Partitions, InOrder: options.InOrder, MaxBytes: options.MaxBytes, Budget: options.Budget, Location: n.location,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	w.watchForRemoval()
	return w, nil
}

func (n *Node) describe(ctx context.Context, id ID, given *tracker.Info) (tracker.Info, error) {
	switch {
	case given == nil:
		return n.tracker.Describe(ctx, id)
	case given.ID != id || given.Epoch == 0:
		return tracker.Info{}, shuffle.ErrInvalid.Errorf("Info is not the tracker's description of shuffle %v", id)
	}
	return *given, nil
}

// storedContent returns the content id of a stored output, or 0.
func (n *Node) storedContent(ctx context.Context, id shuffle.OutputID) shuffle.ContentID {
	if held := n.store.InMemory(id); held != nil {
		return held.Index().Content
	}
	file, index, err := n.store.Open(ctx, id)
	if err != nil {
		return 0
	}
	_ = file.Close()
	return index.Content
}

func (w *Writer) watchForRemoval() {
	ctx, cancel := context.WithCancel(w.node.life)
	timer := time.AfterFunc(watchAfter, func() {
		_, err := w.node.member.Wait(ctx, wire.TrackerWatch{Shuffle: w.id.ID, Epoch: w.epoch})
		if errors.Is(err, shuffle.ErrRemoved) {
			w.watch.removed.Store(&err)
		}
	})
	w.watch.stop = func() {
		timer.Stop()
		cancel()
	}
}

// checkRemoved discards the output, and fails, once its shuffle has been removed.
func (w *Writer) checkRemoved() error {
	removed := w.watch.removed.Load()
	if removed == nil {
		return nil
	}
	return errors.Join(*removed, w.Abort())
}

// Partitions returns how many partitions the shuffle has.
func (w *Writer) Partitions() int { return w.partitions }

// Append adds b to the end of a partition's block. It keeps no reference to b.
func (w *Writer) Append(partition int, b []byte) error {
	if err := w.checkRemoved(); err != nil {
		return err
	}
	return w.writer.Append(partition, b)
}

// Partition returns a writer that appends to one partition.
func (w *Writer) Partition(p int) io.Writer { return partitionWriter{w, p} }

type partitionWriter struct {
	writer    *Writer
	partition int
}

func (p partitionWriter) Write(b []byte) (int, error) {
	if err := p.writer.Append(p.partition, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// SetMetadata stores a copy of b in the output's index.
func (w *Writer) SetMetadata(b []byte) error { return w.writer.SetMetadata(b) }

// Abort discards the output. It does nothing after Commit, so it can be deferred.
// After a remote commit that failed, it spends up to 2 seconds on deleting the
// uploads, unless the tracker may have registered them.
func (w *Writer) Abort() error {
	w.watch.stop()
	w.deleteUploads()
	err := w.writer.Abort()
	w.finish(false)
	return err
}
