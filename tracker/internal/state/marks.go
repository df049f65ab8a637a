package state

import (
	"strconv"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// What a mark is about. The values are stored.
const (
	markApp      = 'a'
	markShuffle  = 's'
	markExecutor = 'e'
	markHost     = 'h'
	// These are only stored in the form of a mark. See records.go.
	markRegistration = 'r'
	markLease        = 'l'
	markWants        = 'w'
)

type markKey struct {
	kind byte
	app  string // "" when a loss is every app's
	name string
}

// A mark remembers a removal or a loss, so that what arrives late is known for
// what it is.
type mark struct {
	key   markKey
	epoch uint64 // the first after the event
	at    time.Time
	// Of a loss: the call that declared it, and its answer.
	token   uint64
	outputs int
	// Of a shuffle or app: when a caller last asked for its removal. It is zero
	// after an expiry, and in the marks of the first release, which did not tell the
	// two apart. Nodes delete files only if it is set.
	requested time.Time
	// Of an app: it has registered a shuffle since, so the mark now only dates
	// completions.
	lifted bool
	// Of a shuffle: the batch for all of whose removals it stands, or nil.
	batch *batch
}

func appMark(app string) markKey { return markKey{kind: markApp, app: app} }

func shuffleMark(id shuffle.ID) markKey {
	return markKey{kind: markShuffle, app: id.App, name: strconv.Itoa(id.Shuffle)}
}

func registrationKey(id shuffle.ID) markKey {
	key := shuffleMark(id)
	key.kind = markRegistration
	return key
}

// deletes reports whether the mark is of a removal that nodes are to carry out.
func (m *mark) deletes() bool { return m != nil && !m.requested.IsZero() }

// latest returns the time of the event, or of its last repetition.
func (m *mark) latest() time.Time {
	if m.requested.After(m.at) {
		return m.requested
	}
	return m.at
}

func (m *mark) time() string { return m.at.UTC().Format(time.RFC3339) }

func (s *State) mark(key markKey) *mark {
	if element := s.marks[key]; element != nil {
		return element.Value.(*mark)
	}
	return nil
}

// setMark raises the epoch and remembers m, in place of an earlier mark with its
// key. When there are too many the oldest goes, since a removal is never refused.
func (s *State) setMark(m *mark) {
	s.raiseEpoch()
	m.epoch = s.epoch
	if old := s.marks[m.key]; old != nil {
		s.markOrder.Remove(old)
	}
	if id, ok := m.key.shuffle(); ok {
		s.takeFromBatch(id)
	}
	s.recordMark(m)
	s.keepMark(m)
	if len(s.marks)+s.batched > s.config.MaxMarks {
		s.forgetOldest()
	}
}

// keepMark remembers m as the newest mark.
func (s *State) keepMark(m *mark) {
	s.marks[m.key] = s.markOrder.PushBack(m)
	if m.key.kind == markShuffle {
		s.noteRemoval(m)
	}
}

// Forget drops the removals and losses from before a time.
func (s *State) Forget(before time.Time) {
	for s.markOrder.Len() > 0 && s.markOrder.Front().Value.(*mark).latest().Before(before) {
		s.forgetOldest()
	}
}

func (s *State) forgetOldest() {
	oldest := s.markOrder.Front()
	m := oldest.Value.(*mark)
	s.remembered = max(s.remembered, m.epoch)
	s.version++
	if m.batch == nil {
		s.markOrder.Remove(oldest)
		delete(s.marks, m.key)
		s.recordMarkGone(m)
		return
	}
	for id := range m.batch.all() {
		s.takeFromBatch(id)
		s.recordMarkGone(&mark{key: shuffleMark(id)})
	}
}
