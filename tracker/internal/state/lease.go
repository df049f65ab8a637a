package state

import (
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const maxLeases = 1 << 16

// A lease removes an app unless it is renewed. Only its term is stored, so after
// a restart it has a whole term again.
type lease struct {
	term time.Duration
	ends time.Time
}

// Lease takes, renews or releases the lease on an app.
func (s *State) Lease(m *wire.TrackerLease, now time.Time) (*wire.TrackerLeaseReply, error) {
	if err := shuffle.ValidateApp(m.App); err != nil {
		return nil, err
	}
	if removal := s.mark(appMark(m.App)); removal != nil {
		if s.takenFor(removal, now) > 0 || m.Epoch != 0 && m.Epoch < removal.epoch {
			return nil, shuffle.ErrRemoved.Errorf("app %s was removed, or its lease ran out, at %s", m.App, removal.time())
		}
	}
	old, held := s.leases[m.App]
	term := time.Duration(m.Millis) * time.Millisecond
	switch {
	case term == 0:
		s.dropLease(m.App)
	case !held && len(s.leases) >= maxLeases:
		return nil, shuffle.ErrLimit.Errorf("the tracker holds %d leases, which is the limit", len(s.leases))
	default:
		s.leases[m.App] = lease{term: term, ends: now.Add(max(term, old.ends.Sub(now)))}
		if term != old.term {
			s.version++
			s.recordMark(&mark{key: leaseKey(m.App), at: now, token: uint64(term)})
		}
	}
	return &wire.TrackerLeaseReply{Epoch: s.epoch}, nil
}

func leaseKey(app string) markKey { return markKey{kind: markLease, app: app} }

func (s *State) dropLease(app string) {
	if _, held := s.leases[app]; held {
		delete(s.leases, app)
		s.version++
		s.recordMarkGone(&mark{key: leaseKey(app)})
	}
}

// Leases returns how many apps are under a lease.
func (s *State) Leases() int { return len(s.leases) }

// RestartLeases gives every lease a whole term from now.
func (s *State) RestartLeases(now time.Time) {
	for app, l := range s.leases {
		s.leases[app] = lease{term: l.term, ends: now.Add(max(l.term, l.ends.Sub(now)))}
	}
}

// EndLeases removes the apps whose leases have run out, and returns them.
func (s *State) EndLeases(now time.Time) []string {
	var ended []string
	for app, l := range s.leases {
		if now.After(l.ends) {
			ended = append(ended, app)
			s.removeApp(app, now)
		}
	}
	return ended
}
