package sluice

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// winnerPatience is how long a writer that lost its name to another waits for that
// one to register.
const winnerPatience = 2 * time.Second

// deletePatience is how long Abort tries to delete the uploads of a commit that failed.
const deletePatience = 2 * time.Second

// Commit publishes the output, uploads the copies that were asked for, and registers
// them with the tracker. If only an upload or the registration fails, it can be
// called again. It never succeeds with fewer copies than were asked for: the error
// then says how many there are, and has the kinds of the nodes' refusals. On a node
// that drains, all the copies go to other nodes.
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
	began := time.Now()
	commit, err := w.commit(ctx)
	if !w.finished {
		w.commitTime += time.Since(began)
	}
	end(err)
	if err == nil || w.refused != nil {
		w.finish(err == nil)
	}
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
	if !w.begun {
		w.begun = true
		w.options.Remote = w.options.Remote || w.node.keeper.Draining()
	}
	if w.options.Remote {
		return w.commitRemote(ctx)
	}
	return w.commitHere(ctx)
}

// commitRemote uploads the output, and publishes nothing in this node's store.
func (w *Writer) commitRemote(ctx context.Context) (blockstore.Commit, error) {
	if w.uploaded != nil {
		return *w.uploaded, nil
	}
	file, index, err := w.writer.Stage(ctx)
	if err != nil {
		return blockstore.Commit{}, err
	}
	added, err := w.makeCopies(ctx, file, index, nil)
	if err != nil {
		return blockstore.Commit{}, err
	}
	w.uploaded = &blockstore.Commit{Status: w.job.Status(), Lengths: w.job.Lengths(), First: true, Current: added.Current == w.id.Attempt}
	_ = w.writer.Abort() // The output is safe elsewhere, and the store sweeps what is left here.
	return *w.uploaded, nil
}

// deleteUploads takes back what a remote commit uploaded before it failed. The tracker
// does not know of those copies, so no removal would reach a node that has not joined.
func (w *Writer) deleteUploads() {
	job := w.job
	if job == nil || len(job.Stored) == 0 || !w.options.Remote || job.Registered || job.InDoubt || w.uploaded != nil {
		return
	}
	stored := job.Stored
	job.Stored = nil
	ctx, cancel := context.WithTimeout(w.node.life, deletePatience)
	defer cancel()
	// A node that is out of reach keeps its copy until a removal or its retention.
	_ = inParallel(len(stored), func(i int) error {
		addr := stored[i].Addr
		index, err := w.node.fetcher.Describe(ctx, addr, w.id)
		if err == nil && index.Content == job.Index.Content {
			_, err = w.node.fetcher.Remove(ctx, addr, shuffle.OutputScope(w.id))
		}
		return err
	})
}

// makeCopies uploads and registers an output, of which the places in stored have a copy.
func (w *Writer) makeCopies(ctx context.Context, file *os.File, index *shuffle.Index, stored []shuffle.Location) (tracker.Added, error) {
	if w.job == nil {
		w.job = &replica.Job{ID: w.id, Epoch: w.epoch, Among: w.options.targets(), Stored: stored}
	}
	w.job.File, w.job.Index = file, index
	return w.node.sender.Commit(ctx, w.job, max(w.options.Copies, 1))
}

// register tells the tracker of an output in this node's store, and makes its other copies.
func (w *Writer) register(ctx context.Context, status shuffle.MapStatus) (tracker.Added, error) {
	if w.options.Copies <= 1 {
		added, err := w.node.add(ctx, w.id, status)
		if err != nil || !added.Draining {
			return added, err
		}
		w.accepted = true
	}
	file, index, err := w.node.store.Open(ctx, w.id)
	if err != nil {
		return tracker.Added{}, err
	}
	defer file.Close()
	if index.Content != status.Content {
		return tracker.Added{}, shuffle.ErrLost.Errorf("output %v was replaced before it could be copied", w.id)
	}
	added, err := w.makeCopies(ctx, file, index, []shuffle.Location{w.node.location})
	w.accepted = w.accepted || w.job.Registered
	return added, err
}

func (w *Writer) commitHere(ctx context.Context) (blockstore.Commit, error) {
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
	added, err := w.register(ctx, commit.Status)
	switch {
	case err == nil:
		w.accepted = true
		commit.Current = added.Current == w.id.Attempt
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

// add registers one copy of an output.
func (n *Node) add(ctx context.Context, id shuffle.OutputID, status shuffle.MapStatus) (tracker.Added, error) {
	added, err := n.tracker.Add(ctx, id.ID, status)
	if errors.Is(err, shuffle.ErrLost) || err == nil && added.Ignored {
		return added, shuffle.ErrLost.Errorf("the tracker ignored output %v: it began before %v was declared lost, or before the shuffle was registered anew", id, n.location)
	}
	return added, err
}
