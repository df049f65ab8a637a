package state

import (
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// belongs reports whether an epoch was shown during this registration of the
// shuffle. Registering raises the epoch, so no two registrations share one.
func (s *State) belongs(t *table, epoch uint64) bool {
	return t.firstEpoch <= epoch && epoch <= s.epoch
}

// lastRemoval returns the mark of the latest removal of a shuffle or its app, or nil.
func (s *State) lastRemoval(id shuffle.ID) *mark {
	app, own := s.mark(appMark(id.App)), s.mark(shuffleMark(id))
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

// Fate says whether a name was removed. A shuffle that the tracker merely does
// not know has the zero fate, on which no node deletes anything.
func (s *State) Fate(id shuffle.ID, now time.Time) wire.TrackerFate {
	removal := s.lastRemoval(id)
	if removal == nil {
		return wire.TrackerFate{}
	}
	if t := s.apps[id.App][id.Shuffle]; t != nil {
		registrationAge := max(0, now.Sub(t.registered))
		age := max(registrationAge, (registrationAge+now.Sub(removal.at))/2)
		return wire.TrackerFate{Removed: true, Reused: true, Millis: age.Milliseconds() + 1}
	}
	fate := wire.TrackerFate{Removed: true}
	if !removal.lifted {
		fate.Millis = max(0, s.config.TombstoneTTL-now.Sub(removal.at)).Milliseconds()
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
		} else if s.removedSince(w.Shuffle, w.Epoch) {
			changes = append(changes, wire.TrackerChange{Watch: i, Removed: true})
		}
	}
	return changes
}

// Events are what nodes are told of.
type Events struct {
	Changed []shuffle.ID    // shuffles that lost an output or were removed
	Removed []shuffle.Scope // shuffles and apps
}

// TakeEvents returns the events since it was last called.
func (s *State) TakeEvents() Events {
	events := s.events
	s.events = Events{}
	return events
}

func (s *State) noteChange(id shuffle.ID) {
	if n := len(s.events.Changed); n == 0 || s.events.Changed[n-1] != id {
		s.events.Changed = append(s.events.Changed, id)
	}
}
