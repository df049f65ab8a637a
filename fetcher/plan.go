package fetcher

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A plan is what a read has still to hand over: a list of spans in the order of
// asking, which grows from the sources as it is needed. The pieces of a block
// are always neighbours in it.
type plan struct {
	partitions shuffle.Range
	sources    []*shuffle.Source // in the order of asking
	begun      int               // how many of them have spans
	head, tail *span
	idle       spanHeap
	maxBlocks  int   // in one span
	measuring  bool  // only lengths are asked for
	guess      int64 // the length of a block for which there is no hint
}

const firstGuess = 64 << 10

// byMap checks a request, and returns its sources by map.
func byMap(request *Request) ([]*shuffle.Source, error) {
	if err := cmp.Or(request.Shuffle.Validate(), request.Partitions.Validate(shuffle.MaxPartitions)); err != nil {
		return nil, err
	}
	sources := make([]*shuffle.Source, len(request.Sources))
	for i := range sources {
		s := &request.Sources[i]
		switch sources[i] = s; {
		case s.Map < 0 || s.Map >= shuffle.MaxMaps || s.Attempt < 0:
			return nil, request.Shuffle.Output(s.Map, s.Attempt).Validate()
		case s.Sizes != nil && len(s.Sizes) != request.Partitions.Len():
			return nil, shuffle.ErrInvalid.Errorf("map %d has %d sizes for a read of %d partitions", s.Map, len(s.Sizes), request.Partitions.Len())
		case len(s.Locations) == 0 || s.Locations[0].Addr == "":
			return nil, shuffle.ErrInvalid.Errorf("map %d has no address", s.Map)
		case len(s.Locations) > shuffle.MaxCopies:
			return nil, shuffle.ErrLimit.Errorf("map %d has %d locations; the limit is %d", s.Map, len(s.Locations), shuffle.MaxCopies)
		}
	}
	slices.SortFunc(sources, func(a, b *shuffle.Source) int { return a.Map - b.Map })
	for i := 1; i < len(sources); i++ {
		if sources[i].Map == sources[i-1].Map {
			return nil, shuffle.ErrInvalid.Errorf("map %d is listed twice, and would be read twice", sources[i].Map)
		}
	}
	return sources, nil
}

// spread reorders sources so that the addresses take turns, from a random one.
// Reducers that start together then do not all begin at the same node.
func spread(sources []*shuffle.Source) {
	if !slices.ContainsFunc(sources, func(s *shuffle.Source) bool { return s.Locations[0].Addr != sources[0].Locations[0].Addr }) {
		return
	}
	var groups [][]*shuffle.Source
	group := map[string]int{}
	for _, s := range sources {
		i, ok := group[s.Locations[0].Addr]
		if !ok {
			i, group[s.Locations[0].Addr], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], s)
	}
	rand.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
	for sources = sources[:0]; len(groups) > 0; {
		for i, g := range groups {
			sources, groups[i] = append(sources, g[0]), g[1:]
		}
		groups = slices.DeleteFunc(groups, func(g []*shuffle.Source) bool { return len(g) == 0 })
	}
}

// hint returns how long a block is thought to be. Only an empty one gets 0.
func (p *plan) hint(rank, partition int) int64 {
	if sizes := p.sources[rank].Sizes; sizes != nil {
		return sizes[partition-p.partitions.Start].Bytes()
	}
	return p.guess
}

// first returns the idle span that should be asked for next, if there is one.
func (p *plan) first() *span {
	for len(p.idle) == 0 && p.begun < len(p.sources) {
		p.addRun(p.tail, p.begun, p.partitions, 0)
		p.begun++
	}
	if len(p.idle) == 0 {
		return nil
	}
	return p.idle[0]
}

// addRun adds a span for some partitions of a source, unless all are empty.
// length is that of the first, if it is known.
func (p *plan) addRun(after *span, rank int, run shuffle.Range, length int64) *span {
	for length == 0 && run.Len() > 0 && p.hint(rank, run.Start) == 0 {
		run.Start++
	}
	if run.Len() == 0 {
		return nil
	}
	s, source := spans.Get().(*span), p.sources[rank]
	s.rank, s.length, s.exact = rank, length, length > 0
	s.Span = wire.Span{Map: source.Map, Attempt: source.Attempt, Content: source.Content, Partition: run.Start, Count: run.Len()}
	p.insert(after, s)
	return s
}

// splitAt leaves s its first count blocks, and adds a span for the others.
func (p *plan) splitAt(s *span, count int, length int64) {
	if count < s.Count {
		if rest := p.addRun(s, s.rank, shuffle.Range{Start: s.Partition + count, End: s.Partition + s.Count}, length); rest != nil {
			rest.failed = s.failed
		}
		s.Count = count
	}
}

// addPiece adds the next piece of the block, if it has one and that has no span.
func (p *plan) addPiece(s *span) {
	if !s.lastPiece() && !s.next.continues(s) {
		next := spans.Get().(*span)
		next.rank, next.length, next.exact, next.failed, next.Span = s.rank, s.length, s.exact, s.failed, s.Span
		next.Piece++
		p.insert(s, next)
	}
}

// cut settles what an idle span asks for: at most one piece's worth.
func (p *plan) cut(s *span) {
	if s.cut {
		return
	}
	if s.cut = true; p.measuring {
		p.splitAt(s, min(s.Count, p.maxBlocks), 0)
		return
	}
	if s.length == 0 {
		s.length = p.hint(s.rank, s.Partition)
	}
	total, count := s.length-int64(s.Piece)*shuffle.PieceSize, 1
	for i := 1; i < min(s.Count, p.maxBlocks); i++ {
		hint := p.hint(s.rank, s.Partition+i)
		if total+hint > shuffle.PieceSize {
			break
		}
		if total += hint; hint > 0 {
			count = i + 1
		}
	}
	s.Cap = int(min(total, shuffle.PieceSize))
	p.splitAt(s, count, 0)
	p.addPiece(s)
}

func (p *plan) insert(after, s *span) {
	if s.prev = after; after == nil {
		s.next, p.head = p.head, s
	} else {
		s.next, after.next = after.next, s
	}
	if s.next == nil {
		p.tail = s
	} else {
		s.next.prev = s
	}
	p.park(s)
}

// park has a span of the list wait for room.
func (p *plan) park(s *span) {
	s.state = idle
	heap.Push(&p.idle, s)
}

func (p *plan) unpark(s *span) { heap.Remove(&p.idle, s.heapIndex) }

func (p *plan) unlink(s *span) {
	if s.prev == nil {
		p.head = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		p.tail = s.prev
	} else {
		s.next.prev = s.prev
	}
	s.prev, s.next = nil, nil
}
