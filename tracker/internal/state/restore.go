package state

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// restartGap is more epochs than can have been shown and not yet stored.
const restartGap = 1 << 24

// Restore rebuilds a State from the records that each passes to its argument, in
// the order of their keys. It keeps them all, even past config.MaxBytes. The new
// epoch is above any that the stored State showed.
func Restore(config Config, now time.Time, each func(record func(key, value []byte) error) error) (*State, error) {
	r := restorer{State: New(config), now: now}
	r.config.Record = false
	if err := each(r.restore); err != nil {
		return nil, err
	}
	if r.rowsDue != 0 {
		return nil, shuffle.ErrCorrupt.Errorf("the sizes of %d outputs are missing", r.rowsDue)
	}
	slices.SortFunc(r.found, func(a, b *mark) int { return cmp.Compare(a.epoch, b.epoch) })
	r.config.Record = config.Record
	for _, m := range r.found {
		r.restoreMark(m)
	}
	r.remembered = r.epoch
	r.recordEpoch()
	return r.State, nil
}

type restorer struct {
	*State
	now     time.Time
	found   []*mark
	rowsDue int
	row     []shuffle.Size
}

func (r *restorer) restore(key, value []byte) error {
	k, v := &reader{b: key}, &reader{b: value}
	var ok bool
	switch k.number(1) {
	case recordEpoch:
		r.epoch, ok = max(r.epoch, v.number(8)+restartGap), true
	case recordMark:
		r.found, ok = append(r.found, &mark{
			key:   markKey{kind: byte(k.number(1)), app: k.name(), name: k.name()},
			epoch: v.number(8), at: v.time(), token: v.number(8), outputs: int(v.number(8)), lifted: v.number(1) != 0,
		}), true
	case recordTable:
		if id := k.id(); len(k.b) == 0 {
			ok = r.restoreTable(id, v)
		} else {
			ok = r.restoreMap(r.apps[id.App][id.Shuffle], k.number(4), v)
		}
	case recordRow:
		id := k.id()
		ok = r.restoreRow(r.apps[id.App][id.Shuffle], k.number(4), uint8(k.number(1)), v.take(len(value)))
	}
	if !ok || !k.finished() || !v.finished() {
		return shuffle.ErrCorrupt.Errorf("record %.300q is malformed, or belongs to nothing", key)
	}
	return nil
}

func (r *restorer) restoreMark(m *mark) {
	switch m.key.kind {
	case markLease:
		term := time.Duration(m.token)
		r.leases[m.key.app] = lease{term: term, ends: r.now.Add(term)}
	case markRegistration:
		number, _ := strconv.Atoi(m.key.name)
		if t := r.apps[m.key.app][number]; t != nil && t.registered.Equal(m.at) {
			t.firstEpoch = m.epoch
		} else {
			r.recordMarkGone(m)
		}
	case markWants:
		r.restoreWants(m)
	default:
		// From here on the mark ages by the monotonic clock. If the wall clock has
		// stepped back to before the mark, its age starts again.
		age := r.now.Sub(m.at)
		m.at = r.now.Add(-max(0, age))
		if m.token != 0 && (m.key.kind == markApp || m.key.kind == markShuffle) {
			m.requested = r.now.Add(-max(0, r.now.Sub(time.Unix(0, int64(m.token)))))
		}
		if age < 0 {
			r.recordMark(m)
		}
		r.keepMark(m)
	}
}

// restoreWants deletes a mark that fits no map. A release that does not know its
// kind leaves it behind when the shuffle goes.
func (r *restorer) restoreWants(m *mark) {
	name := &reader{b: []byte(m.key.name)}
	t, index := r.apps[m.key.app][int(name.number(8))], name.number(4)
	w := wants(big.AppendUint64(big.AppendUint64(nil, m.token), uint64(m.outputs)))
	fits := t != nil && t.registered.Equal(m.at) && index < uint64(len(t.maps)) && !t.maps[index].missing()
	if fits && name.finished() && slices.Max(w[:]) <= shuffle.MaxCopies {
		r.setWants(t, int(index), w)
	} else {
		r.recordMarkGone(m)
	}
}

func (r *restorer) restoreTable(id shuffle.ID, v *reader) bool {
	m := wire.TrackerRegister{Shuffle: id, Maps: int(v.number(4)), Partitions: int(v.number(4))}
	shift := uint(v.number(1))
	m.Token = v.number(8)
	if id.Validate() != nil || CheckShape(m.Maps, m.Partitions) != nil || shift > uint(bits.Len(uint(m.Partitions))) {
		return false
	}
	r.insert(&m, shift, v.time(), r.now)
	return true
}

func (r *restorer) restoreMap(t *table, index uint64, v *reader) bool {
	if t == nil || index >= uint64(len(t.maps)) {
		return false
	}
	var list []output
	for len(v.b) > 0 {
		o := output{attempt: int64(v.number(8)), content: shuffle.ContentID(v.number(8)), group: uint8(v.number(1))}
		location := shuffle.Location{Service: v.number(1) != 0, Executor: v.name(), Addr: v.name()}
		if o.attempt < 0 || o.group >= shuffle.MaxCopies || len(list) == shuffle.MaxCopies || location.Validate() != nil {
			return false
		}
		o.place = r.hold(t, location)
		list = append(list, o)
	}
	r.store(t, int(index), list)
	r.rowsDue += bits.OnesCount32(groups(list))
	return true
}

func (r *restorer) restoreRow(t *table, index uint64, group uint8, sizes []byte) bool {
	if t == nil || index >= uint64(len(t.maps)) || len(sizes) != len(t.sizes.totals) || groups(t.maps[index].list(nil))>>group&1 == 0 {
		return false
	}
	r.row = r.row[:0]
	for _, size := range sizes {
		r.row = append(r.row, shuffle.Size(size))
	}
	r.storeRow(t, rowKey{int32(index), group}, r.row)
	r.rowsDue--
	return true
}

// A reader takes fields from a key or value. Past the end they read as zero.
type reader struct {
	b     []byte
	short bool
}

func (r *reader) take(n int) []byte {
	if n > len(r.b) {
		r.b, r.short = nil, true
		return nil
	}
	field := r.b[:n]
	r.b = r.b[n:]
	return field
}

func (r *reader) number(width int) (n uint64) {
	for _, b := range r.take(width) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *reader) name() string    { return string(r.take(int(r.number(1)))) }
func (r *reader) time() time.Time { return time.Unix(0, int64(r.number(8))) }
func (r *reader) id() shuffle.ID  { return shuffle.ID{App: r.name(), Shuffle: int(r.number(8))} }
func (r *reader) finished() bool  { return !r.short && len(r.b) == 0 }
