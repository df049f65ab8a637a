package transport

import (
	"errors"
	"io"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An outcome tells the driver what to do after a turn.
type outcome uint8

const (
	outcomeWait  outcome = iota // until the socket is ready, or a wake or tick
	outcomeAgain                // after the other connections have had theirs
	outcomeClose
)

const (
	quantum      = 512 << 10        // bytes that a connection may move in one turn
	stallTimeout = 30 * time.Second // of silence within a message
	// crowdedTimeout replaces the others for a connection that holds memory in a
	// crowded server. It is below the 15 s for which other clients retry.
	crowdedTimeout = 10 * time.Second
	lingerTime     = time.Second
	drainPause     = 500 * time.Millisecond // that a shutdown waits for a Busy session
)

// turn does what can be done now, up to a quantum.
func (c *Conn) turn() outcome {
	defer c.settle()
	c.yielded = false
	for left := quantum; left > 0; {
		c.now = c.server.Cache.Now()
		n, err := c.step(left)
		switch {
		case err == nil:
			left -= max(n, quantum/64)
		case errors.Is(err, errWouldBlock):
			return outcomeWait
		default:
			return outcomeClose
		}
	}
	c.yielded = true
	return outcomeAgain
}

// step writes, or else answers, or else reads. It returns the bytes it moved.
func (c *Conn) step(limit int) (int, error) {
	c.receive()
	if c.state == stateLingering {
		return c.linger()
	}
	if c.out.empty() && c.state < stateClosing {
		c.produce()
	}
	switch {
	case !c.out.empty():
		return c.flush(limit)
	case c.state == stateClosing || c.state == stateFinishing && c.waiting() == 0:
		c.state, c.moved = stateLingering, c.now
		c.in.release()
		c.socket.closeWrite()
		return 0, nil
	case c.in.progressed:
		return 0, nil
	case c.state == stateFinishing || c.in.need == 0 && c.session != nil:
		return 0, errWouldBlock
	}
	n, err := c.fill()
	if errors.Is(err, errWouldBlock) && c.server.draining.Load() && c.betweenTransfers() {
		c.state = stateFinishing
		return 0, nil
	}
	return n, err
}

// receive delivers the events that have come.
func (c *Conn) receive() {
	if !c.posted.Load() {
		return
	}
	c.mu.Lock()
	c.posted.Store(false)
	c.inbox, c.received = c.received[:0], c.inbox
	c.mu.Unlock()
	for _, e := range c.received {
		e.deliver()
	}
	clear(c.received)
}

// produce fills the empty queue with answers.
func (c *Conn) produce() {
	c.out.start(c.server.crowded())
	if c.unsent.Load() != 0 {
		c.unsent.Store(0)
	}
	c.in.progressed = c.backlog != nil && c.backlog.resume()
	if c.session == nil && (len(c.in.bytes) == 0 || !c.choose(c.in.bytes[0])) {
		return
	}
	used, need, err := c.session.Consume(c.in.bytes)
	c.in.advance(used, need)
	c.endGroup()
	if err == nil {
		err = c.CheckNeed(need)
	}
	if err != nil {
		c.Abort(err)
	}
}

// choose opens a session of the protocol that starts with this byte.
func (c *Conn) choose(first byte) bool {
	for i, p := range c.server.Protocols {
		if p.Claims(first) {
			c.usage.protocol = c.server.ByProtocol[i]
			c.usage.protocol.Connections.Add(1)
			c.session = p.Open(c)
			return true
		}
	}
	if first == tlsHandshake {
		c.Abort(shuffle.ErrUnsupported.Errorf("the client speaks TLS, and the server has no certificate"))
	} else {
		c.Abort(shuffle.ErrUnsupported.Errorf("no protocol that is served starts with byte %#02x", first))
	}
	return false
}

// waiting counts the requests that are with workers.
func (c *Conn) waiting() int {
	n := c.calls
	if c.backlog != nil {
		n += c.backlog.pending()
	}
	if c.out.warming {
		n++
	}
	return n
}

func (c *Conn) betweenTransfers() bool {
	return len(c.in.bytes) == 0 && (c.now-c.moved >= drainPause || c.session != nil && !c.session.Busy())
}

func (c *Conn) linger() (int, error) {
	if c.now-c.moved >= lingerTime {
		return 0, io.EOF
	}
	defer c.in.release()
	return c.socket.read(c.in.space(smallRead))
}

// tick looks at the clock, and reports whether the connection needs a turn, or
// has run out of time.
func (c *Conn) tick(now time.Duration) outcome {
	c.now = now
	s, silent, patience := c.server, now-c.moved, c.server.IdleTimeout
	if s.crowded() && !c.out.warming {
		patience = min(patience, crowdedTimeout)
	}
	var err error
	switch {
	case c.state == stateLingering:
		return outcomeAgain
	case !c.trusted && now-c.born > s.HandshakeTimeout:
		if c.session == nil {
			return outcomeClose // a port check
		}
		err = shuffle.ErrUnauthorized.Errorf("no handshake within %v", s.HandshakeTimeout)
	case !c.out.empty() && silent > patience:
		err = shuffle.ErrUnavailable.Errorf("no byte of an answer could be sent for %v", patience)
	case c.out.empty() && len(c.in.bytes) > 0 && c.in.need > 0 && silent > min(stallTimeout, patience):
		err = shuffle.ErrUnavailable.Errorf("the peer fell silent within a message")
	case c.waiting() == 0 && silent > s.IdleTimeout:
		return outcomeClose
	case c.backlog != nil && c.backlog.expire() || c.yielded || s.draining.Load():
		return outcomeAgain
	default:
		return outcomeWait
	}
	c.Report(err)
	return outcomeClose
}

// settle ends a turn: it gives back the buffers that are not needed, and
// accounts for the rest.
func (c *Conn) settle() { c.account(c.in.shrink() + c.out.shrink()) }

// account brings the server's counters up to date before the connection waits.
func (c *Conn) account(buffers int) {
	c.usage.flush(c)
	held := int64(buffers + c.callBytes)
	if c.backlog != nil {
		held += int64(c.backlog.pending()) * pendingCost
	}
	if held != c.charged {
		c.server.Queued.Add(held - c.charged)
		c.charged = held
	}
}
