package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerLocate asks for every attempt and copy of some maps.
type TrackerLocate struct {
	Shuffle    shuffle.ID
	Epoch      uint64 // names the registration that is meant; 0 for the present one
	Partitions shuffle.Range
	Maps       []int
}

// Append implements Message.
func (m *TrackerLocate) Append(b []byte) []byte {
	b = binary.AppendUvarint(appendShuffleID(b, m.Shuffle), m.Epoch)
	b = appendInt(appendTrackerRange(b, m.Partitions), len(m.Maps))
	for _, index := range m.Maps {
		b = appendInt(b, index)
	}
	return b
}

// Decode implements Message.
func (m *TrackerLocate) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerLocate{Shuffle: c.shuffleID(), Epoch: c.uvarint(), Partitions: c.trackerPartitionRange()}
	m.Maps = trackerList(&c, TrackerMaxItems, 1, "the number of maps", c.trackerMaps)
	return c.err
}

// TrackerLocateReply answers a [TrackerLocate]. Decoded sizes alias the body.
type TrackerLocateReply struct {
	Count   int              // how many of the maps, from the first, it covers
	Sources []shuffle.Source // map by map, the current attempt first
}

// Append implements Message.
func (m *TrackerLocateReply) Append(b []byte) []byte {
	b = appendInt(appendInt(b, m.Count), len(m.Sources))
	for _, s := range m.Sources {
		b = binary.BigEndian.AppendUint64(appendInt(appendInt(b, s.Map), s.Attempt), uint64(s.Content))
		b = appendTrackerCopyLocations(appendTrackerSizes(appendBool(b, s.Coarse), s.Sizes), s.Locations)
	}
	return b
}

// Decode implements Message.
func (m *TrackerLocateReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Count = c.trackerMaps()
	m.Sources = trackerList(&c, TrackerMaxItems*shuffle.MaxCopies, 13, "the number of sources", func() shuffle.Source {
		return shuffle.Source{
			Map: c.trackerMaps(), Attempt: c.int64(), Content: shuffle.ContentID(c.fixed64()),
			Coarse: c.bool(), Sizes: c.trackerSizes(shuffle.MaxPartitions),
			Locations: c.trackerCopyLocations(),
		}
	})
	return c.err
}

// TrackerRemoveOutputs forgets many outputs of one shuffle, each as
// [TrackerRemoveOutput] does.
type TrackerRemoveOutputs struct {
	Shuffle shuffle.ID
	Copies  []TrackerCopy
}

// A TrackerCopy is one attempt of a map at one location.
type TrackerCopy struct {
	Map      int
	Attempt  int64
	Location shuffle.Location
	Content  shuffle.ContentID // zero for any
}

// Append implements Message.
func (m *TrackerRemoveOutputs) Append(b []byte) []byte {
	b = appendInt(appendShuffleID(b, m.Shuffle), len(m.Copies))
	for _, o := range m.Copies {
		b = appendTrackerLocation(appendInt(appendInt(b, o.Map), o.Attempt), o.Location)
		b = binary.BigEndian.AppendUint64(b, uint64(o.Content))
	}
	return b
}

// Decode implements Message.
func (m *TrackerRemoveOutputs) Decode(body []byte) error {
	c := cursor{b: body}
	m.Shuffle = c.shuffleID()
	m.Copies = trackerList(&c, TrackerMaxItems, 13, "the number of outputs", func() TrackerCopy {
		return TrackerCopy{Map: c.trackerMaps(), Attempt: c.int64(), Location: c.trackerLocation(), Content: shuffle.ContentID(c.fixed64())}
	})
	return c.err
}
