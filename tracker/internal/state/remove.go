package state

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// RemoveOutput forgets an attempt at one location, if it is there and is not
// known to hold other bytes.
func (s *State) RemoveOutput(m *wire.TrackerRemoveOutput) (*wire.TrackerCount, error) {
	t, err := s.find(m.Output.ID)
	if err = cmp.Or(m.Output.Validate(), m.Location.Validate(), err); err != nil {
		return nil, err
	}
	if m.Output.Map >= len(t.maps) {
		return nil, shuffle.ErrInvalid.Errorf("shuffle %v has %d maps, and so no map %d", t.id, len(t.maps), m.Output.Map)
	}
	place := t.places.index[m.Location]
	n := s.drop(t, m.Output.Map, func(o output) bool {
		return o.attempt == m.Output.Attempt && o.place == place && (o.content == m.Content || o.content == 0 || m.Content == 0)
	})
	if n > 0 {
		s.raiseEpoch()
	}
	return &wire.TrackerCount{Outputs: n}, nil
}

// fates returns what a location's outputs die with: its host, its address, and
// unless a service holds them its executor. The keys name no app.
func fates(l shuffle.Location) [3]markKey {
	keys := [3]markKey{{kind: markHost, name: l.Addr}}
	if host, _, err := net.SplitHostPort(l.Addr); err == nil {
		keys[1] = markKey{kind: markHost, name: host}
	}
	if !l.Service {
		keys[2] = markKey{kind: markExecutor, name: l.Executor}
	}
	return keys
}

// stale reports whether a completion began before a loss or removal that would
// have taken its output. This is the one place that reads a status's epoch.
func (s *State) stale(id shuffle.ID, status *shuffle.MapStatus) bool {
	if status.Epoch == 0 || status.Epoch >= s.epoch {
		return false
	}
	since := func(key markKey) bool {
		m := s.mark(key)
		return m != nil && status.Epoch < m.epoch
	}
	for _, key := range fates(status.Location) {
		if since(key) || since(markKey{kind: key.kind, app: id.App, name: key.name}) {
			return true
		}
	}
	return since(appMark(id.App)) || since(shuffleMark(id))
}

// RemoveExecutor declares an executor lost.
func (s *State) RemoveExecutor(m *wire.TrackerLoss, now time.Time) (*wire.TrackerCount, error) {
	return s.lose(markKey{kind: markExecutor, name: m.Name}, m, now)
}

// RemoveHost declares a host, or one address, lost.
func (s *State) RemoveHost(m *wire.TrackerLoss, now time.Time) (*wire.TrackerCount, error) {
	host := m.Name
	if len(host) > 2 && strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	return s.lose(markKey{kind: markHost, name: host}, m, now)
}

func (s *State) lose(fate markKey, m *wire.TrackerLoss, now time.Time) (*wire.TrackerCount, error) {
	if err := checkAppOrAll(m.App); err != nil {
		return nil, err
	}
	if err := (shuffle.Location{Addr: m.Name}).Validate(); err != nil {
		return nil, shuffle.KindOf(err).Errorf("%.300q cannot name an executor or a host", m.Name)
	}
	key := fate
	key.app = m.App
	// A retry must not take what a new executor of the same name has since added.
	if old := s.mark(key); old != nil && m.Token != 0 && old.token == m.Token {
		return &wire.TrackerCount{Outputs: old.outputs}, nil
	}
	n := 0
	for t := range s.tables(m.App) {
		var lost []bool
		for location, place := range t.places.index {
			if keys := fates(location); slices.Contains(keys[:], fate) {
				if lost == nil {
					lost = make([]bool, len(t.places.list))
				}
				lost[place] = true
			}
		}
		for index := 0; lost != nil && index < len(t.maps); index++ {
			n += s.drop(t, index, func(o output) bool { return lost[o.place] })
		}
	}
	s.setMark(&mark{key: key, at: now, token: m.Token, outputs: n})
	return &wire.TrackerCount{Outputs: n}, nil
}

// RemoveShuffle forgets a shuffle, and remembers that it did so even if the
// shuffle was unknown: its registration may still be on its way.
func (s *State) RemoveShuffle(id shuffle.ID, now time.Time) error {
	t, err := s.find(id)
	switch shuffle.KindOf(err) {
	case 0:
		s.dropTable(t)
	case shuffle.ErrNotRegistered:
	case shuffle.ErrRemoved:
		return nil
	default:
		return err
	}
	s.setMark(&mark{key: shuffleMark(id), at: now})
	return nil
}

// RemoveApp forgets every shuffle of an app, and remembers that it did so.
func (s *State) RemoveApp(app string, now time.Time) error {
	if err := shuffle.ValidateApp(app); err != nil {
		return err
	}
	if old := s.mark(appMark(app)); old == nil || old.lifted {
		for t := range s.tables(app) {
			s.dropTable(t)
		}
		s.setMark(&mark{key: appMark(app), at: now})
	}
	return nil
}

// Expire removes the shuffles that were last used before a time, and returns
// their ids.
func (s *State) Expire(before, now time.Time) []shuffle.ID {
	var expired []shuffle.ID
	for t := range s.tables("") {
		if t.used.Load() < before.UnixNano() {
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
	s.shuffles--
	s.outputs -= t.outputs
	s.bytes -= t.bytes
	s.recordTableGone(t)
}
