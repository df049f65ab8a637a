package state

import (
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// The most that the parts of a page take on the wire, in bytes. A location is
// also charged enough to keep a page within wire.TrackerMaxLocations.
const (
	pageRoom     = wire.MaxBody - 1024
	pageMap      = 20
	pageCopy     = 3
	pageLocation = wire.MaxBody / wire.TrackerMaxLocations
	pageWorstMap = pageMap + shuffle.MaxCopies*(pageCopy+pageLocation+2*shuffle.MaxNameLen)
)

// Missing lists the maps of a shuffle that have no output.
func (s *State) Missing(id shuffle.ID) (*wire.TrackerMissing, error) {
	t, err := s.find(id)
	if err != nil {
		return nil, err
	}
	return new(t.missing(shuffle.Range{End: len(t.maps)}, nil)), nil
}

// Lookup answers one page of a lookup. The reply shares no memory that changes.
func (s *State) Lookup(m *wire.TrackerLookup, now time.Time) (*wire.TrackerLookupReply, error) {
	t, err := s.find(m.Shuffle)
	if err != nil {
		return nil, err
	}
	t.use(now)
	maps, err := t.checkLookup(m)
	if err != nil {
		return nil, err
	}
	reply := &wire.TrackerLookupReply{Epoch: s.epoch, Missing: t.missing(maps, m.Pins)}
	if len(reply.Missing.Maps) > 0 {
		return reply, nil
	}
	reply.Stamp = wire.TrackerStamp{Incarnation: s.config.Incarnation, Version: t.versionOf(maps)}
	// A lookup that has begun keeps its snapshot while copies are added.
	if m.Skip > 0 && m.Stamp.Incarnation == reply.Stamp.Incarnation && m.Stamp.Version < reply.Stamp.Version && t.onlyAddedSince(maps, m.Stamp.Version) {
		reply.Stamp = m.Stamp
	}
	reply.Coarse, reply.Total = t.sizes.coarse(), maps.Len()
	wantTable, wantSizes := true, true
	if m.Stamp == reply.Stamp {
		if m.Skip > maps.Len() {
			return nil, shuffle.ErrInvalid.Errorf("a page from map %d of a lookup of %d", m.Skip, maps.Len())
		}
		maps.Start += m.Skip
		wantTable, wantSizes = !m.HaveTable, !m.HaveSizes
	}
	width := 0
	if wantSizes {
		width = m.Partitions.Len()
		maps.End = min(maps.End, maps.Start+pageRoom/width)
	}
	if wantTable {
		reply.Table, maps.End = t.page(maps, m.Pins, width, reply.Stamp.Version)
	}
	if wantSizes {
		reply.Sizes = t.readSizes(maps, m.Pins, m.Partitions)
	}
	reply.Count = maps.Len()
	return reply, nil
}

// checkLookup returns the maps that a valid lookup covers.
func (t *table) checkLookup(m *wire.TrackerLookup) (shuffle.Range, error) {
	maps := m.Maps
	if maps == (shuffle.Range{}) {
		maps.End = len(t.maps)
	} else if maps.Validate(len(t.maps)) != nil {
		return maps, shuffle.ErrInvalid.Errorf("maps %v are none, or not among the %d of shuffle %v", maps, len(t.maps), t.id)
	}
	if m.Partitions.Validate(t.sizes.partitions) != nil {
		return maps, shuffle.ErrInvalid.Errorf("partitions %v are none, or not among the %d of shuffle %v", m.Partitions, t.sizes.partitions, t.id)
	}
	if n := len(m.Pins); n > 0 && m.Pins[n-1].Map >= len(t.maps) {
		return maps, shuffle.ErrInvalid.Errorf("map %d is pinned, but shuffle %v has %d maps", m.Pins[n-1].Map, t.id, len(t.maps))
	}
	if blocks := int64(maps.Len()) * int64(m.Partitions.Len()); blocks > wire.TrackerMaxBlocks {
		return maps, shuffle.ErrLimit.Errorf("a lookup of %d blocks; the limit is %d: ask for fewer maps or partitions", blocks, wire.TrackerMaxBlocks)
	}
	return maps, nil
}

// versionOf returns the version of the last change to any of the maps, so that
// news of other maps neither spoils a cache nor restarts a paged lookup.
func (t *table) versionOf(maps shuffle.Range) uint64 {
	if maps.Len() == len(t.maps) {
		return t.version
	}
	version := t.born
	for i := maps.Start; i < maps.End; i++ {
		version = max(version, t.maps[i].version)
	}
	return version
}

// A chooser picks the outputs that a lookup reads, for maps in ascending order.
type chooser struct {
	pins []wire.TrackerPin
	buf  [shuffle.MaxCopies]output
}

// choose returns the copies of the pinned attempt, or else of the current one.
// They are valid until the next call.
func (c *chooser) choose(index int, e *entry) []output {
	for len(c.pins) > 0 && c.pins[0].Map < index {
		c.pins = c.pins[1:]
	}
	pinned := len(c.pins) > 0 && c.pins[0].Map == index
	if !pinned && len(e.rest) == 0 && !e.missing() {
		c.buf[0] = e.first
		return c.buf[:1]
	}
	list := e.list(c.buf[:0])
	for pinned && len(list) > 0 && list[0].attempt != c.pins[0].Attempt {
		list = list[1:]
	}
	return firstGroup(list)
}

func (t *table) missing(maps shuffle.Range, pins []wire.TrackerPin) (missing wire.TrackerMissing) {
	if t.done == len(t.maps) && len(pins) == 0 {
		return missing
	}
	c := chooser{pins: pins}
	for i := maps.Start; i < maps.End; i++ {
		if e := &t.maps[i]; len(c.choose(i, e)) == 0 {
			missing.Maps = append(missing.Maps, i)
			missing.Lost = missing.Lost || e.version != 0
		}
	}
	return missing
}

// A packedTable is the table of all a shuffle's maps, encoded. Every reducer asks
// for the same one, so it is kept if it fits the memory that is set aside for it.
type packedTable struct {
	table *wire.TrackerTable
	bytes int
}

// What is set aside for a packedTable, in bytes.
const (
	packedMap   = 8
	packedPlace = 64
)

// page is locate with a memory. It also returns where the page ends.
func (t *table) page(maps shuffle.Range, pins []wire.TrackerPin, width int, version uint64) (*wire.TrackerTable, int) {
	whole := maps.Len() == len(t.maps) && len(pins) == 0
	if p := t.packed.Load(); whole && p != nil && p.bytes+maps.Len()*width <= pageRoom {
		return p.table, maps.End
	}
	table := t.locate(maps.Len(), func(i int) int { return maps.Start + i }, pins, width, version)
	end := maps.Start + len(table.Copies)
	if whole && end == maps.End {
		p := new(packedTable)
		if p.table, p.bytes = table.Pack(); p.bytes <= packedMap*len(t.maps)+packedPlace*len(t.places.index) {
			t.packed.Store(p)
		}
		table = p.table
	}
	return table, end
}

// locate returns the table for as many of n ascending maps as fit in a page, if
// each also brings width bytes. It leaves out copies that were added after version.
func (t *table) locate(n int, nth func(int) int, pins []wire.TrackerPin, width int, version uint64) *wire.TrackerTable {
	n = min(n, wire.TrackerMaxPageMaps)
	out := &wire.TrackerTable{
		Locations: make([]shuffle.Location, 0, min(n, len(t.places.index))),
		Attempts:  make([]int64, 0, n), Contents: make([]shuffle.ContentID, 0, n),
		Copies: make([]uint8, 0, n), Places: make([]uint32, 0, n),
	}
	numbers := make([]uint32, len(t.places.list)) // in the page, from 1
	c, room := chooser{pins: pins}, pageRoom
	for len(out.Copies) < n && room >= pageWorstMap+width {
		i := nth(len(out.Copies))
		copies := c.choose(i, &t.maps[i])
		if t.maps[i].version > version {
			copies = t.withoutAdditions(i, copies, version)
		}
		out.Attempts = append(out.Attempts, copies[0].attempt)
		out.Contents = append(out.Contents, copies[0].content)
		out.Copies = append(out.Copies, uint8(len(copies)))
		room -= pageMap + width + pageCopy*len(copies)
		for _, o := range copies {
			if numbers[o.place] == 0 {
				l := t.places.list[o.place].Location
				out.Locations = append(out.Locations, l)
				numbers[o.place] = uint32(len(out.Locations))
				room -= pageLocation + len(l.Executor) + len(l.Addr)
			}
			out.Places = append(out.Places, numbers[o.place]-1)
		}
	}
	return out
}

func (t *table) readSizes(maps shuffle.Range, pins []wire.TrackerPin, partitions shuffle.Range) []shuffle.Size {
	sizes, width := t.sizes.read(maps, partitions), partitions.Len()
	c := chooser{pins: pins}
	for _, pin := range pins {
		if pin.Map < maps.Start || pin.Map >= maps.End {
			continue
		}
		if row := t.standby[rowKey{int32(pin.Map), c.choose(pin.Map, &t.maps[pin.Map])[0].group}]; row != nil {
			expand(sizes[(pin.Map-maps.Start)*width:][:width], row, 1, partitions.Start, t.sizes.shift)
		}
	}
	return sizes
}
