package sluice

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/member"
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
	refused    error // why the output was deleted
	accepted   bool  // the tracker has had the output, so it is never deleted here

	watch *removalWatch
}

// A removalWatch listens for the removal of a writer's shuffle.
type removalWatch struct {
	removed atomic.Pointer[error] // set once the tracker says so
	stop    func()
}

const (
	// watchAfter spares the tracker from hearing of writers that end at once.
	watchAfter = 50 * time.Millisecond
	// winnerPatience is how long a writer that lost its name to another waits for
	// that one to register.
	winnerPatience = 2 * time.Second
)

// Create begins an output of a registered shuffle. The context covers only this
// call. If the shuffle is removed meanwhile, the writer soon fails with
// [shuffle.ErrRemoved].
func (n *Node) Create(ctx context.Context, id shuffle.OutputID, options WriteOptions) (*Writer, error) {
	info, err := n.tracker.Describe(ctx, id.ID)
	if err != nil {
		return nil, err
	}
	if err := n.member.Refusal(); err != nil {
		return nil, err
	}
	if id.Map >= info.Maps {
		return nil, shuffle.ErrInvalid.Errorf("shuffle %v has %d maps, and so no map %d", id.ID, info.Maps, id.Map)
	}
	if options.Budget == nil {
		options.Budget = n.budget
	}
	w := &Writer{node: n, id: id, partitions: info.Partitions, epoch: info.Epoch, watch: new(removalWatch)}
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

// storedContent returns the content id of a stored output, or 0.
func (n *Node) storedContent(ctx context.Context, id shuffle.OutputID) shuffle.ContentID {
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
func (w *Writer) Abort() error {
	w.watch.stop()
	return w.writer.Abort()
}

// Commit publishes the output and registers it with the tracker. If only the
// second step fails, it can be called again.
//
// Of several writers of one name in the same directories, the first to commit wins;
// the others register its bytes, and get a result without First. But if the tracker
// does not have those bytes, they may be an earlier job's, and Commit fails with
// [shuffle.ErrExists].
//
// It fails with [shuffle.ErrLost] if, since Create, the tracker was told that this
// node is lost or the shuffle was registered anew: run the map again. Then, and if
// the shuffle was removed, it deletes what it wrote.
func (w *Writer) Commit(ctx context.Context) (blockstore.Commit, error) {
	end := begin(ctx, w.node.hooks.Commit, w.id)
	commit, err := w.commit(ctx)
	end(err)
	return commit, err
}

func (w *Writer) commit(ctx context.Context) (blockstore.Commit, error) {
	if w.refused != nil {
		return blockstore.Commit{}, w.refused
	}
	w.watch.stop()
	if err := w.checkRemoved(); err != nil {
		return blockstore.Commit{}, err
	}
	commit, err := w.writer.Commit(ctx)
	if err != nil {
		return commit, err
	}
	if !commit.First {
		if err := w.checkWinner(ctx, commit.Status.Content); err != nil {
			return blockstore.Commit{}, err
		}
	}
	commit.Status.Epoch = w.epoch
	commit.Current, err = w.node.add(ctx, w.id, commit.Status)
	switch {
	case err == nil:
		w.accepted = true
	case commit.First && !w.accepted && (errors.Is(err, shuffle.ErrLost) || errors.Is(err, shuffle.ErrRemoved)):
		undeleted := w.node.store.Discard(ctx, []shuffle.OutputInfo{{ID: w.id, Content: commit.Status.Content}})
		w.refused = errors.Join(err, undeleted)
		return blockstore.Commit{}, w.refused
	default:
		// The news of a removal may have come before there were files to delete.
		w.node.member.Recheck(w.id.ID)
	}
	return commit, err
}

// checkWinner fails unless the tracker has the bytes that took the writer's name.
// Only that shows that they were written under this registration.
func (w *Writer) checkWinner(ctx context.Context, content shuffle.ContentID) error {
	deadline := time.Now().Add(winnerPatience)
	for pause := time.Millisecond; ; pause *= 2 {
		known, err := w.node.registered(ctx, w.id, content)
		if known || err != nil {
			return err
		}
		if content == w.earlier || time.Now().After(deadline) {
			return shuffle.ErrExists.Errorf(
				"output %v is left from an earlier run, and the tracker does not have it: remove it, or use another attempt or shuffle", w.id)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// registered reports whether the tracker has these bytes under an attempt's name.
func (n *Node) registered(ctx context.Context, id shuffle.OutputID, content shuffle.ContentID) (bool, error) {
	found, err := n.tracker.Lookup(ctx, tracker.Query{
		Shuffle: id.ID, Partitions: Partition(0), Maps: &Range{Start: id.Map, End: id.Map + 1}, Pinned: map[int]int64{id.Map: id.Attempt},
	})
	if _, missing := errors.AsType[*shuffle.MissingError](err); missing {
		return false, nil
	}
	if err != nil || found.Sources[0].Content == content {
		return err == nil, err
	}
	// A lookup shows only the first of the outputs that share an attempt's number.
	all, err := member.Locate(ctx, n.tracker, wire.TrackerLocate{Shuffle: id.ID, Partitions: Partition(0), Maps: []int{id.Map}})
	if errors.Is(err, shuffle.ErrUnsupported) {
		return false, nil
	}
	return slices.ContainsFunc(all, func(s shuffle.Source) bool { return s.Attempt == id.Attempt && s.Content == content }), err
}

// add registers an output, and reports whether its attempt is the current one.
func (n *Node) add(ctx context.Context, id shuffle.OutputID, status shuffle.MapStatus) (current bool, err error) {
	added, err := n.tracker.Add(ctx, id.ID, status)
	if errors.Is(err, shuffle.ErrLost) || err == nil && added.Ignored {
		return false, shuffle.ErrLost.Errorf("the tracker ignored output %v: it began before %v was declared lost, or before the shuffle was registered anew", id, n.location)
	}
	return err == nil && added.Current == id.Attempt, err
}
