package state

import (
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// belongs reports whether an epoch is of this registration of the shuffle, or from
// before it but after any earlier one had ended.
func (s *State) belongs(t *table, epoch uint64) bool {
	return t.firstEpoch <= epoch && epoch <= s.epoch
}

// findRegistration returns the table that an epoch belongs to, or for epoch 0 the
// present one. If that registration has ended with its files still there, as after
// an expiry or a restart, the error is of the kind forgotten.
func (s *State) findRegistration(id shuffle.ID, epoch uint64, forgotten shuffle.Kind) (*table, error) {
	t, err := s.find(id)
	switch {
	case epoch == 0 || t != nil && s.belongs(t, epoch):
		return t, err
	case s.deletedSince(id, epoch):
		return nil, shuffle.ErrRemoved.Errorf("shuffle %v was removed", id)
	}
	return nil, forgotten.Errorf("the tracker no longer has that registration of shuffle %v", id)
}

// lastRemoval returns the mark of the latest removal of a shuffle or its app, or nil.
func (s *State) lastRemoval(id shuffle.ID) *mark {
	app, own := s.mark(appMark(id.App)), s.removal(id)
	if own == nil || app != nil && app.epoch > own.epoch {
		return app
	}
	return own
}

// removedSince reports whether a shuffle or its app was removed after an epoch.
func (s *State) removedSince(id shuffle.ID, epoch uint64) bool {
	removal := s.lastRemoval(id)
	return removal != nil && epoch < removal.epoch
}

// deletedSince is removedSince for a removal that has files deleted.
func (s *State) deletedSince(id shuffle.ID, epoch uint64) bool {
	return s.removedSince(id, epoch) && s.lastRemoval(id).deletes()
}

// stragglerTime is the least time after a removal in which new files are taken
// for those of its stragglers, however soon the name is free.
const stragglerTime = time.Minute

// Fate says whether a name was removed. One that the tracker does not know, or
// that has only expired, was not, and no node deletes anything of it.
func (s *State) Fate(id shuffle.ID, now time.Time) wire.TrackerFate {
	removal, t := s.lastRemoval(id), s.apps[id.App][id.Shuffle]
	fate := wire.TrackerFate{Removed: removal.deletes(), Registered: t != nil}
	switch {
	case fate.Registered:
		age := max(0, now.Sub(t.registered))
		if fate.Removed {
			age = max(age, (age+now.Sub(removal.requested))/2)
		}
		fate.AgeMillis = age.Milliseconds() + 1
	case fate.Removed:
		fate.TakenMillis = s.takenFor(removal, now).Milliseconds()
		fate.AgeMillis = max(0, min(now.Sub(removal.at)-s.config.TombstoneTTL, now.Sub(removal.requested)-stragglerTime)).Milliseconds()
	}
	return fate
}

// Changes returns the news for a poll's watches.
func (s *State) Changes(watches []wire.TrackerWatch) []wire.TrackerChange {
	var changes []wire.TrackerChange
	for i, w := range watches {
		t := s.apps[w.Shuffle.App][w.Shuffle.Shuffle]
		if t != nil && s.belongs(t, w.Epoch) {
			if w.Losses && w.Epoch < t.lossEpoch {
				changes = append(changes, wire.TrackerChange{Watch: i})
			}
		} else if s.deletedSince(w.Shuffle, w.Epoch) {
			changes = append(changes, wire.TrackerChange{Watch: i, Removed: true})
		}
	}
	return changes
}
