package state

import (
	"cmp"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Shortages are worked out when a map or a node changes, and kept with the nodes
// that are to repair them. So asking for them costs only as much as the answer.

// A shortage is an output that lacks copies.
type shortage struct {
	group     uint8
	need      int
	repairers []string // addresses; none if no holder is in touch
}

// A repairQueue holds what one node is to repair for one app. It is never empty.
type repairQueue map[repairKey]struct{}

type repairKey struct {
	t *table
	rowKey
}

// holders are the addresses of an output's copies, by the status of their nodes.
type holders struct {
	addrs    [shuffle.MaxCopies]string
	statuses [shuffle.MaxCopies]NodeStatus
	n        int
}

// holdersOf counts an address once, even if several executors share it.
func (s *State) holdersOf(t *table, copies []output) (h holders) {
	for _, o := range copies {
		addr := t.places.list[o.place].Addr
		if !slices.Contains(h.addrs[:h.n], addr) {
			h.addrs[h.n], h.statuses[h.n] = addr, s.node(t.id.App, addr)
			h.n++
		}
	}
	return h
}

func (h *holders) count(statuses ...NodeStatus) (n int) {
	for _, status := range h.statuses[:h.n] {
		if slices.Contains(statuses, status) {
			n++
		}
	}
	return n
}

func (h *holders) with(status NodeStatus) (addrs []string) {
	for i, addr := range h.addrs[:h.n] {
		if h.statuses[i] == status {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// need returns how many more copies an output should get.
func (s *State) need(h *holders, want int) int {
	// A draining node is about to give up its copy, so it relies only on nodes that are
	// known to work. It cannot wait to see what becomes of the others.
	if h.count(NodeDraining) > 0 {
		return want - h.count(NodeUp)
	}
	have := h.count(NodeUp, NodeFailing, NodeSilent)
	// A node that died before the tracker started, or an hour ago, is unknown too.
	// So such a copy is trusted only if none is expected, or none could be made.
	if want == 1 || !s.nodesKnown || h.count(NodeUnknown) == h.n {
		have += h.count(NodeUnknown)
	}
	return want - have
}

// repairers returns every draining holder, or else one that is in touch. Maps take
// turns, so that the holders share the work.
func (h *holders) repairers(index int) []string {
	if draining := h.with(NodeDraining); len(draining) > 0 {
		return draining
	}
	for _, status := range [...]NodeStatus{NodeUp, NodeFailing} {
		if able := h.with(status); len(able) > 0 {
			return able[index%len(able):][:1]
		}
	}
	return nil
}

// assess brings the shortages of a map up to date.
func (s *State) assess(t *table, index int) {
	var buf [shuffle.MaxCopies]output
	var found []shortage
	for list := t.maps[index].list(buf[:0]); len(list) > 0; {
		copies := firstGroup(list)
		list = list[len(copies):]
		h := s.holdersOf(t, copies)
		if need := s.need(&h, max(1, int(copies[0].want))); need > 0 {
			found = append(found, shortage{group: copies[0].group, need: need, repairers: h.repairers(index)})
		}
	}
	s.setShortages(t, index, found)
}

// setShortages replaces those of a map. It queues the new ones first, so that a
// node whose work goes on is not prompted again.
func (s *State) setShortages(t *table, index int, found []shortage) {
	old := t.short[index]
	s.short += len(found) - len(old)
	for _, short := range found {
		for _, addr := range short.repairers {
			s.enqueue(addr, repairKey{t, rowKey{int32(index), short.group}})
		}
	}
	for _, short := range old {
		for _, addr := range short.repairers {
			if !slices.Contains(shortageOf(found, short.group).repairers, addr) {
				s.dequeue(addr, repairKey{t, rowKey{int32(index), short.group}})
			}
		}
	}
	if len(found) == 0 {
		delete(t.short, index)
		if len(t.short) == 0 {
			t.short = nil // An emptied map keeps its memory.
		}
		return
	}
	if t.short == nil {
		t.short = map[int][]shortage{}
	}
	t.short[index] = found
}

func shortageOf(list []shortage, group uint8) shortage {
	for _, short := range list {
		if short.group == group {
			return short
		}
	}
	return shortage{}
}

func (s *State) enqueue(addr string, key repairKey) {
	app := key.t.id.App
	if s.repairs[addr] == nil {
		s.repairs[addr] = map[string]repairQueue{}
	}
	if s.repairs[addr][app] == nil {
		s.repairs[addr][app] = repairQueue{}
		s.events.Repairers = append(s.events.Repairers, NodeKey{app, addr})
	}
	s.repairs[addr][app][key] = struct{}{}
}

func (s *State) dequeue(addr string, key repairKey) {
	byApp, app := s.repairs[addr], key.t.id.App
	delete(byApp[app], key)
	if len(byApp[app]) == 0 {
		delete(byApp, app)
	}
	if len(byApp) == 0 {
		delete(s.repairs, addr)
	}
}

// Short returns how many outputs lack copies.
func (s *State) Short() int { return s.short }

// HasRepairs reports whether a node has any to do.
func (s *State) HasRepairs(node NodeKey) bool {
	byApp := s.repairs[node.Addr]
	return node.App == "" && len(byApp) > 0 || byApp[node.App] != nil
}

// repairSizes bounds the sizes that are added up for one answer.
const repairSizes = 1 << 22

// Repairs returns a random choice of the outputs that a node is to copy.
func (s *State) Repairs(m *wire.TrackerRepairs) (*wire.TrackerRepairsReply, error) {
	if err := cmp.Or(checkAppOrAll(m.App), shuffle.Location{Addr: m.Addr}.Validate()); err != nil {
		return nil, err
	}
	queues := s.repairs[m.Addr]
	if m.App != "" {
		queues = map[string]repairQueue{m.App: queues[m.App]}
	}
	reply, limit, sizes := new(wire.TrackerRepairsReply), min(m.Limit, wire.TrackerMaxRepairs), 0
	for _, queue := range queues {
		reply.Total += len(queue)
		for key := range queue { // Go begins each loop over a map at a random entry.
			if len(reply.Repairs) == limit || sizes > repairSizes {
				break
			}
			reply.Repairs = append(reply.Repairs, s.repair(key))
			sizes += len(key.t.sizes.totals)
		}
	}
	return reply, nil
}

func (s *State) repair(key repairKey) wire.TrackerRepair {
	t, index := key.t, int(key.index)
	copies := slices.DeleteFunc(t.maps[index].list(nil), func(o output) bool { return o.group != key.group })
	h := s.holdersOf(t, copies)
	repair := wire.TrackerRepair{
		Output: t.id.Output(index, copies[0].attempt), Content: copies[0].content, Epoch: s.epoch,
		Holders: h.addrs[:h.n], Need: shortageOf(t.short[index], key.group).need,
	}
	for _, size := range t.row(index, key.group) {
		repair.Bytes += size.Bytes() << t.sizes.shift
	}
	return repair
}
