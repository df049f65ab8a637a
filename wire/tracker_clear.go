package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerFates asks whether some shuffles were removed.
type TrackerFates struct{ Shuffles []shuffle.ID }

// Append implements Message.
func (m *TrackerFates) Append(b []byte) []byte {
	b = appendInt(b, len(m.Shuffles))
	for _, id := range m.Shuffles {
		b = appendShuffleID(b, id)
	}
	return b
}

// Decode implements Message.
func (m *TrackerFates) Decode(body []byte) error {
	c := cursor{b: body}
	m.Shuffles = trackerList(&c, TrackerMaxItems, 2, "the number of shuffles", c.shuffleID)
	return c.err
}

// A TrackerFate says what became of a shuffle's name. It is zero if the tracker
// remembers no removal.
type TrackerFate struct {
	Removed bool
	Reused  bool // the name was registered again after the removal
	// Millis is, for a reused name, the age of a moment midway between the removal
	// and the new registration. Otherwise it is how long the name stays taken.
	Millis int64
}

// TrackerFatesReply has one fate for each shuffle of a [TrackerFates].
type TrackerFatesReply struct{ Fates []TrackerFate }

// Append implements Message.
func (m *TrackerFatesReply) Append(b []byte) []byte {
	b = appendInt(b, len(m.Fates))
	for _, fate := range m.Fates {
		b = appendInt(appendBool(appendBool(b, fate.Removed), fate.Reused), fate.Millis)
	}
	return b
}

// Decode implements Message.
func (m *TrackerFatesReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Fates = trackerList(&c, TrackerMaxItems, 3, "the number of fates", func() TrackerFate {
		return TrackerFate{Removed: c.bool(), Reused: c.bool(), Millis: c.upTo(trackerMaxMillis, "a time")}
	})
	return c.err
}

// trackerMaxMillis is the most milliseconds that fit in a time.Duration.
const trackerMaxMillis = (1<<63 - 1) / 1_000_000

// TrackerClear has the nodes at some addresses told of an app's removals at once.
// The reply lists the addresses at which no node has joined.
type TrackerClear struct {
	App       string
	Addresses []string
}

// Append implements Message.
func (m *TrackerClear) Append(b []byte) []byte {
	b = appendInt(appendBytes(b, m.App), len(m.Addresses))
	for _, addr := range m.Addresses {
		b = appendBytes(b, addr)
	}
	return b
}

// Decode implements Message.
func (m *TrackerClear) Decode(body []byte) error {
	c := cursor{b: body}
	m.App = c.app()
	m.Addresses = trackerList(&c, TrackerMaxItems, 1, "the number of addresses", c.name)
	return c.err
}

// TrackerLease takes, renews or releases the lease on an app.
type TrackerLease struct {
	App    string
	Millis int64  // the lease's term; 0 releases it
	Epoch  uint64 // 0 to take the lease; to renew it, the epoch that taking it gave
}

// Append implements Message.
func (m *TrackerLease) Append(b []byte) []byte {
	return binary.AppendUvarint(appendInt(appendBytes(b, m.App), m.Millis), m.Epoch)
}

// Decode implements Message.
func (m *TrackerLease) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerLease{App: c.app(), Millis: c.upTo(trackerMaxMillis, "the term of a lease"), Epoch: c.uvarint()}
	return c.err
}

// TrackerLeaseReply answers a [TrackerLease].
type TrackerLeaseReply struct{ Epoch uint64 }

// Append implements Message.
func (m *TrackerLeaseReply) Append(b []byte) []byte { return binary.AppendUvarint(b, m.Epoch) }

// Decode implements Message.
func (m *TrackerLeaseReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Epoch = c.uvarint()
	return c.err
}
