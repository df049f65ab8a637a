package tracker

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker/internal/state"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	maxMembers = 1 << 16
	// A node is silent if its next poll has not come pollGrace after an answer, or
	// brokenGrace after its connection broke.
	pollGrace   = 5 * time.Second
	brokenGrace = 250 * time.Millisecond
	// memberAge is how long a silent node stays listed.
	memberAge = time.Hour
)

// members are the nodes that poll the tracker, and the removals that they have
// yet to hear of. None of it is stored: after a restart every node joins again
// and checks all its shuffles.
type members struct {
	incarnation uint64
	repairAfter time.Duration
	setNode     func(state.NodeKey, state.NodeStatus) (repairers []state.NodeKey)

	mu        sync.Mutex // taken before Registry.mu
	bySession map[sessionKey]*member
	byAddr    map[state.NodeKey]*member
	watchers  map[shuffle.ID]map[*poll]struct{}
	removals  []shuffle.Scope // the latest ones
	position  uint64          // how many there have been
}

// A sessionKey includes the node's app for the reason that a [state.NodeKey] does.
type sessionKey struct {
	app     string
	session uint64
}

type member struct {
	node     wire.TrackerNode
	sequence uint64
	poll     *poll // the one that is being held back, or nil
	heard    time.Time
	due      time.Time // of the next poll
	// The node has deleted its files up to the position cleared, and a caller
	// waits for it to reach wanted.
	cleared, wanted uint64
	progress        chan struct{}    // if not nil, closed at the next poll
	checkAll        bool             // the next answer asks the node to check all its shuffles
	prompted        bool             // it has got repairs to do since its last answer
	reported        state.NodeStatus // what the state has for its address
}

func (m *member) silent(now time.Time) bool { return m.poll == nil && now.After(m.due) }

func (m *member) wake() {
	if m.poll != nil {
		m.poll.signal()
	}
}

func newMembers(r *Registry, incarnation uint64) *members {
	return &members{
		incarnation: incarnation, repairAfter: r.options.RepairAfter, setNode: r.setNode,
		bySession: map[sessionKey]*member{}, byAddr: map[state.NodeKey]*member{},
		watchers: map[shuffle.ID]map[*poll]struct{}{},
	}
}

// publish wakes the polls that watch a changed shuffle. Other nodes hear of a
// removal when their polls end, so its cost does not grow with the cluster.
func (ms *members) publish(events state.Events) {
	if len(events.Changed) == 0 && len(events.Removed) == 0 && len(events.Repairers) == 0 {
		return
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.promptLocked(events.Repairers)
	ms.position += uint64(len(events.Removed))
	ms.removals = append(ms.removals, events.Removed...)
	ms.removals = ms.removals[max(0, len(ms.removals)-wire.TrackerMaxItems):]
	for _, id := range events.Changed {
		for p := range ms.watchers[id] {
			p.signal()
		}
	}
}

// atLocked returns the node at an address that can hold an app's outputs, or nil.
func (ms *members) atLocked(app, addr string) *member {
	shared, own := ms.byAddr[state.NodeKey{Addr: addr}], ms.byAddr[state.NodeKey{App: app, Addr: addr}]
	if shared == nil || own != nil && own.heard.After(shared.heard) {
		return own
	}
	return shared
}

// recheck has the nodes that hold refused outputs check their shuffles. Those
// outputs may have been committed after the nodes heard of a removal.
func (ms *members) recheck(app string, refused []shuffle.Location) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, location := range refused {
		if m := ms.atLocked(app, location.Addr); m != nil {
			m.checkAll = true
		}
	}
}

// forget drops the silent nodes that were last heard before a time.
func (ms *members) forget(before time.Time) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.forgetLocked(before)
}

func (ms *members) forgetLocked(before time.Time) {
	now := time.Now()
	gone := func(m *member) bool { return m.silent(now) && m.heard.Before(before) }
	maps.DeleteFunc(ms.bySession, func(_ sessionKey, m *member) bool { return gone(m) })
	for key, m := range ms.byAddr {
		if gone(m) {
			delete(ms.byAddr, key)
			ms.reportLocked(key, m, state.NodeUnknown)
		}
	}
}

// list returns, in order, the nodes after an address that an app's key may see.
func (ms *members) list(app, after string) []wire.TrackerMember {
	ms.mu.Lock()
	now, latest := time.Now(), map[string]wire.TrackerMember{}
	for key, m := range ms.byAddr {
		if key.Addr <= after || app != "" && key.App != "" && key.App != app {
			continue
		}
		found := wire.TrackerMember{Node: m.node, Silent: m.silent(now), Millis: now.Sub(m.heard).Milliseconds()}
		if other, ok := latest[key.Addr]; !ok || found.Millis < other.Millis {
			latest[key.Addr] = found
		}
	}
	ms.mu.Unlock()
	return slices.SortedFunc(maps.Values(latest), func(a, b wire.TrackerMember) int {
		return strings.Compare(a.Node.Location.Addr, b.Node.Location.Addr)
	})
}

// count returns how many nodes are in touch, how many of those are draining, and
// how many are silent.
func (ms *members) count() (up, draining, silent int) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	now := time.Now()
	for _, m := range ms.byAddr {
		if m.silent(now) {
			silent++
		} else if m.node.Draining {
			draining++
		}
	}
	return len(ms.byAddr) - silent, draining, silent
}
