package fetcher

import (
	"context"
	"slices"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	maxOpenSpans = 16384 // that a read has asked for and not handed over
	stageBatch   = 1024  // spans after which the lanes are set going
)

// room is a read's memory budget.
type room struct {
	budget shuffle.Budget
	limit  int64
	drawn  int64 // from the budget; without one, the limit
	held   int64 // by spans and blocks
	kept   int64 // the part of held that retained blocks keep
	peak   int64
	grows  bool

	gathered int64 // the longest block that Bytes has made a buffer for

	spans       int // that are charged
	outstanding int // of those, with lanes
	freed       int64
	freedSpans  int
}

func (m *room) open(ctx context.Context, options *ReadOptions) (err error) {
	if m.limit, err = options.limit(); err != nil {
		return err
	}
	if m.budget, m.drawn = options.Budget, m.limit; m.budget == nil {
		return ctx.Err()
	}
	m.drawn = shuffle.PieceSize
	return m.budget.Acquire(ctx, m.drawn)
}

// mayGrow lets the read draw more once it is used. Until then it holds one piece,
// so that opening many reads before using any cannot exhaust the budget.
func (m *room) mayGrow() {
	if m.grows = true; m.budget != nil {
		m.hurry()
	}
}

// hurry has spans admitted at the next chance, however little room there is.
func (m *room) hurry() { m.freedSpans = maxOpenSpans }

// fits reports whether n more bytes can be held, drawing on the budget for them.
func (m *room) fits(n int64) bool {
	short := m.held + n - m.drawn
	if short <= 0 {
		return true
	}
	if m.budget == nil || !m.grows || m.held+n > m.limit {
		return false
	}
	step := min(max(short, shuffle.PieceSize), m.limit-m.drawn)
	if !m.budget.TryAcquire(step) {
		return false
	}
	m.drawn += step
	return true
}

func (m *room) hold(n int64) {
	m.held += n
	m.peak = max(m.peak, m.held)
}

// giveBack returns what is drawn above floor and not in use.
func (m *room) giveBack(floor int64) {
	if spare := m.drawn - max(m.held, floor); m.budget != nil && spare > 0 {
		m.drawn -= spare
		m.budget.Release(spare)
	}
}

func (m *room) close() {
	m.held = m.kept
	m.giveBack(0)
}

func (m *room) discharge(s *span) {
	m.held -= s.charged
	m.freed += s.charged
	m.spans--
	m.freedSpans++
	s.charged = 0
}

// worthAdmitting waits for an eighth of the room, so that requests are not tiny.
func (m *room) worthAdmitting() bool {
	return m.freed >= m.drawn/8 || m.freedSpans >= maxOpenSpans/8
}

func (r *Read) cost(s *span) int64 {
	r.cut(s)
	return int64(bufpool.Cap(s.Cap))
}

// admit asks for idle spans, strictly in order, while they fit. So whatever the
// consumer waits for was asked for before anything that comes after it.
func (r *Read) admit() {
	r.freed, r.freedSpans = 0, 0
	// Lets those who wait for the budget in, and keeps room for the next piece.
	r.giveBack(r.kept + r.block.whole + shuffle.PieceSize)
	for n := 1; r.spans < maxOpenSpans; n++ {
		s := r.first()
		if s == nil || !r.fits(r.cost(s)+r.headroom()) {
			break
		}
		if r.ask(s); n%stageBatch == 0 {
			r.submit()
		}
	}
	r.submit()
}

// headroom is what is left free for a consumer that gathers long blocks, so that
// spans need not be dropped for each of them.
func (r *Read) headroom() int64 { return max(min(r.gathered, r.drawn/2)-r.block.whole, 0) }

func (r *Read) ask(s *span) {
	r.unpark(s)
	s.charged = r.cost(s)
	r.hold(s.charged)
	r.spans++
	r.route(s)
}

// insist asks for the span that the consumer needs, whatever has to make way.
func (r *Read) insist(s *span) error {
	fits, err := r.makeRoom(r.cost(s))
	if fits {
		r.ask(s)
		r.admit()
	}
	return err
}

// makeRoom drops buffered spans, the last first, until n bytes fit; they will be
// fetched again. That happens only where sizes were unknown or wrong, or blocks
// are retained or gathered. If n does not fit and there is no error, more spans
// are to come.
func (r *Read) makeRoom(n int64) (fits bool, err error) {
	evicted := false
	for s := r.tail; s != nil && !r.fits(n); s = s.prev {
		if s.state == ready {
			s.dropBytes()
			r.discharge(s)
			r.park(s)
			evicted = true
		}
	}
	if evicted {
		r.arrived = queue{items: slices.DeleteFunc(r.arrived.all(), func(s *span) bool { return s.state != ready })}
	}
	if fits = r.fits(n); !fits && r.outstanding == 0 {
		err = shuffle.ErrLimit.Errorf("the read needs %d bytes, and blocks that are held take %d of the %d that it can have; release some, or raise the budget",
			n, r.held, r.drawn)
	}
	return fits, err
}

// drop takes a span that nobody wants out of the plan.
func (r *Read) drop(s *span) {
	r.unlink(s)
	switch s.state {
	case out:
		s.unwanted = true
		return
	case idle:
		r.unpark(s)
	case ready:
		r.discharge(s)
	}
	s.free()
}
