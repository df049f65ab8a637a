package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A TrackerCursor says which maps a follower has been told of. Zero means none.
type TrackerCursor struct {
	Position TrackerStamp // in the order in which the shuffle's outputs arrived
	// Unlisted counts the maps, at the end of the follower's range, that have yet
	// to be listed as they stood at Position.
	Unlisted int
}

func (k TrackerCursor) append(b []byte) []byte { return appendInt(k.Position.append(b), k.Unlisted) }

func (c *cursor) trackerCursor() TrackerCursor {
	return TrackerCursor{Position: c.trackerStamp(), Unlisted: c.trackerMaps()}
}

// TrackerFollow asks for the maps that have become available since a cursor.
type TrackerFollow struct {
	Shuffle    shuffle.ID
	Partitions shuffle.Range
	Maps       shuffle.Range // zero for all
	Pins       []TrackerPin  // ascending by map
	Epoch      uint64        // names the registration that is meant; 0 for the present one
	Cursor     TrackerCursor
	Millis     int64 // the longest that the answer may be held back
}

// Append implements Message.
func (m *TrackerFollow) Append(b []byte) []byte {
	b = appendTrackerRange(appendTrackerRange(appendShuffleID(b, m.Shuffle), m.Partitions), m.Maps)
	b = binary.AppendUvarint(appendTrackerPins(b, m.Pins), m.Epoch)
	return appendInt(m.Cursor.append(b), m.Millis)
}

// Decode implements Message.
func (m *TrackerFollow) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerFollow{
		Shuffle: c.shuffleID(), Partitions: c.trackerPartitionRange(), Maps: c.trackerMapRange(), Pins: c.trackerPins(),
		Epoch: c.uvarint(), Cursor: c.trackerCursor(), Millis: c.int64(),
	}
	return c.err
}

// TrackerFollowReply answers a [TrackerFollow].
type TrackerFollowReply struct {
	Epoch  uint64
	Cursor TrackerCursor // for the next request
	More   bool          // the next request may find more maps at once
	Coarse bool
	Total  int            // maps in the follower's range
	Maps   []int          // ascending
	Table  *TrackerTable  // of Maps; nil if there are none
	Sizes  []shuffle.Size // map by map. Decoded, they alias the body.
}

// Append implements Message.
func (m *TrackerFollowReply) Append(b []byte) []byte {
	b = appendBool(appendBool(m.Cursor.append(binary.AppendUvarint(b, m.Epoch)), m.More), m.Coarse)
	b = appendInt(appendInt(b, m.Total), len(m.Maps))
	if len(m.Maps) == 0 {
		return b
	}
	next := 0
	for _, index := range m.Maps {
		b = appendInt(b, index-next)
		next = index + 1
	}
	return appendTrackerSizes(m.Table.append(b), m.Sizes)
}

// Decode implements Message.
func (m *TrackerFollowReply) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerFollowReply{Epoch: c.uvarint(), Cursor: c.trackerCursor(), More: c.bool(), Coarse: c.bool(), Total: c.trackerMaps()}
	next := 0
	m.Maps = trackerList(&c, TrackerMaxPageMaps, 1, "the number of maps", func() int { return c.trackerMapAfter(&next) })
	if len(m.Maps) > 0 {
		m.Table = c.trackerTable(len(m.Maps))
		m.Sizes = c.trackerSizes(MaxBody)
	}
	return c.err
}
