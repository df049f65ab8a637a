package sluice

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Remove deletes a shuffle from the tracker and from every node. It waits up to a
// second for the nodes that hold its registered outputs. A node that is slower,
// silent or away, or whose outputs were declared lost, deletes its files when it
// next hears from the tracker.
//
// A node that has not joined the tracker is asked directly. If one of those is out
// of reach, Remove clears the others and reports that one; a later call on this
// node tries it again.
func (n *Node) Remove(ctx context.Context, id ID) error {
	scope := shuffle.ShuffleScope(id)
	if purged, err := n.purge(ctx, scope); purged || err != nil {
		return err
	}
	addrs, err := n.holders(ctx, id)
	if err != nil {
		return err
	}
	return n.remove(ctx, scope, addrs, func() error { return n.tracker.RemoveShuffle(ctx, id) })
}

// purge removes a shuffle with one call of the tracker, if all its holders have joined.
func (n *Node) purge(ctx context.Context, scope shuffle.Scope) (purged bool, err error) {
	n.mu.Lock()
	unfinished := len(n.uncleared[scope]) > 0
	n.mu.Unlock()
	if unfinished {
		return false, nil
	}
	id, _ := scope.Shuffle()
	own := n.location.Addr
	if n.location.Service {
		own = ""
	}
	if purged, err = n.tracker.Purge(ctx, id, own); !purged || err != nil {
		return false, err
	}
	_, err = n.store.Remove(ctx, scope)
	n.forget(scope)
	return true, err
}

// RemoveApp is Remove for every shuffle of an app, including those that it has
// yet to register.
func (n *Node) RemoveApp(ctx context.Context, app string) error {
	if err := shuffle.ValidateApp(app); err != nil {
		return err
	}
	shuffles, err := n.tracker.Shuffles(ctx, app)
	if err != nil {
		return err
	}
	var addrs []string
	for _, info := range shuffles {
		some, err := n.holders(ctx, info.ID)
		if err != nil {
			return err
		}
		addrs = append(addrs, some...)
	}
	return n.remove(ctx, shuffle.AppScope(app), addrs, func() error { return n.tracker.RemoveApp(ctx, app) })
}

// holders returns the addresses of a shuffle's registered outputs, if it has any.
func (n *Node) holders(ctx context.Context, id ID) ([]string, error) {
	addrs, err := n.tracker.Addresses(ctx, id)
	if errors.Is(err, shuffle.ErrRemoved) || errors.Is(err, shuffle.ErrNotRegistered) {
		return nil, nil
	}
	return addrs, err
}

// remove calls forget, which tells the tracker, and then clears this node and addrs.
func (n *Node) remove(ctx context.Context, scope shuffle.Scope, addrs []string, forget func() error) error {
	addrs = append(addrs, n.swapUncleared(scope, nil)...)
	addrs = slices.DeleteFunc(addrs, func(addr string) bool { return addr == n.location.Addr && !n.location.Service })
	slices.Sort(addrs)
	addrs = slices.Compact(addrs)
	if err := forget(); err != nil {
		n.swapUncleared(scope, addrs) // The tracker may have forgotten them all the same.
		return err
	}
	_, localErr := n.store.Remove(ctx, scope)
	n.forget(scope)

	strangers := n.clearJoined(ctx, scope, addrs)
	left := slices.Clone(strangers)
	err := inParallel(len(strangers), func(i int) error {
		_, err := n.fetcher.Remove(ctx, strangers[i], scope)
		if err == nil {
			left[i] = ""
		}
		return err
	})
	n.swapUncleared(scope, slices.DeleteFunc(left, func(addr string) bool { return addr == "" }))
	return errors.Join(err, localErr)
}

// clearJoined has the tracker pass a removal on at once to those nodes among addrs
// that have joined it, and returns the others.
func (n *Node) clearJoined(ctx context.Context, scope shuffle.Scope, addrs []string) (strangers []string) {
	app, _ := scope.App()
	for some := range slices.Chunk(addrs, wire.TrackerMaxItems) {
		var reply wire.TrackerAddressesReply
		if err := n.tracker.Call(ctx, wire.KindTrackerClear, &wire.TrackerClear{App: app, Addresses: some}, &reply); err != nil {
			reply.Addresses = some
		}
		strangers = append(strangers, reply.Addresses...)
	}
	return strangers
}

// forget drops what the node has cached of deleted outputs.
func (n *Node) forget(scope shuffle.Scope) {
	n.engine.Forget(scope)
	n.fetcher.Forget(scope)
}

// swapUncleared replaces the addresses that still hold a removed shuffle or app, which
// the tracker has forgotten.
func (n *Node) swapUncleared(scope shuffle.Scope, addrs []string) (old []string) {
	const remembered = 4096 // shuffles; the retention of a store clears what is dropped here
	n.mu.Lock()
	defer n.mu.Unlock()
	old = n.uncleared[scope]
	delete(n.uncleared, scope)
	for other := range n.uncleared {
		if len(n.uncleared) < remembered {
			break
		}
		delete(n.uncleared, other)
	}
	if len(addrs) > 0 {
		n.uncleared[scope] = addrs
	}
	return old
}
