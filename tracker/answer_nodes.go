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
		m := new(wire.TrackerFates)
		if err := m.Decode(c.Body); err != nil {
			return nil, err
		}
		fates, err := r.fates(ctx, c.App, m.Shuffles)
		return &wire.TrackerFatesReply{Fates: fates}, err
	case wire.KindTrackerPlace:
		m := new(wire.TrackerPlace)
		if err := cmp.Or(c.decodeApp(m, &m.App), r.checkOpen()); err != nil {
			return nil, err
		}
		return r.members.place(m), nil
	case wire.KindTrackerRepairs:
		return r.repairs(ctx, c)
	}
	m := new(wire.TrackerNodes)
	if err := cmp.Or(m.Decode(c.Body), r.checkOpen()); err != nil {
		return nil, err
	}
	all := r.members.list(c.App, m.After)
	n := min(len(all), wire.TrackerMaxItems)
	return &wire.TrackerNodesReply{Members: all[:n], More: n < len(all)}, nil
}

// repairs answers only once the copies that it counts are stored, since a draining
// node stops on its word.
func (r *Registry) repairs(ctx context.Context, c *call) (reply wire.Message, err error) {
	m := new(wire.TrackerRepairs)
	if err := c.decodeApp(m, &m.App); err != nil {
		return nil, err
	}
	var version uint64
	err = r.peek(func() (err error) {
		version = r.state.Version()
		reply, err = r.state.Repairs(m)
		return err
	})
	return reply, cmp.Or(err, r.awaitStored(ctx, version))
}

func (r *Registry) add(ctx context.Context, c *call) (wire.Message, error) {
	m := new(wire.TrackerAdd)
	if err := c.decode(m, &m.Shuffle); err != nil {
		return nil, err
	}
	locations := make([]shuffle.Location, len(m.Statuses))
	for i, status := range m.Statuses {
		locations[i] = status.Location
	}
	return r.addAt(ctx, c, locations, func(now time.Time) (wire.Message, error) { return r.state.Add(m, now) })
}

func (r *Registry) addCopies(ctx context.Context, c *call) (wire.Message, error) {
	m := new(wire.TrackerAddCopies)
	if err := c.decode(m, &m.Output.ID); err != nil {
		return nil, err
	}
	return r.addAt(ctx, c, m.Locations, func(now time.Time) (wire.Message, error) { return r.state.AddCopies(m, now) })
}

// addAt runs a change that registers outputs, if readers can use their locations.
func (r *Registry) addAt(ctx context.Context, c *call, locations []shuffle.Location, run func(time.Time) (wire.Message, error)) (reply wire.Message, err error) {
	checked := map[string]bool{}
	for _, location := range locations {
		if checked[location.Addr] {
			continue
		}
		if err := checkAddress(location, c.Peer); err != nil {
			return nil, err
		}
		checked[location.Addr] = true
	}
	err = r.change(ctx, func(now time.Time) (err error) {
		reply, err = run(now)
		return err
	})
	if errors.Is(err, shuffle.ErrRemoved) {
		r.members.recheck(c.about.App, locations)
	}
	return reply, err
}
