package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerMaxRepairs is the most repairs in a [TrackerRepairsReply].
const TrackerMaxRepairs = 512

// TrackerPlace asks for nodes to upload an output to. Its reply is a
// [TrackerLocations].
type TrackerPlace struct {
	App     string
	Count   int
	Bytes   int64
	Holders []string // addresses that have the output
	Exclude []string // other addresses to leave out
}

// Append implements Message.
func (m *TrackerPlace) Append(b []byte) []byte {
	b = appendInt(appendInt(appendBytes(b, m.App), m.Count), m.Bytes)
	return appendTrackerAddresses(appendTrackerAddresses(b, m.Holders), m.Exclude)
}

// Decode implements Message.
func (m *TrackerPlace) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerPlace{App: c.app(), Count: c.trackerCopies(), Bytes: c.int64(), Holders: c.trackerAddresses(), Exclude: c.trackerAddresses()}
	return c.err
}

// TrackerLocations lists places for the copies of one output.
type TrackerLocations struct{ Locations []shuffle.Location }

// Append implements Message.
func (m *TrackerLocations) Append(b []byte) []byte { return appendTrackerCopyLocations(b, m.Locations) }

// Decode implements Message.
func (m *TrackerLocations) Decode(body []byte) error {
	c := cursor{b: body}
	m.Locations = c.trackerCopyLocations()
	return c.err
}

// TrackerAddCopies registers one output at several locations. Decoded sizes alias
// the body.
type TrackerAddCopies struct {
	Output    shuffle.OutputID
	Content   shuffle.ContentID
	Epoch     uint64
	Want      int // how many copies it should have; 0 leaves that as it is
	Locations []shuffle.Location
	Sizes     []shuffle.Size
}

// Append implements Message.
func (m *TrackerAddCopies) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(appendOutputID(b, m.Output), uint64(m.Content))
	b = appendInt(binary.AppendUvarint(b, m.Epoch), m.Want)
	return appendTrackerSizes(appendTrackerCopyLocations(b, m.Locations), m.Sizes)
}

// Decode implements Message.
func (m *TrackerAddCopies) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerAddCopies{
		Output: c.outputID(), Content: shuffle.ContentID(c.fixed64()), Epoch: c.uvarint(), Want: c.trackerCopies(),
		Locations: c.trackerCopyLocations(), Sizes: c.trackerSizes(shuffle.MaxPartitions),
	}
	return c.err
}

// TrackerAddCopiesReply answers a [TrackerAddCopies].
type TrackerAddCopiesReply struct {
	Ignored  bool  // at every location
	Current  int64 // the attempt that readers of the map get, or -1
	Copies   int   // that the output now has, but for those on draining or lost nodes
	Draining bool  // one of the locations is a draining node
}

// Append implements Message.
func (m *TrackerAddCopiesReply) Append(b []byte) []byte {
	return appendBool(appendInt(binary.AppendVarint(appendBool(b, m.Ignored), m.Current), m.Copies), m.Draining)
}

// Decode implements Message.
func (m *TrackerAddCopiesReply) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerAddCopiesReply{Ignored: c.bool(), Current: c.varint(), Copies: c.trackerCopies(), Draining: c.bool()}
	return c.err
}

// TrackerRepairs asks which outputs a node should copy to others.
type TrackerRepairs struct {
	App   string // "" for every app that the caller may touch
	Addr  string
	Limit int
}

// Append implements Message.
func (m *TrackerRepairs) Append(b []byte) []byte {
	return appendInt(appendBytes(appendBytes(b, m.App), m.Addr), m.Limit)
}

// Decode implements Message.
func (m *TrackerRepairs) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerRepairs{App: c.app(), Addr: c.name(), Limit: c.int()}
	return c.err
}

// A TrackerRepair is an output that lacks copies.
type TrackerRepair struct {
	Output  shuffle.OutputID
	Content shuffle.ContentID
	Epoch   uint64
	Bytes   int64
	Holders []string
	Need    int
}

// TrackerRepairsReply answers a [TrackerRepairs].
type TrackerRepairsReply struct {
	Total   int // of which Repairs are some
	Repairs []TrackerRepair
}

// Append implements Message.
func (m *TrackerRepairsReply) Append(b []byte) []byte {
	b = appendInt(appendInt(b, m.Total), len(m.Repairs))
	for _, r := range m.Repairs {
		b = binary.BigEndian.AppendUint64(appendOutputID(b, r.Output), uint64(r.Content))
		b = appendInt(binary.AppendUvarint(b, r.Epoch), r.Bytes)
		b = appendInt(appendTrackerAddresses(b, r.Holders), r.Need)
	}
	return b
}

// Decode implements Message.
func (m *TrackerRepairsReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Total = c.int()
	m.Repairs = trackerList(&c, TrackerMaxRepairs, 16, "the number of repairs", func() TrackerRepair {
		return TrackerRepair{
			Output: c.outputID(), Content: shuffle.ContentID(c.fixed64()), Epoch: c.uvarint(), Bytes: c.int64(),
			Holders: c.trackerAddresses(), Need: c.trackerCopies(),
		}
	})
	return c.err
}

func (c *cursor) trackerCopies() int { return int(c.upTo(shuffle.MaxCopies, "a number of copies")) }

func appendTrackerCopyLocations(b []byte, locations []shuffle.Location) []byte {
	b = appendInt(b, len(locations))
	for _, l := range locations {
		b = appendTrackerLocation(b, l)
	}
	return b
}

func (c *cursor) trackerCopyLocations() []shuffle.Location {
	return trackerList(c, shuffle.MaxCopies, 3, "the number of copies", c.trackerLocation)
}

func appendTrackerAddresses(b []byte, addrs []string) []byte {
	b = appendInt(b, len(addrs))
	for _, addr := range addrs {
		b = appendBytes(b, addr)
	}
	return b
}

func (c *cursor) trackerAddresses() []string {
	return trackerList(c, TrackerMaxItems, 1, "the number of addresses", c.name)
}
