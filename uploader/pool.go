package uploader

import (
	"net"
	"slices"
	"sync"
	"time"
)

const (
	maxIdle  = 64               // connections that are kept for one address
	idleTime = 30 * time.Second // after which one is closed
)

// A pool keeps connections between uploads.
type pool struct {
	mu     sync.Mutex
	byAddr map[string][]*idleConn // the latest last
}

type idleConn struct {
	conn   net.Conn
	expiry *time.Timer
}

// take returns the connection that was used last, so that the others can expire, or nil.
func (p *pool) take(addr string) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.byAddr[addr]
	if len(idle) == 0 {
		return nil
	}
	last := idle[len(idle)-1]
	p.removeLocked(addr, len(idle)-1)
	return last.conn
}

func (p *pool) put(addr string, conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.byAddr[addr]) >= maxIdle {
		_ = conn.Close()
		return
	}
	if p.byAddr == nil {
		p.byAddr = map[string][]*idleConn{}
	}
	c := &idleConn{conn: conn}
	c.expiry = time.AfterFunc(idleTime, func() { p.expire(addr, c) })
	p.byAddr[addr] = append(p.byAddr[addr], c)
}

func (p *pool) expire(addr string, c *idleConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.byAddr[addr], c); i >= 0 {
		p.removeLocked(addr, i)
		_ = c.conn.Close()
	}
}

func (p *pool) removeLocked(addr string, i int) {
	p.byAddr[addr][i].expiry.Stop()
	p.byAddr[addr] = slices.Delete(p.byAddr[addr], i, i+1)
	if len(p.byAddr[addr]) == 0 {
		delete(p.byAddr, addr)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.byAddr {
		for _, c := range idle {
			c.expiry.Stop()
			_ = c.conn.Close()
		}
	}
	p.byAddr = nil
}
