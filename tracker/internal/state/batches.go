package state

import (
	"container/list"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An engine that runs short shuffles removes thousands a second, with numbers that
// count up. So only the latest removals keep a mark each. Older ones join a batch,
// where each takes one bit and all count as having happened with the last. That
// errs on the safe side: a name stays taken a little longer, and a straggler is
// refused a little more readily. On disk every removal keeps its own record.
const (
	exactRemovals = 1024
	batchNumbers  = 256
)

// A batch is the removals of some shuffles of one app, close in time and number.
type batch struct {
	key     batchKey
	members [batchNumbers / 64]uint64 // a bit for each number
	size    int
	first   time.Time // of the earliest removal
	// sealed is set once a member is registered again. The batch's epoch must then
	// stay below the epochs of that registration.
	sealed  bool
	element *list.Element // in State.markOrder; its mark is that of the last removal
}

type batchKey struct {
	app   string
	first int // the lowest number that it can hold
}

func batchKeyOf(id shuffle.ID) batchKey {
	return batchKey{id.App, id.Shuffle - id.Shuffle%batchNumbers}
}

func (b *batch) bit(id shuffle.ID) (word *uint64, bit uint64) {
	n := uint(id.Shuffle) % batchNumbers
	return &b.members[n/64], 1 << (n % 64)
}

func (b *batch) has(id shuffle.ID) bool {
	word, bit := b.bit(id)
	return *word&bit != 0
}

func (b *batch) all() iter.Seq[shuffle.ID] {
	return func(yield func(shuffle.ID) bool) {
		for n := range batchNumbers {
			id := shuffle.ID{App: b.key.app, Shuffle: b.key.first + n}
			if b.has(id) && !yield(id) {
				return
			}
		}
	}
}

// batchOf returns the batch that holds a shuffle's removal, or nil.
func (s *State) batchOf(id shuffle.ID) *batch {
	for _, b := range s.batches[batchKeyOf(id)] {
		if b.has(id) {
			return b
		}
	}
	return nil
}

// removal returns the mark of a shuffle's own removal or expiry, or nil. Such a
// mark is either by itself or in a batch, never both.
func (s *State) removal(id shuffle.ID) *mark {
	if b := s.batchOf(id); b != nil {
		return b.element.Value.(*mark)
	}
	return s.mark(shuffleMark(id))
}

// noteRemoval adds a shuffle's new mark to the latest, and batches the oldest of those.
func (s *State) noteRemoval(m *mark) {
	oldest := s.latestRemovals[s.nextRemoval]
	s.latestRemovals[s.nextRemoval] = m
	s.nextRemoval = (s.nextRemoval + 1) % exactRemovals
	if oldest != nil && s.mark(oldest.key) == oldest {
		s.addToBatch(oldest)
	}
}

// addToBatch leaves alone a mark that is not of a plain removal, or whose name is
// in use again.
func (s *State) addToBatch(m *mark) {
	id, ok := m.key.shuffle()
	if !ok || !m.requested.Equal(m.at) || s.apps[id.App][id.Shuffle] != nil {
		return
	}
	key, window := batchKeyOf(id), max(s.config.TombstoneTTL/20, time.Second)
	var b *batch
	if earlier := s.batches[key]; len(earlier) > 0 {
		b = earlier[len(earlier)-1]
	}
	if b == nil || b.sealed || m.at.Sub(b.first) > window {
		b = &batch{key: key, first: m.at}
		s.batches[key] = append(s.batches[key], b)
	} else {
		s.markOrder.Remove(b.element)
	}
	word, bit := b.bit(id)
	*word |= bit
	b.size++
	s.batched++
	b.element, m.batch = s.marks[m.key], b
	delete(s.marks, m.key)
}

// takeFromBatch forgets a shuffle's removal if it is in a batch.
func (s *State) takeFromBatch(id shuffle.ID) {
	b := s.batchOf(id)
	if b == nil {
		return
	}
	word, bit := b.bit(id)
	*word &^= bit
	b.size--
	s.batched--
	if b.size > 0 {
		return
	}
	s.markOrder.Remove(b.element)
	s.batches[b.key] = slices.DeleteFunc(s.batches[b.key], func(other *batch) bool { return other == b })
	if len(s.batches[b.key]) == 0 {
		delete(s.batches, b.key)
	}
}

// shuffle undoes shuffleMark.
func (k markKey) shuffle() (id shuffle.ID, ok bool) {
	number, err := strconv.Atoi(k.name)
	return shuffle.ID{App: k.app, Shuffle: number}, k.kind == markShuffle && err == nil && number >= 0
}
