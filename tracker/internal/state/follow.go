package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// An arrival is the number of a map that got a new current attempt or, with
// standbyBit, another attempt.
type arrival uint32

const standbyBit arrival = 1 << 31

// arrivals are the latest ones of a shuffle, in order. They are not stored. A
// follower that has missed some, or comes from before a restart, has all its maps
// listed again.
type arrivals struct {
	list    []arrival
	dropped uint64 // how many came before list
}

// spareArrivals is the room in the list beyond one arrival for each map.
const spareArrivals = 2 * shuffle.MaxCopies

func (a *arrivals) end() uint64 { return a.dropped + uint64(len(a.list)) }

func (s *State) noteArrival(t *table, news arrival) {
	a := &t.arrivals
	if a.list == nil {
		a.list = make([]arrival, 0, len(t.maps)+spareArrivals)
	}
	if len(a.list) == cap(a.list) {
		older := len(a.list) / 2
		a.list = slices.Delete(a.list, 0, older)
		a.dropped += uint64(older)
	}
	a.list = append(a.list, news)
	s.events.Arrived = appendOnce(s.events.Arrived, t.id)
}

// Follow returns one page of the maps that have become available since a cursor.
func (s *State) Follow(m *wire.TrackerFollow, now time.Time) (*wire.TrackerFollowReply, error) {
	t, err := s.findRegistration(m.Shuffle, m.Epoch, shuffle.ErrLost)
	if err != nil {
		return nil, err
	}
	t.use(now)
	maps, err := t.checkLookup(&wire.TrackerLookup{Partitions: m.Partitions, Maps: m.Maps, Pins: m.Pins})
	if err != nil {
		return nil, err
	}
	f := followPage{t: t, request: m, maps: maps}
	f.reply = &wire.TrackerFollowReply{Epoch: s.epoch, Cursor: m.Cursor, Coarse: t.sizes.coarse(), Total: maps.Len()}
	cursor, end := &f.reply.Cursor, wire.TrackerStamp{Incarnation: s.config.Incarnation, Version: t.arrivals.end()}
	if at := cursor.Position; at.Incarnation != end.Incarnation || at.Version < t.arrivals.dropped || at.Version > end.Version {
		*cursor = wire.TrackerCursor{Position: end, Unlisted: maps.Len()}
	}
	switch {
	case cursor.Unlisted > maps.Len():
		return nil, shuffle.ErrInvalid.Errorf("a cursor has %d maps to go, of %d", cursor.Unlisted, maps.Len())
	case cursor.Unlisted == 0:
		f.listArrivals()
	case m.Millis == 0:
		// A transport can bound how many long answers are built at once only among
		// calls that are never held back. Any other is told to ask again.
		f.listRange()
	}
	f.reply.More = cursor.Unlisted > 0 || cursor.Position != end
	f.reply.Sizes = t.readScatteredSizes(f.reply.Maps, m.Pins, m.Partitions)
	return f.reply, nil
}

// A followPage is a reply to a follower while it is built.
type followPage struct {
	t       *table
	request *wire.TrackerFollow
	maps    shuffle.Range
	reply   *wire.TrackerFollowReply
}

// listRange fills the page with the maps that the cursor has yet to list.
func (f *followPage) listRange() {
	c, most := chooser{pins: f.request.Pins}, f.mostMaps()
	next := f.maps.End - f.reply.Cursor.Unlisted
	available := make([]int, 0, min(most, f.t.done, f.maps.End-next))
	for ; next < f.maps.End && len(available) < most; next++ {
		if len(c.choose(next, &f.t.maps[next])) > 0 {
			available = append(available, next)
		}
	}
	if left := f.fill(available); len(left) > 0 {
		next = left[0]
	}
	f.reply.Cursor.Unlisted = f.maps.End - next
}

// listArrivals fills the page with the maps that arrived after the cursor.
func (f *followPage) listArrivals() {
	position := &f.reply.Cursor.Position.Version
	news := f.t.arrivals.list[*position-f.t.arrivals.dropped:]
	news = news[:min(len(news), f.mostMaps(), wire.TrackerMaxItems)]
	for len(f.fill(f.concerned(news))) > 0 {
		news = news[:len(news)/2] // One map always fits.
	}
	*position += uint64(len(news))
}

func (f *followPage) mostMaps() int {
	return min(wire.TrackerMaxPageMaps, pageRoom/f.request.Partitions.Len())
}

// concerned returns, in ascending order, the follower's maps among some arrivals,
// if they are still available.
func (f *followPage) concerned(news []arrival) []int {
	var maps []int
	for _, a := range news {
		index := int(a &^ standbyBit)
		_, pinned := slices.BinarySearchFunc(f.request.Pins, index, func(pin wire.TrackerPin, index int) int { return cmp.Compare(pin.Map, index) })
		if f.maps.Start <= index && index < f.maps.End && (a&standbyBit == 0 || pinned) {
			maps = append(maps, index)
		}
	}
	slices.Sort(maps)
	c := chooser{pins: f.request.Pins}
	return slices.DeleteFunc(slices.Compact(maps), func(index int) bool { return len(c.choose(index, &f.t.maps[index])) == 0 })
}

// fill makes the page of some available maps, and returns those that did not fit.
func (f *followPage) fill(available []int) (left []int) {
	if len(available) == 0 {
		f.reply.Maps, f.reply.Table = nil, nil
		return nil
	}
	const mapNumber = 4 // the most bytes that one takes on the wire
	nth := func(i int) int { return available[i] }
	f.reply.Table = f.t.locate(len(available), nth, f.request.Pins, f.request.Partitions.Len()+mapNumber, f.t.version)
	f.reply.Maps = available[:len(f.reply.Table.Copies)]
	return available[len(f.reply.Maps):]
}

// readScatteredSizes is readSizes for any available maps, in ascending order.
func (t *table) readScatteredSizes(maps []int, pins []wire.TrackerPin, partitions shuffle.Range) []shuffle.Size {
	c, width := chooser{pins: pins}, partitions.Len()
	sizes := make([]shuffle.Size, len(maps)*width)
	for i, index := range maps {
		t.readRow(sizes[i*width:][:width], index, c.choose(index, &t.maps[index])[0].group, partitions.Start)
	}
	return sizes
}
