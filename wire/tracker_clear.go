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

// A TrackerFate says what became of a shuffle's name.
type TrackerFate struct {
	Removed     bool  // on request; an expiry does not count
	Registered  bool  // now, and so after any removal
	TakenMillis int64 // for how much longer a removed name cannot be registered
	// AgeMillis is the age of a moment that parts the name's earlier use from its
	// present one, or 0 if that moment has not come. See docs/protocol-tracker.md.
	AgeMillis int64
}

// TrackerFatesReply has one fate for each shuffle of a [TrackerFates].
type TrackerFatesReply struct{ Fates []TrackerFate }

// Append implements Message.
func (m *TrackerFatesReply) Append(b []byte) []byte {
	b = appendInt(b, len(m.Fates))
	for _, fate := range m.Fates {
		b = appendBool(appendBool(b, fate.Removed), fate.Registered)
		b = appendInt(appendInt(b, fate.TakenMillis), fate.AgeMillis)
	}
	return b
}

// Decode implements Message.
func (m *TrackerFatesReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Fates = c.trackerFates()
	return c.err
}

func (c *cursor) trackerFates() []TrackerFate {
	return trackerList(c, TrackerMaxItems, 4, "the number of fates", func() TrackerFate {
		return TrackerFate{
			Removed: c.bool(), Registered: c.bool(),
			TakenMillis: c.upTo(trackerMaxMillis, "a time"), AgeMillis: c.upTo(trackerMaxMillis, "an age"),
		}
	})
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
	return appendTrackerAddresses(appendBytes(b, m.App), m.Addresses)
}

// Decode implements Message.
func (m *TrackerClear) Decode(body []byte) error {
	c := cursor{b: body}
	m.App = c.app()
	m.Addresses = c.trackerAddresses()
	return c.err
}

// TrackerPurge removes a shuffle and then does as [TrackerClear] for the addresses
// of its outputs, provided that a node has joined at each.
type TrackerPurge struct {
	Shuffle shuffle.ID
	Except  string // an address that the caller clears itself, or ""
}

// Append implements Message.
func (m *TrackerPurge) Append(b []byte) []byte {
	return appendBytes(appendShuffleID(b, m.Shuffle), m.Except)
}

// Decode implements Message.
func (m *TrackerPurge) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerPurge{Shuffle: c.shuffleID(), Except: c.name()}
	return c.err
}

// TrackerPurgeReply answers a [TrackerPurge].
type TrackerPurgeReply struct {
	Removed bool // otherwise nothing has changed
}

// Append implements Message.
func (m *TrackerPurgeReply) Append(b []byte) []byte { return appendBool(b, m.Removed) }

// Decode implements Message.
func (m *TrackerPurgeReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Removed = c.bool()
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
