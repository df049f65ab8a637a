package fetcher

import (
	"context"
	"net"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/wire"
)

// A conn is one connection to a peer, from its dial to its failure. It takes
// requests from the start; only its receiver ends them.
type conn struct {
	peer      *peer
	hasUnsent chan struct{}

	// Guarded by peer.mu.
	requests map[uint32]request
	lastID   uint32
	message  wire.Fetch // scratch space
	unsent   []byte
	inFlight window
}

func newConn(p *peer) *conn {
	return &conn{peer: p, hasUnsent: make(chan struct{}, 1), requests: map[uint32]request{}}
}

func (c *conn) sendLocked(r request) {
	c.lastID++
	for c.lastID == 0 || c.requests[c.lastID].batch != nil {
		c.lastID++
	}
	c.requests[c.lastID] = r
	c.peer.countLocked(c, r, 1)
	c.message = wire.Fetch{Shuffle: r.queue.read.shuffle, Spans: r.batch.Spans}
	if r.batch.Verify {
		c.message.Flags = wire.FetchVerify
	}
	c.unsent, _ = wire.AppendFrame(c.unsent, wire.KindFetch, c.lastID, &c.message) // far below the limit
	select {
	case c.hasUnsent <- struct{}{}:
	default:
	}
}

func (c *conn) run() {
	f, addr := c.peer.fetcher, c.peer.addr
	life, end := context.WithCancel(f.life)
	defer end()
	config := f.config
	config.Features = wire.FeatureBatches
	socket, app, err := mux.Connect(life, addr, config)
	if err != nil {
		c.fail(err, false)
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		<-life.Done()
		_ = socket.Close()
	})
	wg.Go(func() { c.transmit(life, socket) })
	r := receiver{conn: c, app: app, check: !f.options.SkipChecksums}
	r.in.open(socket, f.options.Timeout, c.awaitsAnswers)
	err = mux.Broken(addr, r.run())
	r.in.release()
	end()
	wg.Wait()
	c.fail(err, r.worked)
}

// transmit writes the requests. If that fails, so will the receiver, with a
// better reason.
func (c *conn) transmit(life context.Context, socket net.Conn) {
	var frames []byte
	for {
		select {
		case <-c.hasUnsent:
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

// request returns the request with an id, whose batch is nil if there is none.
func (c *conn) request(id uint32) request {
	c.peer.mu.Lock()
	defer c.peer.mu.Unlock()
	return c.requests[id]
}

// finish ends a request whose spans have all been answered.
func (c *conn) finish(id uint32, r request) {
	if endTrace := r.queue.read.inbox.tracer.take(r.batch); endTrace != nil {
		endTrace()
	}
	p := c.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(c.requests, id)
	p.finishLocked(c, r)
	p.sendLocked()
}

// awaitsAnswers reports whether any request is open. If none is and retire is set,
// the connection takes no more.
func (c *conn) awaitsAnswers(retire bool) bool {
	c.peer.mu.Lock()
	defer c.peer.mu.Unlock()
	if len(c.requests) == 0 && retire {
		c.retireLocked()
	}
	return len(c.requests) > 0
}

func (c *conn) retireLocked() {
	c.peer.conns = slices.DeleteFunc(c.peer.conns, func(other *conn) bool { return other == c })
}

// fail hands every open request back to its read, together with the batches that the
// read has not yet sent here. The read decides whether, when and where to ask again.
func (c *conn) fail(err error, worked bool) {
	p := c.peer
	var traceEnds []func()
	markBroken := func(q *remoteQueue, b *plan.Batch) {
		b.Broken, b.Reused = err, worked
		if endTrace := q.read.inbox.tracer.take(b); endTrace != nil {
			traceEnds = append(traceEnds, endTrace)
		}
	}
	p.mu.Lock()
	c.retireLocked()
	for _, r := range c.requests {
		markBroken(r.queue, r.batch)
		p.finishLocked(c, r)
		for _, b := range r.queue.unsent {
			markBroken(r.queue, b)
			r.queue.read.inbox.putTraced(b)
		}
		r.queue.unsent = nil
	}
	p.sendLocked()
	p.mu.Unlock()
	for _, endTrace := range traceEnds {
		endTrace()
	}
}
