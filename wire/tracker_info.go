package wire

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerInfo describes a shuffle.
type TrackerInfo struct {
	Shuffle          shuffle.ID
	Maps, Partitions int
	Done, Outputs    int
	Bytes            int64
	Coarse           bool
	Epoch            uint64
	Registered       int64 // Unix time in milliseconds
}

// Append implements Message.
func (m *TrackerInfo) Append(b []byte) []byte {
	b = appendInt(appendInt(appendShuffleID(b, m.Shuffle), m.Maps), m.Partitions)
	b = appendBool(appendInt(appendInt(appendInt(b, m.Done), m.Outputs), m.Bytes), m.Coarse)
	return binary.AppendVarint(binary.AppendUvarint(b, m.Epoch), m.Registered)
}

// Decode implements Message.
func (m *TrackerInfo) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerInfo{
		Shuffle: c.shuffleID(), Maps: c.trackerMaps(), Partitions: c.trackerPartitions(), Done: c.trackerMaps(),
		Outputs: c.int(), Bytes: c.int64(), Coarse: c.bool(), Epoch: c.uvarint(), Registered: c.varint(),
	}
	return c.err
}

// trackerInfo reads an info within another message. There it has a length, so
// that it too can grow at its end.
func (c *cursor) trackerInfo() (info TrackerInfo) {
	if err := info.Decode(c.bytes(MaxBody, "the length of a description")); err != nil {
		c.fail(err)
	}
	return info
}

// TrackerShuffles asks for a page of shuffles, in order of app and number.
type TrackerShuffles struct {
	App   string     // "" for every app that the caller may touch
	After shuffle.ID // zero for the first page
}

// Append implements Message.
func (m *TrackerShuffles) Append(b []byte) []byte {
	return appendShuffleID(appendBytes(b, m.App), m.After)
}

// Decode implements Message.
func (m *TrackerShuffles) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerShuffles{App: c.app(), After: c.shuffleID()}
	return c.err
}

// TrackerShufflesReply is a page of shuffles.
type TrackerShufflesReply struct {
	Shuffles []TrackerInfo
	More     bool
}

// Append implements Message.
func (m *TrackerShufflesReply) Append(b []byte) []byte {
	b = appendInt(b, len(m.Shuffles))
	var info []byte
	for i := range m.Shuffles {
		info = m.Shuffles[i].Append(info[:0])
		b = appendBytes(b, info)
	}
	return appendBool(b, m.More)
}

// Decode implements Message.
func (m *TrackerShufflesReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Shuffles = trackerList(&c, TrackerMaxItems, 11, "the number of shuffles", c.trackerInfo)
	m.More = c.bool()
	return c.err
}

// TrackerAddresses asks for a page of the addresses that hold outputs of a
// shuffle, in bytewise order.
type TrackerAddresses struct {
	Shuffle shuffle.ID
	After   string // "" for the first page
}

// Append implements Message.
func (m *TrackerAddresses) Append(b []byte) []byte {
	return appendBytes(appendShuffleID(b, m.Shuffle), m.After)
}

// Decode implements Message.
func (m *TrackerAddresses) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerAddresses{Shuffle: c.shuffleID(), After: c.name()}
	return c.err
}

// TrackerAddressesReply is a page of addresses.
type TrackerAddressesReply struct {
	Addresses []string
	More      bool
}

// Append implements Message.
func (m *TrackerAddressesReply) Append(b []byte) []byte {
	return appendBool(appendTrackerAddresses(b, m.Addresses), m.More)
}

// Decode implements Message.
func (m *TrackerAddressesReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Addresses = c.trackerAddresses()
	m.More = c.bool()
	return c.err
}

// TrackerTotals gives the bytes in each partition of a shuffle. Where they would
// not fit in a frame, which takes over 400,000 partitions, Append rounds them up
// to a multiple of the least power of two with which they do.
type TrackerTotals struct {
	Info  TrackerInfo
	Bytes []int64
}

// Append implements Message.
func (m *TrackerTotals) Append(b []byte) []byte {
	const room = MaxBody - 1024
	shift := 0
	scaled := func(n int64) uint64 { return (uint64(n) + 1<<shift - 1) >> shift }
	for ; shift < 62 && len(m.Bytes) > room/binary.MaxVarintLen64; shift++ {
		length := 0
		for _, n := range m.Bytes {
			length += (bits.Len64(scaled(n)|1) + 6) / 7
		}
		if length <= room {
			break
		}
	}
	b = appendInt(appendInt(appendBytes(b, m.Info.Append(nil)), shift), len(m.Bytes))
	for _, n := range m.Bytes {
		b = binary.AppendUvarint(b, scaled(n))
	}
	return b
}

// Decode implements Message.
func (m *TrackerTotals) Decode(body []byte) error {
	c := cursor{b: body}
	m.Info = c.trackerInfo()
	shift := c.upTo(62, "the scale of the totals")
	m.Bytes = trackerList(&c, shuffle.MaxPartitions, 1, "the number of totals", func() int64 {
		return c.upTo(math.MaxInt64>>shift, "a total") << shift
	})
	return c.err
}

// TrackerMissing lists maps that have no output.
type TrackerMissing struct {
	Maps []int // ascending
	Lost bool  // one of them once had an output
}

// Append implements Message. The maps travel as a bitmap that starts at the
// first of them, so that even all the maps of a shuffle fit in a frame.
func (m *TrackerMissing) Append(b []byte) []byte {
	var first int
	var bitmap []byte
	if n := len(m.Maps); n > 0 {
		first = m.Maps[0]
		bitmap = make([]byte, (m.Maps[n-1]-first)/8+1)
	}
	for _, index := range m.Maps {
		bitmap[(index-first)/8] |= 1 << ((index - first) % 8)
	}
	return appendBytes(appendInt(appendBool(b, m.Lost), first), bitmap)
}

// Decode implements Message.
func (m *TrackerMissing) Decode(body []byte) error {
	c := cursor{b: body}
	m.decode(&c)
	return c.err
}

func (m *TrackerMissing) decode(c *cursor) {
	*m = TrackerMissing{Lost: c.bool()}
	first := c.trackerMaps()
	for i, set := range c.bytes(shuffle.MaxMaps/8, "the length of a bitmap of maps") {
		for ; set != 0; set &= set - 1 {
			m.Maps = append(m.Maps, first+i*8+bits.TrailingZeros8(set))
		}
	}
	if n := len(m.Maps); n > 0 && m.Maps[n-1] >= shuffle.MaxMaps {
		c.malformed("a missing map is past the limit")
	}
}
