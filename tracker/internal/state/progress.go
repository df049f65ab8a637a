package state

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func (s *State) info(t *table) wire.TrackerInfo {
	return wire.TrackerInfo{
		Shuffle: t.id, Maps: len(t.maps), Partitions: t.sizes.partitions, Done: t.done, Outputs: t.outputs,
		Bytes: t.sizes.bytes(), Coarse: t.sizes.coarse(), Epoch: s.epoch, Registered: t.registered.UnixMilli(),
	}
}

// Describe returns a shuffle's shape and progress.
func (s *State) Describe(id shuffle.ID) (*wire.TrackerInfo, error) {
	t, err := s.find(id)
	if err != nil {
		return nil, err
	}
	return new(s.info(t)), nil
}

// Totals returns the bytes in each partition, over the maps that are done.
func (s *State) Totals(id shuffle.ID) (*wire.TrackerTotals, error) {
	t, err := s.find(id)
	if err != nil {
		return nil, err
	}
	return &wire.TrackerTotals{Info: s.info(t), Bytes: t.sizes.partitionTotals()}, nil
}

// Complete reports whether a shuffle is registered and all its maps have an
// output. It counts as a use.
func (s *State) Complete(id shuffle.ID, now time.Time) (bool, error) {
	t := s.apps[id.App][id.Shuffle]
	if t == nil {
		return false, s.checkAbsent(id)
	}
	t.use(now)
	return t.done == len(t.maps), nil
}

// Use keeps a shuffle from expiring, as a call about it does.
func (s *State) Use(id shuffle.ID, now time.Time) {
	if t := s.apps[id.App][id.Shuffle]; t != nil {
		t.use(now)
	}
}

// Shuffles returns a page of shuffles.
func (s *State) Shuffles(m *wire.TrackerShuffles) (*wire.TrackerShufflesReply, error) {
	if err := checkAppOrAll(m.App); err != nil {
		return nil, err
	}
	var found []*table
	for t := range s.tables(m.App) {
		if compareIDs(t.id, m.After) > 0 {
			found = append(found, t)
		}
	}
	slices.SortFunc(found, func(a, b *table) int { return compareIDs(a.id, b.id) })
	reply := &wire.TrackerShufflesReply{More: len(found) > wire.TrackerMaxItems}
	for _, t := range found[:min(len(found), wire.TrackerMaxItems)] {
		reply.Shuffles = append(reply.Shuffles, s.info(t))
	}
	return reply, nil
}

func compareIDs(a, b shuffle.ID) int {
	return cmp.Or(strings.Compare(a.App, b.App), cmp.Compare(a.Shuffle, b.Shuffle))
}

// Addresses returns a page of the addresses that hold any output of a shuffle.
func (s *State) Addresses(m *wire.TrackerAddresses) (*wire.TrackerAddressesReply, error) {
	t, err := s.find(m.Shuffle)
	if err != nil {
		return nil, err
	}
	found := t.addresses(m.After)
	n := min(len(found), wire.TrackerMaxItems)
	return &wire.TrackerAddressesReply{Addresses: found[:n], More: n < len(found)}, nil
}

// Holders returns all the addresses that hold an output of a shuffle.
func (s *State) Holders(id shuffle.ID) []string {
	if t := s.apps[id.App][id.Shuffle]; t != nil {
		return t.addresses("")
	}
	return nil
}

// addresses returns, in order, those after one that hold an output.
func (t *table) addresses(after string) []string {
	found := make([]string, 0, len(t.places.index))
	for _, p := range t.places.list {
		if p.Addr > after {
			found = append(found, p.Addr)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
