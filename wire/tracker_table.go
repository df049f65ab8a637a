package wire

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerMaxLocations is the most locations in one [TrackerTable].
const TrackerMaxLocations = 1 << 16

// A TrackerTable says which output to read for each of a run of maps, and where
// it is. It travels column by column, each column as bit-packed differences.
type TrackerTable struct {
	Locations []shuffle.Location
	Attempts  []int64             // one for each map
	Contents  []shuffle.ContentID // one for each map
	Copies    []uint8             // one for each map: how many Places are its own, at least 1
	Places    []uint32            // indexes into Locations, map after map

	packed []byte // if set, all of the above as they travel
}

// Pack returns a table that holds only the bytes of t, and their number. It can
// be sent any number of times without being encoded again.
func (t *TrackerTable) Pack() (*TrackerTable, int) {
	packed := slices.Clone(t.append(nil))
	return &TrackerTable{packed: packed}, len(packed)
}

const (
	trackerService    = 1 << iota // Location.Service
	trackerSameAsAddr             // the executor id is the address, and is left out
)

func (t *TrackerTable) append(b []byte) []byte {
	if t.packed != nil {
		return append(b, t.packed...)
	}
	// A content id travels as its distance from the last one at the same
	// location. Each location brings its first, so that no distance is large.
	last := make([]shuffle.ContentID, len(t.Locations))
	for i, place := len(t.Copies)-1, len(t.Places); i >= 0; i-- {
		place -= int(t.Copies[i])
		last[t.Places[place]] = t.Contents[i]
	}
	b = slices.Grow(b, 24*len(t.Locations)+4*len(t.Places))
	b = appendInt(b, len(t.Locations))
	var previous shuffle.Location
	for i, l := range t.Locations {
		var flags byte
		if l.Service {
			flags |= trackerService
		}
		if l.Executor == l.Addr {
			flags |= trackerSameAsAddr
		}
		b = appendTrackerEdit(append(b, flags), previous.Addr, l.Addr)
		if l.Executor != l.Addr {
			b = appendTrackerEdit(b, previous.Executor, l.Executor)
		}
		b, previous = binary.BigEndian.AppendUint64(b, uint64(last[i])), l
	}

	b = appendTrackerPacked(appendTrackerPacked(b, t.Copies), t.Places)
	deltas := make([]int64, len(t.Attempts))
	var attempt int64
	for i, next := range t.Attempts {
		deltas[i], attempt = next-attempt, next
	}
	b = appendTrackerPacked(b, deltas)
	place := 0
	for i, content := range t.Contents {
		at := &last[t.Places[place]]
		deltas[i], *at = int64(content-*at), content
		place += int(t.Copies[i])
	}
	return appendTrackerPacked(b, deltas)
}

func (c *cursor) trackerTable(maps int) *TrackerTable {
	if maps > TrackerMaxPageMaps {
		c.fail(shuffle.ErrLimit.Errorf("a page of %d maps; the limit is %d", maps, TrackerMaxPageMaps))
		return nil
	}
	locations, last := c.trackerLocations()
	t := &TrackerTable{Locations: locations}
	t.Copies = trackerPacked[uint8](c, maps, shuffle.MaxCopies)
	places := 0
	for _, n := range t.Copies {
		places += int(n)
	}
	if slices.Contains(t.Copies, 0) || places > 0 && len(locations) == 0 {
		c.malformed("a map has no location")
	}
	t.Places = trackerPacked[uint32](c, places, uint64(len(locations)-1))
	t.Attempts = trackerPacked[int64](c, maps, 1<<64-1)
	t.Contents = trackerPacked[shuffle.ContentID](c, maps, 1<<64-1)
	if c.err != nil {
		return nil
	}
	var attempt int64
	place := 0
	for i := range maps {
		if attempt += t.Attempts[i]; attempt < 0 {
			c.malformed("an attempt is negative")
			return nil
		}
		at := &last[t.Places[place]]
		*at += t.Contents[i]
		t.Attempts[i], t.Contents[i] = attempt, *at
		place += int(t.Copies[i])
	}
	return t
}

// trackerLocations reads a table's locations, and the first content id at each.
// All their names share one allocation.
func (c *cursor) trackerLocations() ([]shuffle.Location, []shuffle.ContentID) {
	n := c.count(TrackerMaxLocations, 12, "the number of locations")
	if n == 0 {
		return nil, nil
	}
	locations, contents := make([]shuffle.Location, n), make([]shuffle.ContentID, n)
	spans := make([]struct{ addr, executor shuffle.Range }, n)
	text := make([]byte, 0, 32*n)
	var addr, executor shuffle.Range
	for i := range locations {
		flags := c.byte()
		if text, addr = c.trackerEdit(text, addr); flags&trackerSameAsAddr != 0 {
			executor = addr
		} else {
			text, executor = c.trackerEdit(text, executor)
		}
		spans[i].addr, spans[i].executor = addr, executor
		locations[i].Service, contents[i] = flags&trackerService != 0, shuffle.ContentID(c.fixed64())
	}
	names := string(text)
	for i, s := range spans {
		locations[i].Addr, locations[i].Executor = names[s.addr.Start:s.addr.End], names[s.executor.Start:s.executor.End]
	}
	return locations, contents
}

// appendTrackerEdit writes name as the lengths of the start and of the end that
// it shares with previous, and what lies between them.
func appendTrackerEdit(b []byte, previous, name string) []byte {
	prefix, suffix, most := 0, 0, min(len(previous), len(name))
	for prefix < most && previous[prefix] == name[prefix] {
		prefix++
	}
	for prefix+suffix < most && previous[len(previous)-1-suffix] == name[len(name)-1-suffix] {
		suffix++
	}
	return appendBytes(append(b, byte(prefix), byte(suffix)), name[prefix:len(name)-suffix])
}

// trackerEdit reads a name that is written as an edit of text[previous], appends
// it to text, and says where it lies.
func (c *cursor) trackerEdit(text []byte, previous shuffle.Range) ([]byte, shuffle.Range) {
	prefix, suffix := int(c.byte()), int(c.byte())
	middle := c.bytes(shuffle.MaxNameLen, "the length of a name")
	if prefix+suffix > previous.Len() || prefix+suffix+len(middle) > shuffle.MaxNameLen {
		c.malformed("a name does not follow from the one before")
		return text, previous
	}
	start := len(text)
	text = append(append(text, text[previous.Start:previous.Start+prefix]...), middle...)
	text = append(text, text[previous.End-suffix:previous.End]...)
	return text, shuffle.Range{Start: start, End: len(text)}
}
