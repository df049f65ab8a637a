package wire

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Limits of a lookup.
const (
	TrackerMaxPins     = 1 << 18 // pinned maps in a request
	TrackerMaxPageMaps = 1 << 17 // maps in a page
	TrackerMaxBlocks   = 1 << 28 // maps times partitions, over all pages
)

// A TrackerStamp names one state of the maps that a lookup covers. Two answers
// to the same lookup with the same stamp are the same. Zero matches no state.
type TrackerStamp struct {
	Incarnation uint64 // random for each start of the tracker
	Version     uint64
}

func (s TrackerStamp) append(b []byte) []byte {
	return binary.AppendUvarint(binary.BigEndian.AppendUint64(b, s.Incarnation), s.Version)
}

func (c *cursor) trackerStamp() TrackerStamp {
	return TrackerStamp{Incarnation: c.fixed64(), Version: c.uvarint()}
}

// A TrackerPin asks for one attempt of a map, whichever is current.
type TrackerPin struct {
	Map     int
	Attempt int64
}

func appendTrackerPins(b []byte, pins []TrackerPin) []byte {
	b = appendInt(b, len(pins))
	next := 0
	for _, pin := range pins {
		b = appendInt(appendInt(b, pin.Map-next), pin.Attempt)
		next = pin.Map + 1
	}
	return b
}

func (c *cursor) trackerPins() []TrackerPin {
	next := 0
	return trackerList(c, TrackerMaxPins, 2, "the number of pinned maps", func() TrackerPin {
		return TrackerPin{Map: c.trackerMapAfter(&next), Attempt: c.int64()}
	})
}

// trackerMapAfter reads a map that is written as its distance from *next, and
// moves *next past it.
func (c *cursor) trackerMapAfter(next *int) int {
	index := *next + c.trackerMaps()
	*next = index + 1
	if index >= shuffle.MaxMaps {
		c.malformed("a map is past the limit")
	}
	return index
}

func appendTrackerRange(b []byte, r shuffle.Range) []byte {
	return appendInt(appendInt(b, r.Start), r.End)
}

func (c *cursor) trackerPartitionRange() shuffle.Range {
	return shuffle.Range{Start: c.trackerPartitions(), End: c.trackerPartitions()}
}

func (c *cursor) trackerMapRange() shuffle.Range {
	return shuffle.Range{Start: c.trackerMaps(), End: c.trackerMaps()}
}

// TrackerLookup asks where the blocks of some partitions are.
type TrackerLookup struct {
	Shuffle    shuffle.ID
	Partitions shuffle.Range
	Maps       shuffle.Range // zero for all
	Pins       []TrackerPin  // ascending by map

	// What the caller already has. It counts only if Stamp is still current;
	// otherwise the reply is the first page, with both table and sizes.
	Stamp                TrackerStamp
	Skip                 int // maps that earlier pages covered
	HaveTable, HaveSizes bool
}

// Append implements Message.
func (m *TrackerLookup) Append(b []byte) []byte {
	b = appendTrackerRange(appendTrackerRange(appendShuffleID(b, m.Shuffle), m.Partitions), m.Maps)
	b = appendTrackerPins(b, m.Pins)
	return appendBool(appendBool(appendInt(m.Stamp.append(b), m.Skip), m.HaveTable), m.HaveSizes)
}

// Decode implements Message.
func (m *TrackerLookup) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerLookup{Shuffle: c.shuffleID(), Partitions: c.trackerPartitionRange(), Maps: c.trackerMapRange(), Pins: c.trackerPins()}
	m.Stamp, m.Skip, m.HaveTable, m.HaveSizes = c.trackerStamp(), c.trackerMaps(), c.bool(), c.bool()
	return c.err
}

// TrackerLookupReply is one page of the answer to a [TrackerLookup]. If Missing
// has any map, the fields after it are zero.
type TrackerLookupReply struct {
	Epoch   uint64
	Missing TrackerMissing
	Stamp   TrackerStamp
	Coarse  bool
	Total   int            // maps in the whole lookup
	Count   int            // maps in this page
	Table   *TrackerTable  // nil if the caller has it
	Sizes   []shuffle.Size // map by map; nil if the caller has them. Decoded, they alias the body.
}

// Append implements Message.
func (m *TrackerLookupReply) Append(b []byte) []byte {
	b = m.Stamp.append(m.Missing.Append(binary.AppendUvarint(b, m.Epoch)))
	b = appendBool(appendInt(appendInt(appendBool(b, m.Coarse), m.Total), m.Count), m.Table != nil)
	if m.Table != nil {
		b = m.Table.append(slices.Grow(b, len(m.Table.packed)+binary.MaxVarintLen32+len(m.Sizes)))
	}
	return appendTrackerSizes(b, m.Sizes)
}

// Decode implements Message.
func (m *TrackerLookupReply) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerLookupReply{Epoch: c.uvarint()}
	m.Missing.decode(&c)
	m.Stamp, m.Coarse, m.Total, m.Count = c.trackerStamp(), c.bool(), c.trackerMaps(), c.trackerMaps()
	if c.bool() {
		m.Table = c.trackerTable(m.Count)
	}
	m.Sizes = c.trackerSizes(MaxBody)
	return c.err
}
