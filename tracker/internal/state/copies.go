package state

import (
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// AddCopies is Add for one output at several locations. It also notes how many
// copies the output should have.
func (s *State) AddCopies(m *wire.TrackerAddCopies, now time.Time) (*wire.TrackerAddCopiesReply, error) {
	if m.Content == 0 || len(m.Locations) == 0 {
		return nil, shuffle.ErrInvalid.Errorf("copies of output %v need a content id and at least one location", m.Output)
	}
	all := wire.TrackerAdd{Shuffle: m.Output.ID, Statuses: make([]shuffle.MapStatus, len(m.Locations))}
	for i, location := range m.Locations {
		all.Statuses[i] = shuffle.MapStatus{Map: m.Output.Map, Attempt: m.Output.Attempt, Location: location, Content: m.Content, Sizes: m.Sizes, Epoch: m.Epoch}
	}
	added, err := s.Add(&all, now)
	if err != nil {
		return nil, err
	}
	reply := &wire.TrackerAddCopiesReply{
		Ignored:  !slices.ContainsFunc(added.Results, func(r wire.TrackerAdded) bool { return !r.Ignored }),
		Current:  added.Results[len(added.Results)-1].Current,
		Draining: len(added.Draining) > 0,
	}
	t, index := s.apps[m.Output.App][m.Output.Shuffle], m.Output.Map
	if m.Epoch != 0 && s.removedSince(t.id, m.Epoch) {
		return reply, nil // What this registration holds is not the caller's output.
	}
	var buf [shuffle.MaxCopies]output
	copies := slices.DeleteFunc(t.maps[index].list(buf[:0]), func(o output) bool {
		return o.attempt != m.Output.Attempt || o.content != m.Content
	})
	if m.Want > 0 && len(copies) > 0 && m.Want != max(1, int(copies[0].want)) {
		wants := t.maps[index].wants()
		wants[copies[0].group] = uint8(m.Want)
		s.setWants(t, index, wants)
		s.recordWants(t, index, wants)
	}
	h := s.holdersOf(t, copies)
	reply.Copies = h.count(NodeUnknown, NodeUp, NodeFailing, NodeSilent)
	return reply, nil
}

// wants say, by group, how many copies a map's outputs should have, or are 0.
type wants [shuffle.MaxCopies]uint8

func (e *entry) wants() (w wants) {
	w[e.first.group] = e.first.want
	for _, o := range e.rest {
		w[o.group] = o.want
	}
	return w
}

// setWants leaves the map's version as it is, since lookups do not show wants.
func (s *State) setWants(t *table, index int, w wants) {
	e := &t.maps[index]
	e.first.want = w[e.first.group]
	for i := range e.rest {
		e.rest[i].want = w[e.rest[i].group]
	}
	s.version++
	t.version, t.replicated = s.version, true
	s.assess(t, index)
}
