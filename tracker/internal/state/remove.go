package state

import (
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// RemoveShuffle forgets a shuffle, and remembers that it did so even if the
// shuffle was unknown: its registration may still be on its way.
func (s *State) RemoveShuffle(id shuffle.ID, now time.Time) error {
	t, err := s.find(id)
	var earlier *mark
	switch shuffle.KindOf(err) {
	case 0:
		s.dropTable(t)
	case shuffle.ErrNotRegistered:
	case shuffle.ErrRemoved:
		earlier = s.lastRemoval(id)
		if earlier.lifted {
			earlier = s.removal(id)
		}
	default:
		return err
	}
	s.markRemoved(shuffleMark(id), shuffle.ShuffleScope(id), earlier, now)
	return nil
}

// RemoveApp forgets every shuffle of an app, and remembers that it did so.
func (s *State) RemoveApp(app string, now time.Time) error {
	if err := shuffle.ValidateApp(app); err != nil {
		return err
	}
	s.removeApp(app, now)
	return nil
}

func (s *State) removeApp(app string, now time.Time) {
	s.dropLease(app)
	for t := range s.tables(app) {
		s.dropTable(t)
	}
	earlier := s.mark(appMark(app))
	if earlier != nil && earlier.lifted {
		earlier = nil
	}
	s.markRemoved(appMark(app), shuffle.AppScope(app), earlier, now)
}

// markRemoved has the nodes delete a scope's files. If the scope was removed or
// expired earlier and not registered since, its name stays taken no longer for that.
func (s *State) markRemoved(key markKey, scope shuffle.Scope, earlier *mark, now time.Time) {
	if earlier.deletes() && s.takenFor(earlier, now) > 0 {
		return // Nothing can have been written since.
	}
	removal := &mark{key: key, at: now, requested: now}
	if earlier != nil {
		removal.at = earlier.at
	}
	s.setMark(removal)
	s.events.Removed = append(s.events.Removed, scope)
}

// takenFor returns for how much longer a removal keeps its name from being registered.
func (s *State) takenFor(removal *mark, now time.Time) time.Duration {
	if removal == nil || removal.lifted {
		return 0
	}
	return max(0, s.config.TombstoneTTL-now.Sub(removal.at))
}

// Expire forgets the shuffles that were last used before a time, and returns their
// ids. It has no file deleted, and spares the apps that are under a lease.
func (s *State) Expire(before, now time.Time) []shuffle.ID {
	var expired []shuffle.ID
	for t := range s.tables("") {
		if _, leased := s.leases[t.id.App]; !leased && t.used.Load() < int64(before.Sub(t.loaded)) {
			expired = append(expired, t.id)
			s.dropTable(t)
			s.setMark(&mark{key: shuffleMark(t.id), at: now})
		}
	}
	return expired
}

func (s *State) dropTable(t *table) {
	if delete(s.apps[t.id.App], t.id.Shuffle); len(s.apps[t.id.App]) == 0 {
		delete(s.apps, t.id.App)
	}
	for index := range t.short {
		s.setShortages(t, index, nil)
	}
	s.shuffles--
	s.outputs -= t.outputs
	s.bytes -= t.bytes
	s.recordTableGone(t)
	s.noteChange(t.id)
}
