package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// TrackerNode is what a node says about itself.
type TrackerNode struct {
	Location    shuffle.Location // without an address, the node only listens
	Free, Total int64            // bytes of its disks
	Condition   uint8            // TrackerNodeSound, TrackerNodeFull or TrackerNodeFailing
	Uploads     bool             // it takes uploads
	Draining    bool             // it is moving its outputs to other nodes, to stop
}

// The conditions of a node's disks.
const (
	TrackerNodeSound   = 0 // at least one disk takes writes
	TrackerNodeFull    = 1
	TrackerNodeFailing = 2
)

// append gives the node a length, so that it can grow at its end.
func (n *TrackerNode) append(b []byte) []byte {
	fields := appendInt(appendInt(appendTrackerLocation(make([]byte, 0, 96), n.Location), n.Free), n.Total)
	return appendBytes(b, appendBool(appendBool(append(fields, n.Condition), n.Uploads), n.Draining))
}

func (c *cursor) trackerNode() TrackerNode {
	fields := cursor{b: c.bytes(MaxBody, "the length of a node")}
	node := TrackerNode{
		Location: fields.trackerLocation(), Free: fields.int64(), Total: fields.int64(),
		Condition: fields.byte(), Uploads: fields.bool(), Draining: fields.bool(),
	}
	if fields.err != nil {
		c.fail(fields.err)
	}
	return node
}

// A TrackerWatch asks for news of the registration that a shuffle had at an epoch.
type TrackerWatch struct {
	Shuffle shuffle.ID
	Epoch   uint64
	Losses  bool // report outputs that were dropped since Epoch, and not only a removal
}

// TrackerPoll is the long poll that keeps a node in touch with the tracker.
type TrackerPoll struct {
	Session  uint64 // random for each start of the node
	Sequence uint64 // rises with each poll, which ends any earlier one
	Millis   int64  // the longest that the answer may be held back
	Node     TrackerNode
	// Heard is the position in the tracker's removals that the last answer gave.
	// Cleared is the position up to which the node has deleted its files.
	Heard, Cleared TrackerStamp
	Watches        []TrackerWatch
}

// Append implements Message.
func (m *TrackerPoll) Append(b []byte) []byte {
	b = appendInt(binary.AppendUvarint(binary.BigEndian.AppendUint64(b, m.Session), m.Sequence), m.Millis)
	b = appendInt(m.Cleared.append(m.Heard.append(m.Node.append(b))), len(m.Watches))
	for _, w := range m.Watches {
		b = appendBool(binary.AppendUvarint(appendShuffleID(b, w.Shuffle), w.Epoch), w.Losses)
	}
	return b
}

// Decode implements Message.
func (m *TrackerPoll) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerPoll{
		Session: c.fixed64(), Sequence: c.uvarint(), Millis: c.int64(), Node: c.trackerNode(),
		Heard: c.trackerStamp(), Cleared: c.trackerStamp(),
	}
	m.Watches = trackerList(&c, TrackerMaxItems, 4, "the number of watches", func() TrackerWatch {
		return TrackerWatch{Shuffle: c.shuffleID(), Epoch: c.uvarint(), Losses: c.bool()}
	})
	return c.err
}

// A TrackerChange is the news for one watch of a poll.
type TrackerChange struct {
	Watch   int  // its index in the poll
	Removed bool // otherwise outputs were dropped
}

// TrackerNews answers a [TrackerPoll].
type TrackerNews struct {
	Epoch   uint64
	Heard   TrackerStamp // for the next poll
	Refusal *Error       // why the node's address cannot be used, or nil
	// CheckAll asks the node to check every shuffle that it stores, because it may
	// have missed a removal.
	CheckAll bool
	Removed  []shuffle.Scope // apps and shuffles to check with [TrackerFates]
	Changes  []TrackerChange
	Repairs  bool // the node has outputs to copy: see [TrackerRepairs]
	// Fates, if there are any, are those of Removed, one for each. They spare the
	// node a [TrackerFates].
	Fates []TrackerFate
}

// Append implements Message.
func (m *TrackerNews) Append(b []byte) []byte {
	b = appendBool(m.Heard.append(binary.AppendUvarint(b, m.Epoch)), m.Refusal != nil)
	if m.Refusal != nil {
		b = m.Refusal.Append(b)
	}
	b = appendInt(appendBool(b, m.CheckAll), len(m.Removed))
	for _, scope := range m.Removed {
		id, single := scope.Shuffle()
		b = appendBool(appendShuffleID(b, id), single)
	}
	b = appendInt(b, len(m.Changes))
	for _, change := range m.Changes {
		b = appendBool(appendInt(b, change.Watch), change.Removed)
	}
	return (&TrackerFatesReply{m.Fates}).Append(appendBool(b, m.Repairs))
}

// Decode implements Message.
func (m *TrackerNews) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerNews{Epoch: c.uvarint(), Heard: c.trackerStamp()}
	if c.bool() {
		m.Refusal = new(Error)
		m.Refusal.decode(&c)
	}
	m.CheckAll = c.bool()
	m.Removed = trackerList(&c, TrackerMaxItems, 3, "the number of removals", func() shuffle.Scope {
		id := c.shuffleID()
		if c.bool() {
			return shuffle.ShuffleScope(id)
		}
		return shuffle.AppScope(id.App)
	})
	m.Changes = trackerList(&c, TrackerMaxItems, 2, "the number of changes", func() TrackerChange {
		return TrackerChange{Watch: int(c.upTo(TrackerMaxItems, "the index of a watch")), Removed: c.bool()}
	})
	m.Repairs, m.Fates = c.bool(), c.trackerFates()
	if len(m.Fates) > 0 && len(m.Fates) != len(m.Removed) {
		c.malformed("there is not one fate for each removal")
	}
	return c.err
}

// TrackerNodes asks for a page of the nodes that have joined, in bytewise order
// of their addresses.
type TrackerNodes struct {
	After string // "" for the first page
}

// Append implements Message.
func (m *TrackerNodes) Append(b []byte) []byte { return appendBytes(b, m.After) }

// Decode implements Message.
func (m *TrackerNodes) Decode(body []byte) error {
	c := cursor{b: body}
	m.After = c.name()
	return c.err
}

// A TrackerMember is a node as the tracker sees it.
type TrackerMember struct {
	Node   TrackerNode
	Silent bool
	Millis int64 // since its last poll arrived
}

// TrackerNodesReply is a page of nodes.
type TrackerNodesReply struct {
	Members []TrackerMember
	More    bool
}

// Append implements Message.
func (m *TrackerNodesReply) Append(b []byte) []byte {
	b = appendInt(b, len(m.Members))
	for _, member := range m.Members {
		b = appendInt(appendBool(member.Node.append(b), member.Silent), member.Millis)
	}
	return appendBool(b, m.More)
}

// Decode implements Message.
func (m *TrackerNodesReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Members = trackerList(&c, TrackerMaxItems, 9, "the number of nodes", func() TrackerMember {
		return TrackerMember{Node: c.trackerNode(), Silent: c.bool(), Millis: c.int64()}
	})
	m.More = c.bool()
	return c.err
}
