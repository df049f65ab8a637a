package fetcher

import (
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A conn is one connection to a peer, from its dial to its failure. It takes
// requests from the start; only its reader ends them.
type conn struct {
	peer *peer
	kick chan struct{}

	// Under peer.mu.
	requests map[uint32]*request
	lastID   uint32
	unsent   []byte
	inFlight load

	// The reader's.
	stream
	request   *request   // that the last answer was for
	answered  []*span    // and not yet settled
	of        []*request // one for each of those
	data      wire.Data
	worked    bool
	restUntil time.Time // no yield before then
	app       string    // the only one that the node speaks for, if it has only that one's key
}

func newConn(p *peer) *conn {
	c := &conn{peer: p, kick: make(chan struct{}, 1), requests: map[uint32]*request{}}
	c.stream.conn = c
	return c
}

func (c *conn) sendLocked(r *request, m *wire.Fetch) {
	for c.lastID++; c.lastID == 0 || c.requests[c.lastID] != nil; {
		c.lastID++
	}
	r.id, c.requests[c.lastID] = c.lastID, r
	c.unsent, _ = wire.AppendFrame(c.unsent, wire.KindFetch, r.id, m) // far below the limit
	select {
	case c.kick <- struct{}{}:
	default:
	}
}

func (c *conn) run() {
	p := c.peer
	life, end := context.WithCancel(p.fetcher.life)
	defer end()
	socket, app, err := mux.Connect(life, p.addr, p.fetcher.config)
	if c.app = app; err == nil {
		var wg sync.WaitGroup
		wg.Go(func() { <-life.Done(); _ = socket.Close() })
		wg.Go(func() { c.transmit(life, socket) })
		c.stream.open(socket, p.fetcher.options.Timeout)
		err = mux.Broken(p.addr, c.receive())
		c.stream.close()
		end()
		wg.Wait()
	}
	c.fail(err)
}

// transmit writes the requests. If that fails, so will the reader, with a
// better reason.
func (c *conn) transmit(life context.Context, socket net.Conn) {
	var frames []byte
	for {
		select {
		case <-c.kick:
		case <-life.Done():
			return
		}
		c.peer.mu.Lock()
		frames, c.unsent = c.unsent, frames[:0]
		c.peer.mu.Unlock()
		if _, err := socket.Write(frames); err != nil {
			return
		}
	}
}

// owed reports whether answers are due. If none are and retire is set, the
// connection takes no more requests.
func (c *conn) owed(retire bool) bool {
	p := c.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(c.requests) == 0 && retire {
		c.retireLocked()
	}
	return len(c.requests) > 0
}

func (c *conn) retireLocked() {
	c.peer.conns = slices.DeleteFunc(c.peer.conns, func(other *conn) bool { return other == c })
}

// fail gives every span that was not answered back to its lane.
func (c *conn) fail(err error) {
	p := c.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	c.retireLocked()
	c.settleLocked()
	requests := make([]*request, 0, len(c.requests))
	for _, r := range c.requests {
		requests = append(requests, r)
	}
	slices.SortFunc(requests, func(a, b *request) int { return b.sent.Compare(a.sent) })
	for _, r := range requests {
		unanswered, size := slices.DeleteFunc(r.spans, func(s *span) bool { return s == nil }), load{requests: 1}
		for _, s := range unanswered {
			size.add(s.load(), 1)
			s.dropBytes()
		}
		p.countLocked(c, r.lane, size, -1)
		if p.fetcher.life.Err() == nil { // else the read is about to be told
			r.lane.brokeLocked(err, r.round, c.worked, unanswered)
		}
	}
	p.pumpLocked()
}

// settle frees the window of the spans answered so far, and passes them on.
func (c *conn) settle() {
	if len(c.answered) > 0 {
		c.peer.mu.Lock()
		if c.settleLocked() {
			c.peer.pumpLocked()
		}
		c.peer.mu.Unlock()
		c.yield()
	}
}

// yield lets the consumers go first, while the bytes are in the processor's cache,
// and give back buffers that are still there when they are filled again. Where
// other goroutines keep every processor busy, a yield costs their whole time
// slices, so after a slow one there is none for fifty times as long.
func (c *conn) yield() {
	const slow, longestRest = 8 * time.Millisecond, 10 * time.Second
	start := time.Now()
	if start.Before(c.restUntil) {
		return
	}
	runtime.Gosched()
	if took := time.Since(start); took > slow {
		c.restUntil = start.Add(min(50*took, longestRest))
	}
}

// settleLocked reports whether enough is free to be worth another request.
func (c *conn) settleLocked() (freed bool) {
	p := c.peer
	for start, end := 0, 0; start < len(c.answered); start = end {
		r := c.of[start]
		for end < len(c.answered) && c.of[end] == r {
			end++
		}
		freed = c.settleRequestLocked(r, c.answered[start:end]) || freed
	}
	c.answered, c.of = c.answered[:0], c.of[:0]
	options := &p.fetcher.options
	return freed || p.inFlight.bytes <= options.MaxBytesPerAddress/2 && p.inFlight.blocks <= options.MaxBlocksPerAddress/2
}

func (c *conn) settleRequestLocked(r *request, spans []*span) (finished bool) {
	p, l := c.peer, r.lane
	var size load
	var got AddressMetrics
	done := spans[:0]
	for _, s := range spans {
		size.add(s.load(), 1)
		switch {
		case s.err == nil:
			l.failures, l.redials = 0, 0
			got.Bytes += int64(s.bytes)
			got.Blocks += int64(s.finished)
			done = append(done, s)
		case errors.Is(s.err, errMismatch) && !s.verify:
			s.verify, s.err = true, nil
			l.retriedLocked()
			l.againLocked(s)
		case shuffle.KindOf(s.err) == shuffle.ErrBusy:
			l.busyLocked(s)
		default:
			done = append(done, s)
		}
	}
	p.total.Bytes, p.total.Blocks = p.total.Bytes+got.Bytes, p.total.Blocks+got.Blocks
	p.fetcher.totals.remoteBytes.Add(got.Bytes)
	p.fetcher.totals.remoteBlocks.Add(got.Blocks)
	if r.open -= len(spans); r.open == 0 {
		size.requests, finished = 1, true
		l.traffic.FetchTime += time.Since(r.sent)
		delete(c.requests, r.id)
		c.request, r.lane = nil, nil
		p.spare = append(p.spare, r)
	}
	p.countLocked(c, l, size, -1)
	l.read.inbox.put(done...)
	return finished
}
