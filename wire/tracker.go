package wire

import (
	"encoding/binary"
	"unsafe"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// The tracker's kinds of request, each with its body and its reply.
// docs/protocol-tracker.md is the specification.
const (
	KindTrackerRegister       Kind = 0x20 // TrackerRegister; empty
	KindTrackerDescribe       Kind = 0x21 // TrackerShuffle; TrackerInfo
	KindTrackerShuffles       Kind = 0x22 // TrackerShuffles; TrackerShufflesReply
	KindTrackerAdd            Kind = 0x23 // TrackerAdd; TrackerAddReply
	KindTrackerLookup         Kind = 0x24 // TrackerLookup; TrackerLookupReply
	KindTrackerMissing        Kind = 0x25 // TrackerShuffle; TrackerMissing
	KindTrackerTotals         Kind = 0x26 // TrackerShuffle; TrackerTotals
	KindTrackerWait           Kind = 0x27 // TrackerWait; TrackerWaitReply
	KindTrackerAddresses      Kind = 0x28 // TrackerAddresses; TrackerAddressesReply
	KindTrackerRemoveOutput   Kind = 0x29 // TrackerRemoveOutput; TrackerCount
	KindTrackerRemoveExecutor Kind = 0x2a // TrackerLoss; TrackerCount
	KindTrackerRemoveHost     Kind = 0x2b // TrackerLoss; TrackerCount
	KindTrackerRemoveShuffle  Kind = 0x2c // TrackerShuffle; empty
	KindTrackerRemoveApp      Kind = 0x2d // TrackerApp; empty
	KindTrackerPoll           Kind = 0x2e // TrackerPoll; TrackerNews
	KindTrackerNodes          Kind = 0x2f // TrackerNodes; TrackerNodesReply
	KindTrackerFates          Kind = 0x30 // TrackerFates; TrackerFatesReply
	KindTrackerClear          Kind = 0x31 // TrackerClear; TrackerAddressesReply
	KindTrackerLocate         Kind = 0x32 // TrackerLocate; TrackerLocateReply
	KindTrackerRemoveOutputs  Kind = 0x33 // TrackerRemoveOutputs; TrackerCount
	KindTrackerRetire         Kind = 0x34 // TrackerLoss; TrackerCount
	KindTrackerLease          Kind = 0x35 // TrackerLease; TrackerLeaseReply
	KindTrackerFollow         Kind = 0x36 // TrackerFollow; TrackerFollowReply
	KindTrackerPlace          Kind = 0x37 // TrackerPlace; TrackerLocations
	KindTrackerAddCopies      Kind = 0x38 // TrackerAddCopies; TrackerAddCopiesReply
	KindTrackerRepairs        Kind = 0x39 // TrackerRepairs; TrackerRepairsReply
	KindTrackerPurge          Kind = 0x3a // TrackerPurge; TrackerPurgeReply
)

// IsTracker reports whether k is in the range set aside for the tracker.
func (k Kind) IsTracker() bool { return k >= 0x20 && k <= 0x3f }

// TrackerMaxItems is the most statuses in a [TrackerAdd], and the most entries
// in a page, and in the lists of most other messages.
const TrackerMaxItems = 4096

// TrackerShuffle is a request that only names a shuffle.
type TrackerShuffle struct{ Shuffle shuffle.ID }

// Append implements Message.
func (m *TrackerShuffle) Append(b []byte) []byte { return appendShuffleID(b, m.Shuffle) }

// Decode implements Message.
func (m *TrackerShuffle) Decode(body []byte) error {
	c := cursor{b: body}
	m.Shuffle = c.shuffleID()
	return c.err
}

// TrackerRegister announces a shuffle.
type TrackerRegister struct {
	Shuffle          shuffle.ID
	Maps, Partitions int
	Token            uint64 // random for each call, the same in its retries; 0 for none
}

// Append implements Message.
func (m *TrackerRegister) Append(b []byte) []byte {
	b = appendInt(appendInt(appendShuffleID(b, m.Shuffle), m.Maps), m.Partitions)
	return binary.BigEndian.AppendUint64(b, m.Token)
}

// Decode implements Message.
func (m *TrackerRegister) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerRegister{Shuffle: c.shuffleID(), Maps: c.trackerMaps(), Partitions: c.trackerPartitions(), Token: c.fixed64()}
	return c.err
}

// TrackerWait asks to be answered once every map of a shuffle has an output.
type TrackerWait struct {
	Shuffle shuffle.ID
	Millis  int64 // the longest that the answer may be held back
}

// Append implements Message.
func (m *TrackerWait) Append(b []byte) []byte {
	return appendInt(appendShuffleID(b, m.Shuffle), m.Millis)
}

// Decode implements Message.
func (m *TrackerWait) Decode(body []byte) error {
	c := cursor{b: body}
	*m = TrackerWait{Shuffle: c.shuffleID(), Millis: c.int64()}
	return c.err
}

// TrackerWaitReply answers a [TrackerWait].
type TrackerWaitReply struct{ Complete bool }

// Append implements Message.
func (m *TrackerWaitReply) Append(b []byte) []byte { return appendBool(b, m.Complete) }

// Decode implements Message.
func (m *TrackerWaitReply) Decode(body []byte) error {
	c := cursor{b: body}
	m.Complete = c.bool()
	return c.err
}

func (c *cursor) trackerMaps() int { return int(c.upTo(shuffle.MaxMaps, "a number of maps")) }

func (c *cursor) trackerPartitions() int {
	return int(c.upTo(shuffle.MaxPartitions, "a number of partitions"))
}

func (c *cursor) trackerLocation() shuffle.Location {
	return shuffle.Location{Executor: c.name(), Addr: c.name(), Service: c.bool()}
}

func appendTrackerLocation(b []byte, l shuffle.Location) []byte {
	return appendBool(appendBytes(appendBytes(b, l.Executor), l.Addr), l.Service)
}

// trackerSizes reads a byte string as sizes, which alias the message.
func (c *cursor) trackerSizes(limit int) []shuffle.Size {
	b := c.bytes(limit, "the number of sizes")
	if len(b) == 0 {
		return nil
	}
	return unsafe.Slice((*shuffle.Size)(&b[0]), len(b))
}

func appendTrackerSizes(b []byte, sizes []shuffle.Size) []byte {
	return appendBytes(b, unsafe.Slice((*byte)(unsafe.SliceData(sizes)), len(sizes)))
}

// trackerList reads a count, and then that many items of at least each bytes.
func trackerList[T any](c *cursor, limit, each int, what string, item func() T) []T {
	n := c.count(limit, each, what)
	if n == 0 {
		return nil
	}
	list := make([]T, n)
	for i := 0; i < n && c.err == nil; i++ {
		list[i] = item()
	}
	return list
}
