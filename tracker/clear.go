package tracker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// fates answers only once the removals that it reports are stored, since nodes
// delete files on its word. The caller's key opens app, or all for "".
func (r *Registry) fates(ctx context.Context, app string, ids []shuffle.ID) ([]wire.TrackerFate, error) {
	fates := make([]wire.TrackerFate, len(ids))
	var version uint64
	err := r.peek(func() error {
		now := time.Now()
		for i, id := range ids {
			// A node's directories may also hold apps that its key does not open.
			if app == "" || app == id.App {
				fates[i] = r.state.Fate(id, now)
			}
		}
		version = r.state.Version()
		return nil
	})
	return fates, cmp.Or(err, r.awaitStored(ctx, version))
}

const (
	// maxNewsFates is the most removals whose fates come with the news. A node that
	// hears of more holds few of them, and asks about those.
	maxNewsFates = 16
	// fatesPatience is how long news waits for the disk. Polls must go on if it hangs.
	fatesPatience = 100 * time.Millisecond
)

// fatesOfFew returns the fates of removed scopes, if they are a few shuffles, or nil.
func (r *Registry) fatesOfFew(ctx context.Context, removed []shuffle.Scope) []wire.TrackerFate {
	if len(removed) == 0 || len(removed) > maxNewsFates {
		return nil
	}
	ids := make([]shuffle.ID, 0, maxNewsFates)
	for _, scope := range removed {
		id, single := scope.Shuffle()
		if !single {
			return nil
		}
		ids = append(ids, id)
	}
	if r.journal != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, fatesPatience)
		defer cancel()
	}
	fates, err := r.fates(ctx, "", ids)
	if err != nil {
		return nil
	}
	return fates
}

// purge removes a shuffle and clears its nodes. It refuses if an address has no
// node, since only the caller can clear that one and a reply may get lost.
func (r *Registry) purge(ctx context.Context, c *call) (wire.Message, error) {
	m := new(wire.TrackerPurge)
	if err := c.decode(m, &m.Shuffle); err != nil {
		return nil, err
	}
	reply, holders := new(wire.TrackerPurgeReply), &wire.TrackerClear{App: m.Shuffle.App}
	err := r.change(ctx, func(now time.Time) error {
		holders.Addresses = slices.DeleteFunc(r.state.Holders(m.Shuffle), func(addr string) bool { return addr == m.Except })
		if !r.state.AllJoined(holders.App, holders.Addresses) {
			return nil
		}
		reply.Removed = true
		return r.state.RemoveShuffle(m.Shuffle, now)
	})
	if err == nil && reply.Removed {
		r.members.clear(ctx, holders)
	}
	return reply, err
}

// clearPatience is the longest that a removal waits for nodes to delete files.
const clearPatience = time.Second

// clear tells some nodes of the removals so far, and waits a moment for them to
// delete their files. It returns the addresses at which no node has joined.
func (ms *members) clear(ctx context.Context, request *wire.TrackerClear) *wire.TrackerAddressesReply {
	strangers := new(wire.TrackerAddressesReply)
	var told []*member
	ms.mu.Lock()
	position := ms.position
	for _, addr := range request.Addresses {
		m := ms.atLocked(request.App, addr)
		if m == nil {
			strangers.Addresses = append(strangers.Addresses, addr)
			continue
		}
		m.wanted = position
		m.wake()
		told = append(told, m)
	}
	ms.mu.Unlock()

	patience := time.NewTimer(clearPatience)
	defer patience.Stop()
	for len(told) > 0 {
		progress := ms.progress(told[0], position)
		if progress == nil {
			told = told[1:]
			continue
		}
		select {
		case <-progress:
		case <-patience.C:
			return strangers
		case <-ctx.Done():
			return strangers
		}
	}
	return strangers
}

// progress returns a channel that is closed at a node's next poll, or nil if the
// node has cleared up to a position or is silent.
func (ms *members) progress(m *member, position uint64) <-chan struct{} {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m.cleared >= position || m.silent(time.Now()) {
		return nil
	}
	if m.progress == nil {
		m.progress = make(chan struct{})
	}
	return m.progress
}
