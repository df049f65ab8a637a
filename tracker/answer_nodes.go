package tracker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// dispatchNode decodes and runs a call that is about nodes.
func (r *Registry) dispatchNode(ctx context.Context, c *call) (wire.Message, error) {
	switch c.Kind {
	case wire.KindTrackerPoll:
		m := new(wire.TrackerPoll)
		if err := m.Decode(c.Body); err != nil {
			return nil, err
		}
		return r.poll(ctx, m, c)
	case wire.KindTrackerClear:
		m := new(wire.TrackerClear)
		if err := cmp.Or(c.decodeApp(m, &m.App), r.checkOpen()); err != nil {
			return nil, err
		}
		return r.members.clear(ctx, m), nil
	case wire.KindTrackerFates:
		return r.fates(ctx, c)
	}
	m := new(wire.TrackerNodes)
	if err := cmp.Or(m.Decode(c.Body), r.checkOpen()); err != nil {
		return nil, err
	}
	all := r.members.list(c.App, m.After)
	n := min(len(all), wire.TrackerMaxItems)
	return &wire.TrackerNodesReply{Members: all[:n], More: n < len(all)}, nil
}

// fates answers only once the removals that it reports are stored, since nodes
// delete files on its word.
func (r *Registry) fates(ctx context.Context, c *call) (wire.Message, error) {
	m := new(wire.TrackerFates)
	if err := m.Decode(c.Body); err != nil {
		return nil, err
	}
	reply := &wire.TrackerFatesReply{Fates: make([]wire.TrackerFate, len(m.Shuffles))}
	var version uint64
	err := r.peek(func() error {
		now := time.Now()
		for i, id := range m.Shuffles {
			// A node's directories may also hold apps that its key does not open.
			if c.permit(id.App) == nil {
				reply.Fates[i] = r.state.Fate(id, now)
			}
		}
		version = r.state.Version()
		return nil
	})
	return reply, cmp.Or(err, r.awaitStored(ctx, version))
}

// add registers outputs whose addresses readers can use.
func (r *Registry) add(ctx context.Context, c *call) (wire.Message, error) {
	m := new(wire.TrackerAdd)
	if err := c.decode(m, &m.Shuffle); err != nil {
		return nil, err
	}
	checked := map[string]bool{}
	for _, status := range m.Statuses {
		if checked[status.Location.Addr] {
			continue
		}
		if err := checkAddress(status.Location, c.Peer); err != nil {
			return nil, err
		}
		checked[status.Location.Addr] = true
	}
	var reply *wire.TrackerAddReply
	err := r.change(ctx, func(now time.Time) (err error) {
		reply, err = r.state.Add(m, now)
		return err
	})
	if errors.Is(err, shuffle.ErrRemoved) {
		r.members.recheck(m.Shuffle.App, m.Statuses)
	}
	return reply, err
}
