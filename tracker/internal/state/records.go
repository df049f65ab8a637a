package state

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// The stored form of a State is a sorted set of records. Numbers are big-endian,
// times are Unix nanoseconds, and a name has its length (1) before it.
//
//	key                                    value
//	'e'                                    epoch (8)
//	'm' kind (1) app name                  epoch (8) time (8) token (8) outputs (8) lifted (1)
//	's' app shuffle (8)                    maps (4) partitions (4) shift (1) token (8) time (8)
//	's' app shuffle (8) map (4)            for each output: attempt (8) content (8) group (1) service (1) executor address
//	'z' app shuffle (8) map (4) group (1)  one size for each column
//
// A map whose record lists no output has lost them all. Sizes stand apart from
// the rest, so that adding a copy does not write them again.
//
// A mark of kind 'r' holds the first epoch of a shuffle's registration, and one of
// kind 'l' holds the term of an app's lease in its token. One of kind 'w' is named
// shuffle (8) map (4), has the time of the registration, and holds in place of token
// and outputs how many copies each group should have (16). A release that does not
// know these kinds reads them as marks that match nothing. The token of a removed
// shuffle or app holds the time at which its removal was last requested, or 0.
const (
	recordEpoch = 'e'
	recordMark  = 'm'
	recordTable = 's'
	recordRow   = 'z'
)

// A Change is one step that brings the stored records up to date.
type Change struct {
	Key   []byte
	Value []byte // nil deletes every record whose key starts with Key
}

// TakeChanges returns the changes since it was last called, in order.
func (s *State) TakeChanges() []Change {
	changes := s.changes
	s.changes = nil
	return changes
}

var big = binary.BigEndian

func appendName(b []byte, name string) []byte { return append(append(b, byte(len(name))), name...) }

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

func tableKey(record byte, id shuffle.ID) []byte {
	key := append(make([]byte, 0, len(id.App)+15), record)
	return big.AppendUint64(appendName(key, id.App), uint64(id.Shuffle))
}

func (k markKey) bytes() []byte {
	return appendName(appendName([]byte{recordMark, k.kind}, k.app), k.name)
}

func (s *State) record(key, value []byte) { s.changes = append(s.changes, Change{key, value}) }

func (s *State) recordEpoch() {
	if s.config.Record {
		s.record([]byte{recordEpoch}, big.AppendUint64(nil, s.epoch))
	}
}

func (s *State) recordMark(m *mark) {
	if s.config.Record {
		b := big.AppendUint64(big.AppendUint64(nil, m.epoch), uint64(m.at.UnixNano()))
		token := m.token
		if m.deletes() {
			token = uint64(m.requested.UnixNano())
		}
		b = big.AppendUint64(big.AppendUint64(b, token), uint64(m.outputs))
		s.record(m.key.bytes(), appendBool(b, m.lifted))
	}
}

func (s *State) recordMarkGone(m *mark) {
	if s.config.Record {
		s.record(m.key.bytes(), nil)
	}
}

func (s *State) recordTable(t *table) {
	if s.config.Record {
		b := big.AppendUint32(big.AppendUint32(nil, uint32(len(t.maps))), uint32(t.sizes.partitions))
		b = big.AppendUint64(append(b, byte(t.sizes.shift)), t.token)
		s.record(tableKey(recordTable, t.id), big.AppendUint64(b, uint64(t.registered.UnixNano())))
		s.recordMark(&mark{key: registrationKey(t.id), epoch: t.firstEpoch, at: t.registered})
	}
}

func (s *State) recordTableGone(t *table) {
	if s.config.Record {
		s.record(tableKey(recordTable, t.id), nil)
		s.record(tableKey(recordRow, t.id), nil)
		s.recordMarkGone(&mark{key: registrationKey(t.id)})
	}
	if s.config.Record && t.replicated {
		first := wantsKey(t.id, 0).bytes()
		s.record(first[:len(first)-4], nil) // without the number of the map
	}
}

func wantsKey(id shuffle.ID, index int) markKey {
	name := big.AppendUint32(big.AppendUint64(nil, uint64(id.Shuffle)), uint32(index))
	return markKey{kind: markWants, app: id.App, name: string(name)}
}

func (s *State) recordWants(t *table, index int, w wants) {
	if !s.config.Record {
		return
	}
	m := &mark{key: wantsKey(t.id, index), at: t.registered, token: big.Uint64(w[:8]), outputs: int(big.Uint64(w[8:]))}
	if w == (wants{}) {
		s.recordMarkGone(m)
	} else {
		s.recordMark(m)
	}
}

func (s *State) recordMap(t *table, index int, list []output) {
	if !s.config.Record {
		return
	}
	b := make([]byte, 0, 64*len(list))
	for _, o := range list {
		l := t.places.list[o.place].Location
		b = append(big.AppendUint64(big.AppendUint64(b, uint64(o.attempt)), uint64(o.content)), o.group)
		b = appendName(appendName(appendBool(b, l.Service), l.Executor), l.Addr)
	}
	s.record(big.AppendUint32(tableKey(recordTable, t.id), uint32(index)), b)
}

// recordRow stores a group's sizes, or for a nil row deletes them.
func (s *State) recordRow(t *table, key rowKey, row []shuffle.Size) {
	if !s.config.Record {
		return
	}
	var b []byte
	if row != nil {
		b = make([]byte, len(row))
		for i, size := range row {
			b[i] = byte(size)
		}
	}
	s.record(append(big.AppendUint32(tableKey(recordRow, t.id), uint32(key.index)), key.group), b)
}
