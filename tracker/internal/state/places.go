package state

import "github.com/sluice-shuffle/sluice/shuffle"

// places numbers the locations that hold outputs of one shuffle, from 1.
type places struct {
	list  []place // by number; an unused one has no outputs
	index map[shuffle.Location]uint32
	free  []uint32
}

type place struct {
	shuffle.Location
	outputs int
}

func placeCost(l shuffle.Location) int64 { return placeOverhead + int64(len(l.Executor)+len(l.Addr)) }

// placesWhere says, by their numbers, which places match. It is nil if none does.
func (t *table) placesWhere(match func(place) bool) []bool {
	var matching []bool
	for n, p := range t.places.list {
		if p.outputs > 0 && match(p) {
			if matching == nil {
				matching = make([]bool, len(t.places.list))
			}
			matching[n] = true
		}
	}
	return matching
}

// hold counts one more output at a location, and returns the location's number.
func (s *State) hold(t *table, l shuffle.Location) uint32 {
	p := &t.places
	n := p.index[l]
	if n == 0 {
		if p.index == nil {
			p.index, p.list = map[shuffle.Location]uint32{}, make([]place, 1)
		}
		if last := len(p.free) - 1; last >= 0 {
			n, p.free = p.free[last], p.free[:last]
		} else {
			n, p.list = uint32(len(p.list)), append(p.list, place{})
		}
		p.index[l], p.list[n].Location = n, l
		s.charge(t, placeCost(l))
	}
	p.list[n].outputs++
	t.outputs++
	s.outputs++
	return n
}

// release undoes one hold.
func (s *State) release(t *table, n uint32) {
	p := &t.places
	if p.list[n].outputs--; p.list[n].outputs == 0 {
		s.charge(t, -placeCost(p.list[n].Location))
		delete(p.index, p.list[n].Location)
		p.list[n], p.free = place{}, append(p.free, n)
	}
	t.outputs--
	s.outputs--
}
