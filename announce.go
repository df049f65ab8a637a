package sluice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// Announce has the outputs that the joined nodes store of a shuffle registered
// again, after the tracker has lost its state. Call Register first. It returns
// how many outputs it registered; the tracker's Missing then lists the maps to
// run again. Nodes rejoin within a few seconds, and the call is safe to repeat.
//
// Files do not say which run of a job wrote them, so the caller vouches for them:
// only outputs for which accept returns true are taken. A nil accept takes all,
// which is right only if no earlier run can have left files under this id. A map
// that has an output already is left alone, and so is one of which several
// different outputs are accepted, since readers may have seen any of them.
func (n *Node) Announce(ctx context.Context, id ID, accept func(shuffle.OutputInfo) bool) (int, error) {
	shape, err := n.tracker.Describe(ctx, id)
	if err != nil {
		return 0, err
	}
	missing, err := n.tracker.Missing(ctx, id)
	if err != nil {
		return 0, err
	}
	nodes, err := n.tracker.Nodes(ctx)
	if err != nil {
		return 0, err
	}
	nodes = slices.DeleteFunc(nodes, func(node tracker.NodeInfo) bool { return node.State == tracker.NodeSilent })

	stored := make([][]shuffle.OutputInfo, len(nodes))
	listErr := inParallel(len(nodes), func(i int) error {
		for info, err := range n.fetcher.List(ctx, nodes[i].Location.Addr, shuffle.ShuffleScope(id)) {
			if err != nil {
				return err
			}
			stored[i] = append(stored[i], info)
		}
		return nil
	})
	first, ambiguous := map[int]shuffle.OutputInfo{}, map[int]bool{}
	for i := range stored {
		stored[i] = slices.DeleteFunc(stored[i], func(info shuffle.OutputInfo) bool {
			_, wanted := slices.BinarySearch(missing, info.ID.Map)
			return !wanted || info.Spark || info.Content == 0 || info.Partitions != shape.Partitions || accept != nil && !accept(info)
		})
		for _, info := range stored[i] {
			if other, ok := first[info.ID.Map]; !ok {
				first[info.ID.Map] = info
			} else if other.ID != info.ID || other.Content != info.Content {
				ambiguous[info.ID.Map] = true
			}
		}
	}

	added := make([]int, len(nodes))
	addErr := inParallel(len(nodes), func(i int) (err error) {
		outputs := slices.DeleteFunc(stored[i], func(info shuffle.OutputInfo) bool { return ambiguous[info.ID.Map] })
		added[i], err = n.announce(ctx, shape, nodes[i].Location, outputs)
		return err
	})
	total := 0
	for _, count := range added {
		total += count
	}
	return total, errors.Join(listErr, addErr)
}

// announce registers outputs of one node, and returns how many the tracker kept.
func (n *Node) announce(ctx context.Context, shape tracker.Info, at shuffle.Location, outputs []shuffle.OutputInfo) (kept int, failure error) {
	const perCall = 64
	for some := range slices.Chunk(outputs, perCall) {
		var statuses []shuffle.MapStatus
		for _, info := range some {
			index, err := n.fetcher.Describe(ctx, at.Addr, info.ID)
			if errors.Is(err, shuffle.ErrUnavailable) {
				return kept, err
			}
			if err != nil {
				failure = cmp.Or(failure, fmt.Errorf("announcing %v at %v: %w", info.ID, at, err))
			} else if index.Content == info.Content {
				statuses = append(statuses, shuffle.MapStatus{
					Map: info.ID.Map, Attempt: info.ID.Attempt, Location: at, Content: index.Content, Sizes: index.Sizes(), Epoch: shape.Epoch,
				})
			}
		}
		results, err := n.tracker.AddAll(ctx, shape.ID, statuses)
		if err != nil {
			return kept, err
		}
		for _, result := range results {
			if !result.Ignored {
				kept++
			}
		}
	}
	return kept, failure
}

// inParallel runs count jobs, 64 at a time, and joins their errors.
func inParallel(count int, job func(i int) error) error {
	var mu sync.Mutex
	var failures []error
	var group errgroup.Group
	group.SetLimit(64)
	for i := range count {
		group.Go(func() error {
			err := job(i)
			mu.Lock()
			defer mu.Unlock()
			failures = append(failures, err)
			return nil
		})
	}
	_ = group.Wait()
	return errors.Join(failures...)
}
