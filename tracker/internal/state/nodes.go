package state

import "slices"

// A NodeKey names a node that has joined. App is the one that its key is confined
// to, or "", so that no app can speak for the nodes of another.
type NodeKey struct{ App, Addr string }

// A NodeStatus is what a node's outputs can be relied on for. It is not stored.
type NodeStatus uint8

// The statuses of a node.
const (
	NodeUnknown  NodeStatus = iota // none has joined at the address
	NodeUp                         // in touch
	NodeFailing                    // in touch, but no disk works
	NodeDraining                   // in touch, and about to leave
	NodeSilent                     // out of touch, but not for long
	NodeLost                       // out of touch for so long that its copies are made again
	NodeDrained                    // out of touch since it was draining
)

func (n NodeStatus) outOfTouch() bool { return n == NodeSilent || n == NodeLost || n == NodeDrained }
func (n NodeStatus) draining() bool   { return n == NodeDraining || n == NodeDrained }

// leaving reports whether the node's copies no longer count.
func (n NodeStatus) leaving() bool { return n.draining() || n == NodeLost }

// node returns the status of the node that holds an app's outputs at an address.
func (s *State) node(app, addr string) NodeStatus {
	own, shared := s.nodes[NodeKey{app, addr}], s.nodes[NodeKey{"", addr}]
	if own == NodeUnknown || own.outOfTouch() && shared != NodeUnknown {
		return shared
	}
	return own
}

// AllJoined reports whether a node that can hold an app's outputs has joined at
// each of the addresses.
func (s *State) AllJoined(app string, addrs []string) bool {
	return !slices.ContainsFunc(addrs, func(addr string) bool { return s.node(app, addr) == NodeUnknown })
}

// SetNode notes a node's status, and what that does to the outputs that it holds.
func (s *State) SetNode(key NodeKey, status NodeStatus) {
	old := s.nodes[key]
	if status == NodeUnknown {
		delete(s.nodes, key)
	} else {
		s.nodes[key] = status
	}
	// Most changes, such as those of a cluster that joins a restarted tracker,
	// need no look at a shuffle whose outputs lack nothing.
	concernsAll := old.leaving() || status.leaving() || status == NodeSilent || old == NodeSilent || status == NodeFailing || status == NodeUnknown
	concernsReplicated := s.nodesKnown && old == NodeUnknown
	for t := range s.tables(key.App) {
		if concernsAll || concernsReplicated && t.replicated || len(t.short) > 0 {
			s.assessAt(t, key.Addr)
		}
	}
}

// SetNodesKnown notes that every live node has had the time to join. Until then,
// a copy counts even though no node is known at its address.
func (s *State) SetNodesKnown() {
	s.nodesKnown = true
	for t := range s.tables("") {
		for index := 0; t.replicated && index < len(t.maps); index++ {
			s.assess(t, index)
		}
	}
}

// assessAt assesses the maps that have an output at an address.
func (s *State) assessAt(t *table, addr string) {
	there := t.placesWhere(func(p place) bool { return p.Addr == addr })
	for index := 0; there != nil && index < len(t.maps); index++ {
		if t.maps[index].has(func(o output) bool { return there[o.place] }) {
			s.assess(t, index)
		}
	}
}
