package metrics

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
)

const (
	defaultMaxApps = 100
	engineTallies  = 1024     // as engine.Stats states
	otherApps      = "/other" // both protocols refuse a name with a slash
	yieldAfter     = 5 * time.Minute
)

// A ledger turns the engine's tallies, which are many and start again when one is
// evicted, into a few counters that only rise. Traffic is booked once: to its app
// if that has a place then, and otherwise to the rest.
type ledger struct {
	stats    func() engine.Stats
	places   int
	evictsAt int

	mu       sync.Mutex
	accounts map[string]*account // the apps that the engine remembers, and those in placed
	placed   []*account
	other    engine.Traffic
	booked   engine.Traffic // to all accounts ever, and to other
	sent     engine.Traffic // the engine's total at the snapshot before
}

type account struct {
	name   string
	tally  engine.Traffic // the engine's, at the snapshot before
	total  engine.Traffic // booked while it had a place
	active time.Time
	placed bool
}

func newLedger(stats func() engine.Stats, maxApps int) *ledger {
	return &ledger{stats: stats, places: cmp.Or(maxApps, defaultMaxApps), evictsAt: engineTallies}
}

func (l *ledger) snapshot() engineSnapshot {
	l.mu.Lock() // before reading, so that concurrent scrapes book in order
	defer l.mu.Unlock()
	s := engineSnapshot{Stats: l.stats()}
	l.book(s.Apps, time.Now())

	// Once the engine evicts, tallies can come and go between two snapshots. Their traffic
	// is what the total has above the books: the earlier total, as the latest runs ahead.
	if len(s.Apps) >= l.evictsAt {
		unseen := engine.Traffic{Blocks: max(l.sent.Blocks-l.booked.Blocks, 0), Bytes: max(l.sent.Bytes-l.booked.Bytes, 0)}
		l.other, l.booked = plus(l.other, unseen), plus(l.booked, unseen)
	}
	l.sent = s.Sent.Total()

	s.apps = append(s.apps, engine.Use{Name: otherApps, Traffic: l.other})
	for _, a := range l.placed {
		s.apps = append(s.apps, engine.Use{Name: label(a.name), Traffic: a.total})
	}
	return s
}

func (l *ledger) book(tallies []engine.Use, now time.Time) {
	accounts := make(map[string]*account, len(tallies))
	var newcomers []engine.Use
	for _, use := range tallies {
		a := l.accounts[use.Name]
		if a == nil {
			a = &account{name: use.Name}
		}
		rise := engine.Traffic{Blocks: use.Blocks - a.tally.Blocks, Bytes: use.Bytes - a.tally.Bytes}
		if rise.Blocks < 0 || rise.Bytes < 0 {
			rise = use.Traffic
		}
		accounts[use.Name], a.tally, l.booked = a, use.Traffic, plus(l.booked, rise)
		if rise == (engine.Traffic{}) {
			continue
		}
		if a.active = now; a.placed {
			a.total = plus(a.total, rise)
		} else {
			newcomers = append(newcomers, engine.Use{Name: use.Name, Traffic: rise})
		}
	}
	for _, a := range l.placed {
		if accounts[a.name] == nil {
			accounts[a.name], a.tally = a, engine.Traffic{}
		}
	}
	l.accounts = accounts

	slices.SortStableFunc(newcomers, func(a, b engine.Use) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, use := range newcomers {
		if a := accounts[use.Name]; l.place(a, now) {
			a.total = plus(a.total, use.Traffic)
		} else {
			l.other = plus(l.other, use.Traffic)
		}
	}
}

// place gives a a free place, or that of the app which has been idle longest.
func (l *ledger) place(a *account, now time.Time) bool {
	if len(l.placed) < l.places {
		l.placed, a.placed = append(l.placed, a), true
	} else if len(l.placed) > 0 {
		idlest := slices.MinFunc(l.placed, func(a, b *account) int { return a.active.Compare(b.active) })
		if now.Sub(idlest.active) >= yieldAfter {
			l.placed[slices.Index(l.placed, idlest)], a.placed, idlest.placed = a, true, false
		}
	}
	return a.placed
}

func plus(a, b engine.Traffic) engine.Traffic {
	return engine.Traffic{Blocks: a.Blocks + b.Blocks, Bytes: a.Bytes + b.Bytes}
}
