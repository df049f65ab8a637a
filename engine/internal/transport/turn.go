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
	turnBytes    = 512 << 10        // bytes that a connection may move in one turn
	stallTimeout = 30 * time.Second // of silence within a message
	// lowMemoryTimeout replaces the others for a connection that holds memory while the
	// server is low on it. It is below the 15 s for which other clients retry.
	lowMemoryTimeout = 10 * time.Second
	lingerTime       = time.Second
	drainPause       = 500 * time.Millisecond // that a shutdown waits for a session in mid-transfer
)

// runTurn does what can be done now, up to turnBytes.
func (c *Conn) runTurn() outcome {
	defer c.endTurn()
	c.yielded = false
	for left := turnBytes; left > 0; {
		c.now = c.server.Cache.Now()
		n, err := c.step(left)
		switch {
		case err == nil:
			left -= max(n, turnBytes/64)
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
	c.deliverEvents()
	if c.state == stateLingering {
		return c.linger()
	}
	if c.out.empty() && c.state < stateClosing {
		c.queueAnswers()
	}
	switch {
	case !c.out.empty():
		return c.flush(limit)
	case c.state == stateClosing || c.state == stateFinishing && c.withWorkers() == 0:
		c.state, c.activeAt = stateLingering, c.now
		c.in.release()
		if c.upload != nil {
			return 0, io.EOF // lingering would read what the upload is reading
		}
		c.socket.closeWrite()
		return 0, nil
	case c.in.progressed:
		return 0, nil
	case c.state == stateFinishing || c.upload != nil || c.in.need == 0 && c.session != nil:
		return 0, errWouldBlock
	}
	n, err := c.readInput()
	if errors.Is(err, errWouldBlock) && c.server.draining.Load() && c.betweenTransfers() {
		c.state = stateFinishing
		return 0, nil
	}
	return n, err
}

// deliverEvents delivers the events that have come.
func (c *Conn) deliverEvents() {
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

// queueAnswers fills the empty queue with answers.
func (c *Conn) queueAnswers() {
	c.settleTransfers()
	c.out.start(c.server.lowOnMemory())
	if c.unsent.Load() != 0 {
		c.unsent.Store(0)
	}
	c.in.progressed = c.backlog != nil && c.backlog.resume()
	if c.session == nil && (len(c.in.bytes) == 0 || !c.openSession(c.in.bytes[0])) {
		return
	}
	if c.upload != nil {
		c.endGroup()
		return
	}
	used, need, err := c.session.Consume(c.in.bytes)
	c.in.advance(used, need)
	c.endGroup()
	if c.upload != nil {
		c.upload.launch()
	}
	if err == nil {
		err = c.CheckNeed(need)
	}
	if err != nil {
		c.Abort(err)
	}
}

// openSession opens a session of the protocol that starts with this byte.
func (c *Conn) openSession(first byte) bool {
	for i, p := range c.server.Protocols {
		if p.Claims(first) {
			c.counters.protocol = c.server.ByProtocol[i]
			c.counters.protocol.Connections.Add(1)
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

// withWorkers counts the requests that are with workers.
func (c *Conn) withWorkers() int {
	n := c.calls
	if c.backlog != nil {
		n += c.backlog.pending()
	}
	if c.out.warming {
		n++
	}
	if c.upload != nil {
		n++
	}
	return n
}

func (c *Conn) betweenTransfers() bool {
	return len(c.in.bytes) == 0 && (c.now-c.activeAt >= drainPause || c.session != nil && !c.session.MidTransfer())
}

// linger discards what the peer still sends, until it closes or lingerTime has passed.
func (c *Conn) linger() (int, error) {
	if c.now-c.activeAt >= lingerTime {
		return 0, io.EOF
	}
	defer c.in.release()
	return c.socket.read(c.in.space(smallRead))
}

// checkTimeouts reports whether the connection needs a turn, or
// has run out of time.
func (c *Conn) checkTimeouts(now time.Duration) outcome {
	c.now = now
	s, silent, timeout := c.server, now-c.activeAt, c.server.IdleTimeout
	if s.lowOnMemory() && !c.out.warming {
		timeout = min(timeout, lowMemoryTimeout)
	}
	var err error
	switch {
	case c.state == stateLingering:
		return outcomeAgain
	case !c.trusted && now-c.openedAt > s.HandshakeTimeout:
		if c.session == nil {
			return outcomeClose // a port check
		}
		err = shuffle.ErrUnauthorized.Errorf("no handshake within %v", s.HandshakeTimeout)
	case !c.out.empty() && silent > timeout:
		err = shuffle.ErrUnavailable.Errorf("no byte of an answer could be sent for %v", timeout)
	case c.out.empty() && len(c.in.bytes) > 0 && c.in.need > 0 && silent > min(stallTimeout, timeout):
		err = shuffle.ErrUnavailable.Errorf("the peer fell silent within a message")
	case c.withWorkers() == 0 && silent > s.IdleTimeout:
		return outcomeClose
	case c.backlog != nil && c.backlog.expire() || c.yielded || s.draining.Load():
		return outcomeAgain
	default:
		return outcomeWait
	}
	c.Report(err)
	return outcomeClose
}

// endTurn gives back the buffers that are not needed, and accounts for the rest.
func (c *Conn) endTurn() { c.account(c.in.shrink() + c.out.shrink()) }

// account brings the server's counters up to date before the connection waits.
func (c *Conn) account(buffers int) {
	c.counters.flush(c)
	c.publishTransfers()
	held := int64(buffers + c.callBytes)
	if c.backlog != nil {
		held += int64(c.backlog.pending()) * pendingCost
	}
	for _, r := range c.runs {
		held += int64(r.held)
	}
	if held != c.accounted {
		c.server.Queued.Add(held - c.accounted)
		c.accounted = held
	}
}
