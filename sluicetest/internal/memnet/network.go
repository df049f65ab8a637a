// Package memnet is a network in memory, whose hosts can be silenced and whose
// processes can be killed. Its connections are buffered and have deadlines, as TCP's
// do. They wait only in ways that package testing/synctest can see.
package memnet

import (
	"context"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// A Network joins processes.
type Network struct {
	// mu guards the network, and all its processes and connections.
	mu        sync.Mutex
	listeners map[addr]*Process
	conns     map[*conn]struct{} // the ends that are open
	silent    map[string]bool    // by host
	heard     chan struct{}      // closed and replaced by SetSilent
	lastPort  int
}

// New returns a network with no processes.
func New() *Network {
	return &Network{listeners: map[addr]*Process{}, conns: map[*conn]struct{}{}, silent: map[string]bool{}, heard: make(chan struct{})}
}

// An addr is host:port.
type addr string

func (addr) Network() string  { return "memory" }
func (a addr) String() string { return string(a) }

func (a addr) host() string {
	host, _, _ := net.SplitHostPort(string(a))
	return host
}

// SetSilent cuts a host off from all others, or ends that. Nothing is dropped: bytes,
// closes and dials wait until the host is heard again.
func (n *Network) SetSilent(host string, silent bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.silent[host] = silent
	close(n.heard)
	n.heard = make(chan struct{})
	for c := range n.conns {
		c.changed.Broadcast()
	}
}

// Reaches reports whether traffic flows between two hosts.
func (n *Network) Reaches(from, to string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.reachesLocked(from, to)
}

func (n *Network) reachesLocked(from, to string) bool {
	return from == to || !n.silent[from] && !n.silent[to]
}

// A Process is a [net.Listener] that also dials, and that owns the connections
// which it makes in either way.
type Process struct {
	network *Network
	addr    addr
	arrived *sync.Cond
	backlog []*conn
	killed  bool
}

// Listen starts a process at host:port, in place of any that listened there.
func (n *Network) Listen(address string) *Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &Process{network: n, addr: addr(address), arrived: sync.NewCond(&n.mu)}
	n.listeners[p.addr] = p
	return p
}

// Addr returns the address that the process listens on.
func (p *Process) Addr() net.Addr { return p.addr }

// Accept waits for the next connection.
func (p *Process) Accept() (net.Conn, error) {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	for len(p.backlog) == 0 {
		if p.network.listeners[p.addr] != p {
			return nil, net.ErrClosed
		}
		p.arrived.Wait()
	}
	c := p.backlog[0]
	p.backlog = p.backlog[1:]
	return c, nil
}

// Close stops listening. Connections that were accepted stay open.
func (p *Process) Close() error {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.closeLocked()
	return nil
}

func (p *Process) closeLocked() {
	if p.network.listeners[p.addr] == p {
		delete(p.network.listeners, p.addr)
	}
	for _, c := range p.backlog {
		c.closeLocked()
	}
	p.backlog = nil
	p.arrived.Broadcast()
}

// Kill closes the listener and all of the process's connections at one instant, and
// fails its later dials.
func (p *Process) Kill() {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.killed = true
	p.closeLocked()
	for c := range p.network.conns {
		if c.owner == p {
			c.closeLocked()
		}
	}
}

// Dial connects to the process at an address. It waits while either host is silent.
func (p *Process) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	for ctx.Err() == nil {
		c, heard, err := p.tryDial(addr(address))
		if heard == nil {
			return c, err
		}
		select {
		case <-heard:
		case <-ctx.Done():
		}
	}
	return nil, dialError(addr(address), ctx.Err())
}

// tryDial connects, fails, or returns a channel that says when to try again.
func (p *Process) tryDial(to addr) (net.Conn, <-chan struct{}, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	server := n.listeners[to]
	switch {
	case p.killed:
		return nil, nil, dialError(to, net.ErrClosed)
	case !n.reachesLocked(p.addr.host(), to.host()):
		return nil, n.heard, nil
	case server == nil:
		return nil, nil, dialError(to, os.NewSyscallError("connect", syscall.ECONNREFUSED))
	}
	n.lastPort++
	near := newConnLocked(p, addr(net.JoinHostPort(p.addr.host(), strconv.Itoa(n.lastPort))))
	far := newConnLocked(server, to)
	near.peer, far.peer = far, near
	server.backlog = append(server.backlog, far)
	server.arrived.Signal()
	return near, nil, nil
}

func dialError(to addr, err error) error {
	return &net.OpError{Op: "dial", Net: to.Network(), Addr: to, Err: err}
}
