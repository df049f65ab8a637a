package tracker

import (
	"time"

	"github.com/sluice-shuffle/sluice/tracker/internal/state"
	"github.com/sluice-shuffle/sluice/wire"
)

// The state keeps the status of each node beside the outputs, so that an output
// that is added and a node that begins to drain are seen in one order by all.

func (m *member) status(now time.Time, repairAfter time.Duration) state.NodeStatus {
	switch silent := m.silent(now); {
	case silent && m.node.Draining:
		return state.NodeDrained
	case silent && now.Sub(m.due) > repairAfter:
		return state.NodeLost
	case silent:
		return state.NodeSilent
	case m.node.Draining:
		return state.NodeDraining
	case m.node.Condition == wire.TrackerNodeFailing:
		return state.NodeFailing
	}
	return state.NodeUp
}

// reportLocked passes a node's status on to the state, if it has changed.
func (ms *members) reportLocked(key state.NodeKey, m *member, status state.NodeStatus) {
	if status != m.reported {
		m.reported = status
		ms.promptLocked(ms.setNode(key, status))
	}
}

// promptLocked ends the polls of nodes that have got repairs to do.
func (ms *members) promptLocked(repairers []state.NodeKey) {
	for _, key := range repairers {
		if m := ms.atLocked(key.App, key.Addr); m != nil {
			m.prompted = true
			m.wake()
		}
	}
}

// reportSilence reports the statuses that the passing of time has changed.
func (ms *members) reportSilence() {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	now := time.Now()
	for key, m := range ms.byAddr {
		ms.reportLocked(key, m, m.status(now, ms.repairAfter))
	}
}

// setNode returns the nodes that the new status has given repairs to do.
func (r *Registry) setNode(key state.NodeKey, status state.NodeStatus) []state.NodeKey {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.SetNode(key, status)
	return r.state.TakeEvents().Repairers
}

// watchNodesUntilClosed notices the nodes that fall silent, and those that never
// come back after a restart of the tracker.
func (r *Registry) watchNodesUntilClosed() {
	tick := time.NewTicker(min(max(r.options.RepairAfter/4, 10*time.Millisecond), time.Second))
	defer tick.Stop()
	joined := time.NewTimer(max(r.options.RepairAfter, pollGrace))
	defer joined.Stop()
	for {
		select {
		case <-tick.C:
			r.members.reportSilence()
		case <-joined.C:
			_, _ = r.apply(func(time.Time) error { // It fails only after Close.
				r.state.SetNodesKnown()
				return nil
			})
		case <-r.closing:
			return
		}
	}
}
