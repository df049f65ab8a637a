package fetcher

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// An inbox is where lanes leave the spans that are answered or have failed.
type inbox struct {
	full atomic.Bool
	wake chan struct{}

	mu           sync.Mutex
	spans, spare []*span
	closed       bool
}

func (in *inbox) put(spans ...*span) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		for _, s := range spans {
			s.dropBytes()
		}
		return
	}
	in.spans = append(in.spans, spans...)
	in.full.Store(true)
	in.poke()
}

func (in *inbox) poke() {
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

// take returns what has come. It is valid until the next call.
func (in *inbox) take() []*span {
	if !in.full.Load() {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.full.Store(false)
	in.spans, in.spare = in.spare[:0], in.spans
	return in.spare
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, s := range in.spans {
		s.dropBytes()
	}
	in.closed, in.spans, in.spare = true, nil, nil
	in.poke()
}

// collect works the answers that have come into the plan.
func (r *Read) collect() {
	for _, s := range r.inbox.take() {
		r.outstanding--
		if s.unwanted {
			r.discharge(s)
			s.free()
			continue
		}
		if s.err == nil {
			s.err = r.consistent(s)
		}
		if s.err == nil {
			r.accept(s)
		} else if r.reroute(s); r.err != nil {
			return
		}
	}
	r.submit()
}

// firstLength returns the length of the first block, as the answer gives it.
func (a *answer) firstLength() int64 {
	if len(a.blocks) == 0 {
		return a.left
	}
	return a.blocks[0].Length
}

// consistent checks an answer against all else that is known of its output.
func (r *Read) consistent(s *span) error {
	source := r.sources[s.rank]
	if source.Content == 0 {
		if r.contents == nil {
			r.contents = map[int]shuffle.ContentID{}
		}
		content := cmp.Or(s.content, s.Content)
		if known, ok := r.contents[source.Map]; ok && known != content {
			return shuffle.ErrLost.Errorf("the output was replaced during the read: it has content %v, not %v", content, known)
		}
		r.contents[source.Map] = content
	}
	for other := s; other == s || other.continues(s); other = other.next {
		if other.exact && other.length != s.firstLength() {
			return shuffle.ErrCorrupt.Errorf("the block had %d bytes, and now has %d", other.length, s.firstLength())
		}
		if s.exact {
			break
		}
	}
	for i, block := range s.blocks {
		if block.Length == 0 && source.Sizes != nil && !source.Coarse && r.hint(s.rank, s.Partition+i) > 0 {
			s.damaged = i
			return shuffle.ErrCorrupt.Errorf("the block is empty, and the tracker says that it has about %d bytes", r.hint(s.rank, s.Partition+i))
		}
	}
	return nil
}

// accept notes what an answer teaches, and plans for what it left out.
func (r *Read) accept(s *span) {
	s.state = ready
	if !s.exact && !r.measuring {
		r.learn(s)
	}
	switch idle := len(r.idle); {
	case r.measuring:
	case s.Piece > 0 && s.length <= int64(s.Piece)*shuffle.PieceSize: // the hint was too high
		r.drop(s)
		return
	case len(s.blocks) == 0: // the hint was too low
		r.discharge(s)
		s.cut = false
		r.park(s)
		r.hurry()
		return
	default:
		r.splitAt(s, len(s.blocks), s.left)
		if r.addPiece(s); len(r.idle) > idle {
			r.hurry()
		}
		s.Cap = s.bytes
		if cost := int64(bufpool.Cap(s.Cap)); cost < s.charged {
			r.held, r.freed, s.charged = r.held-(s.charged-cost), r.freed+s.charged-cost, cost
		}
	}
	if s.Piece == 0 && !r.request.InOrder {
		r.arrived.push(s)
	}
}

// learn gives the block's real length to its later pieces, and drops those that
// it does not have.
func (r *Read) learn(s *span) {
	s.length, s.exact = s.firstLength(), true
	for last := s; last.next.continues(s); {
		piece := last.next
		if piece.length, piece.exact = s.length, true; s.length <= int64(piece.Piece)*shuffle.PieceSize {
			r.drop(piece)
		} else {
			last = piece
		}
	}
	if r.sources[s.rank].Sizes == nil {
		const leastGuess = 256
		r.guess = min(max(s.length+s.length/4, r.guess-r.guess/8, leastGuess), shuffle.PieceSize)
	}
}
