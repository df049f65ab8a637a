package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	tlsHandshake = 0x16
	// drainRead is how long a read waits, during a shutdown, before the
	// connection counts as having nothing more to ask.
	drainRead = 20 * time.Millisecond
)

// A blockingSocket drives one connection of any kind from a goroutine of its own. Its
// reads wait, and a wake interrupts them by moving the deadline.
type blockingSocket struct {
	c        *Conn
	raw      net.Conn
	conn     net.Conn // raw, or TLS on it
	woken    chan struct{}
	waited   bool // in this turn, for the socket
	nextTick time.Time
	writing  atomic.Bool
	stalled  *time.Timer // runs during a write

	mu      sync.Mutex
	reading bool
}

func (s *Server) runBlocking(c *Conn, socket net.Conn) {
	p := &blockingSocket{c: c, raw: socket, conn: socket, woken: make(chan struct{}, 1)}
	c.socket, c.copying = p, true
	p.stalled = time.AfterFunc(time.Hour, p.checkStall)
	p.stalled.Stop()
	go p.run()
}

func (p *blockingSocket) run() {
	c, s := p.c, p.c.server
	defer c.close()
	defer context.AfterFunc(s.untilClose, p.close)()
	defer context.AfterFunc(s.untilShutdown, p.wake)()
	if s.TLS != nil && !p.handshakeTLS() {
		return
	}
	for s.untilClose.Err() == nil {
		if now := time.Now(); !now.Before(p.nextTick) {
			p.nextTick = now.Add(s.tickInterval())
			if c.checkTimeouts(s.Cache.Now()) == outcomeClose {
				return
			}
		}
		p.waited = false
		outcome := c.runTurn()
		if outcome == outcomeClose {
			return
		}
		if outcome == outcomeWait && !p.waited {
			select {
			case <-p.woken:
			case <-time.After(time.Until(p.nextTick)):
			case <-s.untilClose.Done():
			}
		}
	}
}

// handshakeTLS runs the TLS handshake. A client that starts without one goes on to its
// protocol, only to be told.
func (p *blockingSocket) handshakeTLS() bool {
	c, s := p.c, p.c.server
	_ = p.raw.SetDeadline(time.Now().Add(s.HandshakeTimeout))
	first := make([]byte, 1)
	if _, err := io.ReadFull(p.raw, first); err != nil {
		return false
	}
	p.conn = &prefixed{p.raw, first}
	if first[0] != tlsHandshake {
		c.refusal = shuffle.ErrUnauthorized.Errorf("the server requires TLS")
		return true
	}
	conn := tls.Server(p.conn, s.TLS)
	if err := conn.HandshakeContext(s.untilShutdown); err != nil {
		c.Abort(shuffle.ErrUnauthorized.Errorf("TLS handshake: %w", err))
		return true // to linger, so that the client gets the alert
	}
	p.conn = conn
	return true
}

type prefixed struct {
	net.Conn
	first []byte
}

func (c *prefixed) Read(p []byte) (int, error) {
	if len(c.first) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.first)
	c.first = c.first[n:]
	return n, nil
}

func (p *blockingSocket) read(b []byte) (int, error) {
	deadline := p.nextTick
	if p.c.server.draining.Load() {
		deadline = time.Now().Add(drainRead)
	}
	p.mu.Lock()
	select {
	case <-p.woken:
		p.mu.Unlock()
		return 0, nil
	default:
	}
	p.reading = true
	_ = p.conn.SetReadDeadline(deadline)
	p.mu.Unlock()

	n, err := p.conn.Read(b)

	p.mu.Lock()
	p.reading = false
	p.mu.Unlock()
	switch {
	case n > 0:
		return n, nil
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return 0, err
	case len(p.woken) > 0:
		return 0, nil
	}
	p.waited = true
	return 0, errWouldBlock
}

func (p *blockingSocket) wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case p.woken <- struct{}{}:
	default:
	}
	if p.reading {
		_ = p.raw.SetReadDeadline(time.Unix(1, 0))
	}
}

func (p *blockingSocket) write(buffers [][]byte, _ bool) (int, error) {
	c, timeout := p.c, p.c.server.IdleTimeout
	if !c.trusted {
		timeout = c.server.HandshakeTimeout
	}
	c.account(cap(c.in.bytes) + cap(c.out.bytes) + cap(c.out.copied))
	_ = p.conn.SetWriteDeadline(time.Now().Add(timeout))
	p.writing.Store(true)
	p.stalled.Reset(lowMemoryTimeout)
	defer func() { p.writing.Store(false); p.stalled.Stop() }()
	// The deadline is for one write, so a write must be short enough for a slow peer.
	const longest = 2 * outputLimit
	if len(buffers[0]) > longest {
		return p.conn.Write(buffers[0][:longest])
	}
	count, total := 0, 0
	for count < len(buffers) && total+len(buffers[count]) <= longest {
		total += len(buffers[count])
		count++
	}
	some := net.Buffers(buffers[:count])
	n, err := some.WriteTo(p.conn)
	return int(n), err
}

// checkStall ends a write that has waited for long, once the server is low on memory.
func (p *blockingSocket) checkStall() {
	switch {
	case !p.writing.Load():
	case p.c.server.lowOnMemory():
		p.close()
	default:
		p.stalled.Reset(lowMemoryTimeout)
	}
}

func (p *blockingSocket) sendFiles([]segment) (int, Path, error) {
	return 0, PathCopy, errors.ErrUnsupported
}

func (p *blockingSocket) closeWrite() {
	if half, ok := p.raw.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		p.close()
	}
}

func (p *blockingSocket) close() { _ = p.raw.Close() }

// A lentBlockingSocket is the input of a blockingSocket during an upload. Closing the
// connection ends a read.
type lentBlockingSocket struct {
	conn    net.Conn
	timeout time.Duration
}

func (p *blockingSocket) lend() lentSocket {
	return lentBlockingSocket{p.conn, p.c.server.stallTimeout()}
}

func (l lentBlockingSocket) read(_ context.Context, b []byte) (int, error) {
	_ = l.conn.SetReadDeadline(time.Now().Add(l.timeout))
	return l.conn.Read(b)
}

func (lentBlockingSocket) revoke() {}
