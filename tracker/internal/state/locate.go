package state

import (
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Locate returns every attempt and copy of as many of the maps as fit in a frame.
// It answers only for the registration that the request's epoch belongs to.
func (s *State) Locate(m *wire.TrackerLocate, now time.Time) (*wire.TrackerLocateReply, error) {
	t, err := s.findRegistration(m.Shuffle, m.Epoch, shuffle.ErrNotRegistered)
	if err != nil {
		return nil, err
	}
	if err := m.Partitions.Validate(t.sizes.partitions); err != nil {
		return nil, err
	}
	t.use(now)
	reply, room := new(wire.TrackerLocateReply), pageRoom
	for _, index := range m.Maps {
		if index >= len(t.maps) {
			return nil, shuffle.ErrInvalid.Errorf("shuffle %v has %d maps, and so no map %d", t.id, len(t.maps), index)
		}
		sources := t.sources(index, m.Partitions)
		for i, source := range sources {
			room -= sourceCost(source)
			if room < 0 && reply.Count == 0 {
				// The attempts of one very wide map fill the frame. The first always fits.
				sources = sources[:i]
				break
			}
		}
		if room < 0 && reply.Count > 0 {
			break
		}
		reply.Sources = append(reply.Sources, sources...)
		reply.Count++
	}
	return reply, nil
}

// sources returns a map's attempts, the current one first.
func (t *table) sources(index int, partitions shuffle.Range) []shuffle.Source {
	var sources []shuffle.Source
	list := t.maps[index].list(nil)
	for i, o := range list {
		if i == 0 || o.group != list[i-1].group {
			source := shuffle.Source{Map: index, Attempt: o.attempt, Content: o.content, Coarse: t.sizes.coarse()}
			source.Sizes = make([]shuffle.Size, partitions.Len())
			t.readRow(source.Sizes, index, o.group, partitions.Start)
			sources = append(sources, source)
		}
		last := &sources[len(sources)-1]
		last.Locations = append(last.Locations, t.places.list[o.place].Location)
	}
	return sources
}

// sourceCost is the most bytes that a source takes on the wire.
func sourceCost(source shuffle.Source) int {
	cost := 32 + len(source.Sizes)
	for _, l := range source.Locations {
		cost += 5 + len(l.Executor) + len(l.Addr)
	}
	return cost
}

// An addition is a copy or standby attempt that joined a map's other outputs.
// Knowing them, the later pages of a lookup can show the map as the first saw it.
type addition struct {
	before uint64 // the map's version until then
	place  uint32
	group  uint8
}

// storeAddition is store for a list that differs from the map's by one new output.
func (s *State) storeAddition(t *table, index int, list []output, added output) {
	history, before := t.additions[index], t.maps[index].version
	s.store(t, index, list)
	if len(list) == 1 {
		return
	}
	if t.additions == nil {
		t.additions = map[int][]addition{}
	}
	t.additions[index] = append(history, addition{before: before, place: added.place, group: added.group})
}

// onlyAddedSince reports whether the maps have had no change but additions since
// a version.
func (t *table) onlyAddedSince(maps shuffle.Range, version uint64) bool {
	for i := maps.Start; i < maps.End; i++ {
		if t.maps[i].version <= version {
			continue
		}
		if history := t.additions[i]; len(history) == 0 || history[0].before > version {
			return false
		}
	}
	return t.born <= version
}

// withoutAdditions takes from a map's outputs those added since a version.
func (t *table) withoutAdditions(index int, list []output, version uint64) []output {
	after := t.maps[index].version
	for _, a := range slices.Backward(t.additions[index]) {
		if after <= version {
			break
		}
		list = slices.DeleteFunc(list, func(o output) bool { return o.place == a.place && o.group == a.group })
		after = a.before
	}
	return list
}
