package plan

import (
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// arrivals is the state of a read that follows its maps, and so gets its sources
// while it runs.
type arrivals struct {
	rankOf map[int]int // of each map that is in the work queue
	// early has, for a read in order, the maps that came before their turn.
	early map[int]*source
	// vacant has the ranks, ascending, of the maps that were lost and must run again.
	vacant []int
}

// AwaitsMaps reports whether the read needs an output that Add has yet to bring.
func (p *Planner) AwaitsMaps() bool {
	return len(p.arrivals.rankOf) < p.config.Follow.Len() || p.AwaitsRerun()
}

// AwaitsRerun reports whether the read waits for a lost map to run again.
func (p *Planner) AwaitsRerun() bool { return len(p.arrivals.vacant) > 0 }

// Stalled reports whether a blocked consumer waits for nothing but maps.
func (p *Planner) Stalled() bool {
	if !p.AwaitsMaps() || p.survey != nil || p.cursor.long != nil || !p.work.empty() {
		return false
	}
	return !slices.ContainsFunc(p.batches, func(b *Batch) bool { return b.wanted() && !p.work.isBehindGap(b.key) })
}

// Add takes the outputs of maps that have committed. A map may come again, which means
// that its earlier output was lost. The planner keeps the sources, and does not change them.
func (p *Planner) Add(found []shuffle.Source, now time.Duration) {
	for i := range found {
		if err := p.validateArrival(&found[i]); err != nil {
			p.Abort(err)
			return
		}
	}
	if p.arrivals.rankOf == nil {
		p.arrivals.rankOf = make(map[int]int, len(found))
	}
	p.changed = true
	first, moved := len(p.work.sources), false
	sources := make([]source, len(found))
	for i := range found {
		p.router.tryAgain(found[i].Locations)
		if rank, known := p.arrivals.rankOf[found[i].Map]; known {
			p.arriveAgain(p.work.sources[rank], &found[i])
			moved = true
			continue
		}
		sources[i] = p.router.newSource(&found[i])
		p.arrive(&sources[i])
	}
	if !p.config.InOrder {
		added := p.work.sources[first:]
		interleave(added, int64(p.config.BatchBytes), p.config.Seed)
		for i, s := range added {
			s.rank = first + i
			p.arrivals.rankOf[s.Map] = s.rank
		}
	}
	if moved {
		p.reroute(now)
	}
}

func (p *Planner) validateArrival(s *shuffle.Source) error {
	if maps := p.config.Follow; s.Map < maps.Start || s.Map >= maps.End {
		return shuffle.ErrInvalid.Errorf("map %d is not among the maps %v that the read follows", s.Map, maps)
	}
	return validateSource(p.config.Shuffle, p.config.Partitions, s)
}

// arrive queues a map that is not in the work queue, once it is its turn.
func (p *Planner) arrive(s *source) {
	p.addToIndex(s)
	if !p.config.InOrder {
		p.admit(s)
		return
	}
	a := &p.arrivals
	if a.early == nil {
		a.early = map[int]*source{}
	}
	if old := a.early[s.Map]; old != nil {
		old.replaced = true
	}
	a.early[s.Map] = s
	for next := p.config.Follow.Start + len(p.work.sources); a.early[next] != nil; next++ {
		p.admit(a.early[next])
		delete(a.early, next)
	}
}

func (p *Planner) admit(s *source) {
	s.rank, s.knownAt = len(p.work.sources), p.router.asked
	p.arrivals.rankOf[s.Map] = s.rank
	p.work.sources = append(p.work.sources, s)
	p.router.take(s.Source)
}

// arriveAgain takes a later output of a map that is in the work queue.
func (p *Planner) arriveAgain(s *source, later *shuffle.Source) {
	if s.vacant {
		p.restart(s, later)
		return
	}
	s.later, s.knownAt = later, p.router.asked
	p.router.update(s, []shuffle.Source{*later})
}

// awaitRerun gives up a source that has no copy left, so that another output of its map
// can take its place. It reports whether it did, which needs a following read that has
// yielded nothing of the map, and that the tracker knows or will hear of every loss.
func (p *Planner) awaitRerun(s *source) bool {
	if p.config.Follow.Len() == 0 || s.yielded {
		return false
	}
	for i, location := range s.Locations {
		if down := p.router.node(location.Addr).down; IsLoss(down) {
			p.router.reportLost(s, i, p.router.blockError(s, p.config.Partitions.Start, i, down))
		}
	}
	if !s.allCopiesGone() {
		return false
	}
	if s.later != nil {
		p.restart(s, s.later)
		return true
	}
	s.replaced, s.vacant = true, true
	p.setVacant(s.rank, true)
	delete(p.router.taken, s.Map)
	p.router.wantsLocate = true
	p.dropStale()
	return true
}

// refill restarts a vacant source if a lookup has shown a new copy or attempt of it.
func (p *Planner) refill(s *source) {
	usable := *s.Source
	usable.Locations = nil
	for i, location := range s.Locations {
		if !(s.lost | s.withdrawn).has(i) {
			usable.Locations = append(usable.Locations, location)
		}
	}
	if len(usable.Locations) > 0 {
		p.restart(s, &usable)
	} else if standby := p.router.standby(s); standby != nil {
		p.restart(s, standby)
	}
}

func (p *Planner) setVacant(rank int, vacant bool) {
	a := &p.arrivals
	i, _ := slices.BinarySearch(a.vacant, rank)
	if vacant {
		a.vacant = slices.Insert(a.vacant, i, rank)
	} else {
		a.vacant = slices.Delete(a.vacant, i, i+1)
	}
	p.work.hasGap = p.config.InOrder && len(a.vacant) > 0
	if p.work.hasGap {
		p.work.gap = int32(a.vacant[0])
	}
}
