package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerAdd registers map outputs of one shuffle. Decoded sizes alias the body.
type TrackerAdd struct {
	Shuffle  shuffle.ID
	Statuses []shuffle.MapStatus
}

// Fit returns how many of the statuses, from the first, fit in one message. If
// they are valid, that is at least one.
func (m *TrackerAdd) Fit() int {
	const numbers = 64 // more than those of the message, or of a status, can take
	room := MaxBody - numbers - len(m.Shuffle.App)
	for i, s := range m.Statuses {
		room -= numbers + len(s.Location.Executor) + len(s.Location.Addr) + len(s.Sizes)
		if room < 0 || i == TrackerMaxItems {
			return i
		}
	}
	return len(m.Statuses)
}

// Append implements Message.
func (m *TrackerAdd) Append(b []byte) []byte {
	b = appendInt(appendShuffleID(b, m.Shuffle), len(m.Statuses))
	for _, s := range m.Statuses {
		b = appendTrackerLocation(appendInt(appendInt(b, s.Map), s.Attempt), s.Location)
		b = binary.AppendUvarint(binary.BigEndian.AppendUint64(b, uint64(s.Content)), s.Epoch)
		b = appendTrackerSizes(b, s.Sizes)
	}
	return b
}

// Decode implements Message.
func (m *TrackerAdd) Decode(body []byte) error {
	c := cursor{b: body}
	m.Shuffle = c.shuffleID()
	m.Statuses = trackerList(&c, TrackerMaxItems, 15, "the number of statuses", func() shuffle.MapStatus {
		return shuffle.MapStatus{
			Map: c.trackerMaps(), Attempt: c.int64(), Location: c.trackerLocation(),
			Content: shuffle.ContentID(c.fixed64()), Epoch: c.uvarint(), Sizes: c.trackerSizes(shuffle.MaxPartitions),
		}
	})
	return c.err
}

// TrackerAdded says what became of one status.
type TrackerAdded struct {
	Ignored bool
	Current int64 // the attempt that readers of the map get, or -1
}

// TrackerAddReply has one result for each status of a [TrackerAdd].
type TrackerAddReply struct {
	Results  []TrackerAdded
	Draining []int // the indexes of the statuses that were kept at a draining node
}

// Append implements Message.
func (m *TrackerAddReply) Append(b []byte) []byte {
	b = appendInt(b, len(m.Results))
	for _, r := range m.Results {
		b = binary.AppendVarint(appendBool(b, r.Ignored), r.Current)
	}
	b = appendInt(b, len(m.Draining))
	for _, index := range m.Draining {
		b = appendInt(b, index)
	}
	return b
}

// Decode implements Message.
func (m *TrackerAddReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Results = trackerList(&c, TrackerMaxItems, 2, "the number of results", func() TrackerAdded {
		return TrackerAdded{Ignored: c.bool(), Current: c.varint()}
	})
	m.Draining = nil
	if len(c.b) > 0 { // The first release ends here.
		m.Draining = trackerList(&c, len(m.Results), 1, "the number of draining locations", func() int {
			return int(c.upTo(int64(len(m.Results)-1), "the index of a status"))
		})
	}
	return c.err
}
