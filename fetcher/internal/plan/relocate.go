package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// awaitLocate has a span with no copy left wait for one lookup that starts after
// now. If it has had that, the read fails.
func (p *Planner) awaitLocate(s *span) {
	history, r := s.history(), &p.router
	if history.locate == 0 {
		history.locate = r.asked + 1
		r.wantsLocate = true
	}
	if !p.config.CanLocate || r.answered >= history.locate {
		p.giveUp(s)
	}
	p.work.push(*s)
}

// RequestLocate makes a lookup due, because outputs may have moved.
func (p *Planner) RequestLocate() { p.router.wantsLocate = true }

// TakeLocate returns the maps to look up again, or nil if no lookup is due. The caller
// must pass the result to Relocate. There is one lookup at a time.
func (p *Planner) TakeLocate() []int {
	r := &p.router
	if !r.wantsLocate || !p.config.CanLocate || r.asked > r.answered || len(p.work.sources) == 0 {
		return nil
	}
	r.wantsLocate = false
	r.asked++
	maps := make([]int, len(p.work.sources))
	for i, s := range p.work.sources {
		maps[i] = s.Map
	}
	slices.Sort(maps)
	return maps
}

// Relocate takes the result of a lookup: for each map, every attempt that the read may
// take, with all its copies. After an error, the read goes on with what it knew.
func (p *Planner) Relocate(found []shuffle.Source, err error, now time.Duration) {
	p.router.answered++
	p.changed = true
	if errors.Is(err, shuffle.ErrRemoved) {
		p.Abort(err)
	}
	if err != nil {
		return
	}
	attempts := make(map[int][]shuffle.Source, len(found))
	for i := range found {
		if validateSource(p.config.Shuffle, p.config.Partitions, &found[i]) == nil {
			attempts[found[i].Map] = append(attempts[found[i].Map], found[i])
		}
	}
	for _, s := range p.work.sources {
		if s.knownAt >= p.router.answered {
			continue
		}
		p.router.update(s, attempts[s.Map])
		if s.vacant {
			p.refill(s)
		}
	}
	p.reroute(now)
}

// reroute moves batches away from copies that the tracker has dropped.
func (p *Planner) reroute(now time.Duration) {
	p.byAddr = nil // Sources may have new copies.
	for _, b := range slices.Clone(p.batches) {
		switch {
		case b.stage == delayed: // a new copy may spare it the wait
			p.requeue(b)
		case b.stage != sent || !b.anyWithdrawn():
		case slices.ContainsFunc(b.spans, p.canMove):
			p.requeue(b)
		case b.Node.graceEnd == 0:
			b.Node.graceEnd = now + gracePeriod
		}
	}
}

// mayHaveWithdrawn reports whether the read can have heard that a copy was dropped.
func (p *Planner) mayHaveWithdrawn() bool { return p.router.asked > 0 || p.config.Follow.Len() > 0 }

// anyWithdrawn reports whether the batch asks for a copy that the tracker has dropped.
func (b *Batch) anyWithdrawn() bool {
	return slices.ContainsFunc(b.spans, func(s span) bool { return s.source.withdrawn.has(int(s.copy)) })
}

// canMove reports whether a span is at a dropped copy, and has somewhere else to go.
func (p *Planner) canMove(s span) bool {
	if !s.source.withdrawn.has(int(s.copy)) {
		return false
	}
	node, i := p.router.choose(&s)
	return node != nil && !s.source.withdrawn.has(i) || p.router.standby(s.source) != nil
}

// Expire stops waiting for dropped copies at nodes that have been silent for the
// whole grace period. A node that still answers is used to the end. It also leaves
// silent nodes for other copies. It reports whether any batch was recalled. Schedule calls it too.
func (p *Planner) Expire(now time.Duration) (expired bool) {
	expired = p.leaveSilentNodes(now)
	for _, node := range p.router.nodes {
		if node.graceEnd == 0 || node.graceEnd > now {
			continue
		}
		node.graceEnd = 0
		for _, b := range slices.Clone(p.batches) {
			if b.Node == node && b.stage == sent && b.anyWithdrawn() {
				node.suspect = true
				p.requeue(b)
				expired = true
			}
		}
	}
	p.changed = p.changed || expired
	return expired
}
