package sluice

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// copiers is how many outputs are copied at once.
const copiers = 4

// Copied counts what [Node.Copy] did.
type Copied struct {
	Outputs int   // that this node now holds and has registered
	Bytes   int64 // in those
	// Skipped counts outputs that were left: Spark's, and those that the tracker
	// does not have, which may be an earlier job's.
	Skipped int
}

// Copy pulls the outputs in scope from the node at addr into this node's store,
// checks them, and registers them as further copies, which readers turn to when
// the first fails. The other node can then be retired with no recomputation:
// tell the tracker with Retire, and copy again if that finds an output left.
//
// An output that fails does not stop the others; the error names the first few.
// It is safe to repeat, and does not fetch again what it has.
func (n *Node) Copy(ctx context.Context, addr string, scope shuffle.Scope) (Copied, error) {
	const named = 10
	var (
		mu       sync.Mutex
		copied   Copied
		failures []error
		failed   int
		group    errgroup.Group
	)
	group.SetLimit(copiers)
	reachable, giveUp := context.WithCancel(ctx)
	defer giveUp()
	note := func(info shuffle.OutputInfo, err error) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == nil:
			copied.Outputs, copied.Bytes = copied.Outputs+1, copied.Bytes+info.Bytes
		case errors.Is(err, errSkipped):
			copied.Skipped++
		case reachable.Err() == nil:
			if failed++; failed <= named {
				failures = append(failures, err)
			}
			if errors.Is(err, shuffle.ErrUnavailable) || errors.Is(err, shuffle.ErrNoSpace) {
				giveUp()
			}
		}
	}
	for info, err := range n.fetcher.List(reachable, addr, scope) {
		if err != nil || reachable.Err() != nil {
			note(info, errors.Join(err, reachable.Err()))
			break
		}
		group.Go(func() error { note(info, n.copyOutput(reachable, addr, info)); return nil })
	}
	_ = group.Wait()
	if failed > named {
		failures = append(failures, fmt.Errorf("and %d more outputs were not copied", failed-named))
	}
	return copied, errors.Join(append(failures, ctx.Err())...)
}

var errSkipped = errors.New("skipped")

func (n *Node) copyOutput(ctx context.Context, addr string, info shuffle.OutputInfo) error {
	if info.Spark {
		return errSkipped
	}
	id := info.ID
	shape, err := n.tracker.Describe(ctx, id.ID)
	if errors.Is(err, shuffle.ErrNotRegistered) || errors.Is(err, shuffle.ErrRemoved) || err == nil && id.Map >= shape.Maps {
		return errSkipped
	}
	var index *shuffle.Index
	if err == nil {
		index, err = n.fetcher.Describe(ctx, addr, id)
	}
	if err == nil && index.Content == 0 {
		err = shuffle.ErrUnsupported.Errorf("it has no content id, so a copy could not be told from other bytes")
	}
	if err == nil {
		var known bool
		if known, err = n.registered(ctx, id, index.Content); err == nil && !known {
			return errSkipped
		}
	}
	if err == nil {
		err = member.Begin(ctx, n.tracker, n.store, id.ID, func() error { return n.pull(ctx, addr, id, index) })
	}
	if err == nil {
		_, err = n.add(ctx, id, shuffle.MapStatus{
			Map: id.Map, Attempt: id.Attempt, Location: n.location, Content: index.Content, Sizes: index.Sizes(), Epoch: shape.Epoch,
		})
	}
	if err != nil {
		return fmt.Errorf("copying %v: %w", id, err)
	}
	return nil
}

// pull stores an output with its blocks back to back, as FetchTo lays them.
func (n *Node) pull(ctx context.Context, addr string, id shuffle.OutputID, index *shuffle.Index) error {
	var end int64
	for p := range index.Blocks {
		index.Blocks[p].Offset = end
		end += index.Blocks[p].Length
	}
	return n.store.Import(ctx, id, index, func(file *os.File) error {
		_, err := n.fetcher.FetchTo(ctx, fetcher.Request{
			Shuffle: id.ID, Partitions: Range{End: len(index.Blocks)},
			Sources: []shuffle.Source{{
				Map: id.Map, Attempt: id.Attempt, Content: index.Content, Locations: []shuffle.Location{{Addr: addr}}, Sizes: index.Sizes(),
			}},
		}, file)
		if err != nil || !n.unchecked {
			return err
		}
		damaged, err := blockstore.Verify(ctx, file, index)
		if len(damaged) > 0 {
			return shuffle.ErrCorrupt.Errorf("partition %d fails its checksum", damaged[0])
		}
		return err
	})
}
