//go:build linux

package main

import (
	"context"
	"net"
	"sync"
	"time"
)

// gatePatience is how long a gate waits for one more connection. A server that takes
// only so many uploads at once would otherwise never let the rest arrive.
const gatePatience = 2 * time.Second

// A gate holds each connection once it has sent some bytes, until all have.
type gate struct {
	connections int
	bytes       int64
	opened      chan struct{}

	mu      sync.Mutex
	isOpen  bool
	held    int
	timeout *time.Timer
}

func newGate(connections int, bytes int64) *gate {
	return &gate{connections: connections, bytes: bytes, opened: make(chan struct{})}
}

func (g *gate) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &gatedConn{Conn: conn, gate: g, left: g.bytes}, nil
}

func (g *gate) wait() {
	g.mu.Lock()
	if !g.isOpen {
		g.held++
		if g.timeout == nil {
			g.timeout = time.AfterFunc(gatePatience, g.open)
		}
		patience := gatePatience
		if g.held == g.connections {
			patience = gatePatience / 10 // for the server to take in what is on its way
		}
		g.timeout.Reset(patience)
	}
	g.mu.Unlock()
	<-g.opened
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.isOpen {
		g.isOpen = true
		close(g.opened)
	}
}

// heldAtOnce returns how many connections were waiting when the gate opened.
func (g *gate) heldAtOnce() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.held
}

type gatedConn struct {
	net.Conn
	gate *gate
	left int64 // bytes before the gate; negative once past it
}

func (c *gatedConn) Write(b []byte) (int, error) {
	if c.left < 0 || int64(len(b)) <= c.left {
		c.left -= int64(len(b))
		return c.Conn.Write(b)
	}
	before, err := c.Conn.Write(b[:c.left])
	if err != nil {
		return before, err
	}
	c.left = -1
	c.gate.wait()
	after, err := c.Conn.Write(b[before:])
	return before + after, err
}
