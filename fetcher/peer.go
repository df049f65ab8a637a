package fetcher

import (
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/wire"
)

const requestSpans = 2048 // the most in one request

// A load is an amount that is asked for.
type load struct {
	bytes            int64
	blocks, requests int
}

func (l *load) add(m load, sign int) {
	l.bytes += int64(sign) * m.bytes
	l.blocks += sign * m.blocks
	l.requests += sign * m.requests
}

// A peer is one remote address: its window, and the connections and lanes that
// share it.
type peer struct {
	fetcher *Fetcher
	addr    string
	caller  *mux.Caller // for all but fetches, so that those never queue behind data
	users   int         // under Fetcher.mu

	mu       sync.Mutex
	inFlight load
	turns    []*lane // that have spans to ask for, the next first
	conns    []*conn
	spare    []*request
	message  wire.Fetch // scratch
	total    AddressStats
	warned   time.Time
}

// A request is spans of one lane that were asked for together.
type request struct {
	id    uint32
	lane  *lane
	round int
	spans []*span // nil once answered; the connection's reader owns them
	open  int
	sent  time.Time
}

func newPeer(f *Fetcher, addr string) *peer {
	return &peer{fetcher: f, addr: addr, caller: mux.NewCaller(addr, f.config)}
}

func (p *peer) enqueue(l *lane, spans []*span) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.addLocked(spans)
	p.listLocked(l)
	p.pumpLocked()
}

func (p *peer) listLocked(l *lane) {
	if !l.listed && l.queue.len() > 0 {
		l.listed, p.turns = true, append(p.turns, l)
	}
}

// pumpLocked sends requests, the lanes taking turns, until the next does not fit
// in the window. No lane is passed over, or large pieces would starve.
func (p *peer) pumpLocked() {
	for len(p.turns) > 0 && p.fetcher.life.Err() == nil {
		l := p.turns[0]
		if l.queue.len() > 0 && l.pause == nil && !p.sendLocked(l) {
			return
		}
		l.listed, p.turns = false, p.turns[:copy(p.turns, p.turns[1:])]
		if l.pause == nil {
			p.listLocked(l)
		}
	}
}

// sendLocked asks for the lane's next spans: up to a quarter of the window, so
// that the next request is on its way before this one is done.
func (p *peer) sendLocked(l *lane) bool {
	options, m := &p.fetcher.options, &p.message
	waiting, size := l.queue.all(), load{requests: 1}
	m.Shuffle, m.Flags, m.Spans = l.read.request.Shuffle, l.read.flags, m.Spans[:0]
	for _, s := range waiting[:min(len(waiting), requestSpans)] {
		if s.verify != waiting[0].verify || size.bytes >= options.MaxBytesPerAddress/4 || size.blocks > options.MaxBlocksPerAddress/4 ||
			p.inFlight.bytes+size.bytes+int64(s.Cap) > options.MaxBytesPerAddress ||
			p.inFlight.blocks+size.blocks+s.Count > options.MaxBlocksPerAddress || p.inFlight.requests >= options.MaxRequestsPerAddress {
			break
		}
		size.add(s.load(), 1)
		m.Spans = append(m.Spans, s.Span)
	}
	if len(m.Spans) == 0 {
		return false
	}
	if waiting[0].verify {
		m.Flags |= wire.FetchVerify
	}

	var r *request
	if last := len(p.spare) - 1; last >= 0 {
		r, p.spare = p.spare[last], p.spare[:last]
	} else {
		r = new(request)
	}
	*r = request{lane: l, round: l.round, spans: append(r.spans[:0], waiting[:len(m.Spans)]...), open: len(m.Spans), sent: time.Now()}
	l.queue.head += r.open
	c := p.connLocked()
	p.countLocked(c, l, size, 1)
	c.sendLocked(r, m)
	return true
}

func (s *span) load() load { return load{bytes: int64(s.Cap), blocks: s.Count} }

// countLocked adds to what is in flight, or with sign -1 takes from it.
func (p *peer) countLocked(c *conn, l *lane, size load, sign int) {
	p.inFlight.add(size, sign)
	c.inFlight.add(size, sign)
	l.inFlight += int64(sign) * size.bytes
	l.read.flight.add(int64(sign) * size.bytes)
	p.total.PeakBytesInFlight = max(p.total.PeakBytesInFlight, p.inFlight.bytes)
	l.traffic.PeakBytesInFlight = max(l.traffic.PeakBytesInFlight, l.inFlight)
}

// connLocked returns the connection with the least to do, a new one if allowed.
func (p *peer) connLocked() *conn {
	var best *conn
	for _, c := range p.conns {
		if best == nil || c.inFlight.bytes < best.inFlight.bytes {
			best = c
		}
	}
	if best == nil || best.inFlight.requests > 0 && len(p.conns) < p.fetcher.options.ConnectionsPerAddress {
		best = newConn(p)
		p.conns = append(p.conns, best)
		p.fetcher.wg.Go(best.run)
	}
	return best
}
