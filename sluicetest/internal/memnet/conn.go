package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// bufferBytes is how much can be written to a connection before the peer must read.
const bufferBytes = 256 << 10

// A conn is one end of a connection. The network's lock guards it.
type conn struct {
	owner   *Process
	local   addr
	host    string
	peer    *conn
	changed *sync.Cond // wakes the calls that wait at this end

	unread       bytes.Buffer // what the peer has written
	closed       bool
	writesClosed bool
	writing      bool // a Write is under way, and others wait so that their bytes do not mix with it

	readDeadline, writeDeadline time.Time
}

func newConnLocked(owner *Process, local addr) *conn {
	c := &conn{owner: owner, local: local, host: local.host(), changed: sync.NewCond(&owner.network.mu)}
	owner.network.conns[c] = struct{}{}
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.failure("read", net.ErrClosed)
		case passed(c.readDeadline):
			return 0, c.failure("read", os.ErrDeadlineExceeded)
		case len(p) == 0:
			return 0, nil
		case c.flowsLocked() && c.unread.Len() > 0:
			c.peer.changed.Broadcast()
			return c.unread.Read(p)
		case c.flowsLocked() && c.peer.writesClosed:
			return 0, io.EOF
		}
		c.waitLocked(c.readDeadline)
	}
}

func (c *conn) Write(p []byte) (written int, err error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for c.writing {
		c.changed.Wait()
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.changed.Broadcast()
	}()
	for {
		switch {
		case c.writesClosed:
			return written, c.failure("write", net.ErrClosed)
		case passed(c.writeDeadline):
			return written, c.failure("write", os.ErrDeadlineExceeded)
		case c.flowsLocked() && c.peer.closed:
			return written, c.failure("write", os.NewSyscallError("write", syscall.EPIPE))
		}
		n := min(len(p)-written, bufferBytes-c.peer.unread.Len())
		if n > 0 {
			c.peer.unread.Write(p[written : written+n])
			c.peer.changed.Broadcast()
			written += n
		}
		if written == len(p) {
			return written, nil
		}
		c.waitLocked(c.writeDeadline)
	}
}

func (c *conn) flowsLocked() bool { return c.owner.network.reachesLocked(c.host, c.peer.host) }

// waitLocked returns when something may have changed, and at the deadline if there is one.
func (c *conn) waitLocked(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { c.change(func() {}) }).Stop()
	}
	c.changed.Wait()
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (c *conn) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: c.local.Network(), Source: c.local, Addr: c.peer.local, Err: err}
}

// change runs f under the lock, and wakes the calls that wait at this end.
func (c *conn) change(f func()) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	f()
	c.changed.Broadcast()
}

func (c *conn) Close() error {
	c.change(c.closeLocked)
	return nil
}

func (c *conn) closeLocked() {
	c.closed = true
	delete(c.owner.network.conns, c)
	c.closeWriteLocked()
}

// CloseWrite gives the peer io.EOF once it has read what was written.
func (c *conn) CloseWrite() error {
	c.change(c.closeWriteLocked)
	return nil
}

func (c *conn) closeWriteLocked() {
	c.writesClosed = true
	c.changed.Broadcast()
	c.peer.changed.Broadcast()
}

func (c *conn) SetDeadline(t time.Time) error {
	c.change(func() { c.readDeadline, c.writeDeadline = t, t })
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.change(func() { c.readDeadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.change(func() { c.writeDeadline = t })
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.peer.local }
