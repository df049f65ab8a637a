// Package faultproxy is a TCP proxy for tests that cuts, stalls and damages what
// it carries, at an exact byte.
package faultproxy

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// An Action is what a fault does to the connection that it strikes.
type Action string

// The actions.
const (
	Cut   Action = "cut"   // close both ends in good order
	Reset Action = "reset" // abort both ends
	Stall Action = "stall" // carry nothing further in this direction for a time
	Flip  Action = "flip"  // change one bit
)

// A Direction is one half of a connection.
type Direction string

// The directions.
const (
	Up   Direction = "up"   // from client to server
	Down Direction = "down" // from server to client
)

// A Fault strikes once.
type Fault struct {
	Action    Action
	Direction Direction
	// After is how many bytes pass first in that direction, on all connections
	// together, from when the faults before it have struck.
	After int
	// For is the length of a stall. Zero is until the connection ends.
	For time.Duration
}

// Hooks tell a test what a proxy does. They run on many goroutines.
type Hooks struct {
	Struck  func(Fault)
	Carried func(Direction, []byte) // the bytes are valid during the call
}

// A Proxy forwards the connections of a loopback port to its target.
type Proxy struct {
	listener net.Listener
	hooks    Hooks
	life     context.Context
	end      context.CancelFunc
	wg       sync.WaitGroup

	mu     sync.Mutex
	target string
	armed  map[Direction][]Fault
	open   int
}

// New starts a proxy, which is closed with the test.
func New(tb testing.TB, target string, hooks Hooks) *Proxy {
	tb.Helper()
	p := &Proxy{listener: testenv.Listen(tb), hooks: hooks, target: target, armed: map[Direction][]Fault{}}
	p.life, p.end = context.WithCancel(context.Background())
	p.wg.Go(func() {
		for {
			client, err := p.listener.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(client.(*net.TCPConn)) })
		}
	})
	tb.Cleanup(p.Close)
	return p
}

// Addr returns the address for clients.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetTarget says where new connections go. With "" they are closed at once, so
// that nothing is sent to a port that its server has given up.
func (p *Proxy) SetTarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Arm queues faults behind those of their direction that have yet to strike.
func (p *Proxy) Arm(faults ...Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range faults {
		p.armed[f.Direction] = append(p.armed[f.Direction], f)
	}
}

// Armed returns how many faults have yet to strike.
func (p *Proxy) Armed() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.armed[Up]) + len(p.armed[Down])
}

// Disarm drops the faults that have yet to strike.
func (p *Proxy) Disarm() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.armed)
}

// Connections returns how many connections reach the target now.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open
}

// Close cuts every connection and stops listening.
func (p *Proxy) Close() {
	p.end()
	_ = p.listener.Close()
	p.wg.Wait()
}

func (p *Proxy) count(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open += n
}

// due counts n bytes, and returns the fault that strikes within them, if any.
// Its After is then the place of the byte that it strikes.
func (p *Proxy) due(d Direction, n int) (Fault, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	queue := p.armed[d]
	if len(queue) == 0 {
		return Fault{}, false
	}
	if queue[0].After >= n {
		queue[0].After -= n
		return Fault{}, false
	}
	p.armed[d] = queue[1:]
	return queue[0], true
}
