package fetcher

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// localCopy stands for the local disk among the numbers of a source's locations.
const localCopy = shuffle.MaxCopies

// A blame is a copy that OnLost was told of.
type blame struct{ rank, copy int }

// route gives a span to the lane of its best copy, and reports whether any copy
// is left: the local disk, then an address that has not failed of late, then
// one that has.
func (r *Read) route(s *span) bool {
	locations, options := r.sources[s.rank].Locations, &r.fetcher.options
	best, healthy := -1, 0
	for i := range locations {
		if options.Local != nil && locations[i].Addr == options.LocalAddr && s.failed&(1<<localCopy) == 0 {
			best, healthy = localCopy, 0
			break
		}
		if s.failed&(1<<i) != 0 {
			continue
		}
		if len(locations) == 1 || r.lanes[locations[i].Addr] == nil || !r.lanes[locations[i].Addr].suspect {
			if healthy++; healthy == 1 {
				best = i
			}
		} else if best < 0 {
			best = i
		}
	}
	switch {
	case best < 0:
		return false
	case best != localCopy:
		s.lane = r.laneTo(locations[best].Addr)
	case r.local == nil:
		r.local = &lane{read: r}
		fallthrough
	default:
		s.lane = r.local
	}
	s.state, s.copy, s.impatient = out, best, healthy > 1
	s.answer, s.verify, s.busySince = answer{blocks: s.blocks[:0]}, false, time.Time{}
	if s.Content == 0 {
		s.Content = r.contents[s.Map]
	}
	r.outstanding++
	if len(s.lane.staged) == 0 {
		r.staged = append(r.staged, s.lane)
	}
	s.lane.staged = append(s.lane.staged, s)
	return true
}

// location returns the copy that a span was last sent to.
func (r *Read) location(s *span) *shuffle.Location {
	locations, i := r.sources[s.rank].Locations, s.copy
	if i == localCopy {
		i = slices.IndexFunc(locations, func(l shuffle.Location) bool { return l.Addr == r.fetcher.options.LocalAddr })
	}
	return &locations[i]
}

func (r *Read) laneTo(addr string) *lane {
	if r.lastLane == nil || r.lastLane.peer.addr != addr {
		if r.lanes[addr] == nil {
			l := &lane{read: r, peer: r.fetcher.acquire(addr)}
			if r.lanes[addr] = l; len(r.lanes) == 1 {
				l.staged, l.queue.items = r.list(), r.list()
			}
		}
		r.lastLane = r.lanes[addr]
	}
	return r.lastLane
}

// submit hands the routed spans to their lanes.
func (r *Read) submit() {
	for _, l := range r.staged {
		if l.peer == nil {
			l.readLocally(l.staged)
		} else {
			l.peer.enqueue(l, l.staged)
		}
		l.staged = l.staged[:0]
	}
	r.staged = r.staged[:0]
}

// reroute sends a span that failed to another copy, or else ends the read.
func (r *Read) reroute(s *span) {
	s.dropBytes()
	if r.fetcher.life.Err() != nil { // which may be why it failed
		r.finish(errClosed)
		return
	}
	if errors.Is(s.err, io.EOF) { // from a resolver; it must not pass for the end of the read
		s.err = shuffle.KindOf(s.err).Errorf("the local resolver failed: %v", s.err)
	}
	source := r.sources[s.rank]
	failure := &shuffle.BlockError{Block: r.request.Shuffle.Output(s.Map, s.Attempt).Block(s.Partition + s.damaged), Location: *r.location(s), Content: source.Content, Err: s.err}
	kind := shuffle.KindOf(s.err)
	if s.moveOn {
		s.lane.suspect = true
	} else {
		s.failed |= 1 << s.copy
	}
	switch _, own := errors.AsType[*sinkError](s.err); {
	case own || kind == shuffle.ErrRemoved:
		r.finish(failure)
		return
	case s.copy == localCopy && kind != shuffle.ErrLost && kind != shuffle.ErrBusy:
		// The address would serve the same file.
		for i, location := range source.Locations {
			if location.Addr == failure.Location.Addr {
				s.failed |= 1 << i
			}
		}
		fallthrough
	case s.copy != localCopy && !s.moveOn:
		if kind == shuffle.ErrLost || kind == shuffle.ErrCorrupt || kind == shuffle.ErrIO {
			r.blame(blame{s.rank, s.copy}, failure)
		}
	}
	if !r.route(s) {
		r.finish(failure)
	}
}

func (r *Read) blame(copy blame, failure *shuffle.BlockError) {
	if r.request.OnLost == nil || r.blamed[copy] {
		return
	}
	if r.blamed == nil {
		r.blamed = map[blame]bool{}
	}
	r.blamed[copy] = true
	r.due = append(r.due, func() { r.request.OnLost(failure) })
}
