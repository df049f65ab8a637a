package sluice

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Remove deletes a shuffle from the tracker, from this node, and from every node
// that the tracker knows to hold an output of it. If one is out of reach, it
// clears the others and reports that one; a later call on this node tries it again.
func (n *Node) Remove(ctx context.Context, id ID) error {
	addrs, err := n.tracker.Addresses(ctx, id)
	if err != nil && !errors.Is(err, shuffle.ErrRemoved) && !errors.Is(err, shuffle.ErrNotRegistered) {
		return err
	}
	addrs = append(addrs, n.swapUncleared(id, nil)...)
	slices.Sort(addrs)
	addrs = slices.Compact(addrs)
	if err := n.tracker.RemoveShuffle(ctx, id); err != nil {
		n.swapUncleared(id, addrs) // the tracker may have forgotten them all the same
		return err
	}
	scope, failures := shuffle.ShuffleScope(id), make([]error, len(addrs))
	var group errgroup.Group
	group.SetLimit(64)
	for i, addr := range addrs {
		if addr != n.location.Addr || n.location.Service {
			group.Go(func() error { _, failures[i] = n.fetcher.Remove(ctx, addr, scope); return nil })
		}
	}
	_, err = n.store.Remove(ctx, scope)
	n.engine.Forget(scope)
	n.fetcher.Forget(scope)
	_ = group.Wait()
	var left []string
	for i, failure := range failures {
		if failure != nil {
			left = append(left, addrs[i])
		}
	}
	n.swapUncleared(id, left)
	return errors.Join(append(failures, err)...)
}

// swapUncleared replaces the addresses that still hold a removed shuffle, which
// the tracker has forgotten.
func (n *Node) swapUncleared(id ID, addrs []string) (old []string) {
	const remembered = 4096 // shuffles; the retention of a store clears what is dropped here
	n.mu.Lock()
	defer n.mu.Unlock()
	old = n.uncleared[id]
	delete(n.uncleared, id)
	for other := range n.uncleared {
		if len(n.uncleared) < remembered {
			break
		}
		delete(n.uncleared, other)
	}
	if len(addrs) > 0 {
		n.uncleared[id] = addrs
	}
	return old
}
