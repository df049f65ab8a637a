//go:build !poll_opt

package transport

import (
	"net"
	"sync"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/panjf2000/gnet/v2/pkg/queue"
	"golang.org/x/sys/unix"
)

// unsentBytes bounds what waits in a socket without having been sent. It leaves
// TCP's window alone, and keeps a small answer from queueing behind megabytes.
const unsentBytes = 512 << 10

// A loop runs the turns of many plain sockets on one goroutine.
type loop struct {
	server  *Server
	poller  *netpoll.Poller
	sockets map[int]*plain
	ticker  *time.Timer
	done    chan struct{}
	mailFn  func(any) error
	spare   []*plain

	// Other goroutines leave mail, and trigger the poller once for all of it.
	mu        sync.Mutex
	woken     []*plain
	ticked    bool
	triggered bool
	stopping  bool // no trigger may follow: the poller's descriptor is about to be another's
}

func (s *Server) startLoops() error {
	for range s.Loops {
		poller, err := netpoll.OpenPoller()
		if err != nil {
			return err
		}
		l := &loop{server: s, poller: poller, sockets: map[int]*plain{}, done: make(chan struct{})}
		l.mailFn = l.readMail
		l.ticker = time.AfterFunc(time.Hour, l.wakeAll)
		s.loops = append(s.loops, l)
		go l.run()
	}
	return nil
}

func (s *Server) stopLoops() {
	for _, l := range s.loops {
		l.mail(func() { l.stopping = true })
		<-l.done
	}
}

func (l *loop) run() {
	defer close(l.done)
	_ = l.poller.Polling(l.ready)
	l.mu.Lock()
	l.stopping = true
	unread := l.woken
	l.mu.Unlock()
	l.ticker.Stop()
	for _, p := range unread {
		if !p.registered {
			l.sockets[p.FD] = p
		}
	}
	for _, p := range l.sockets {
		l.finish(p, outcomeClose)
	}
	_ = l.poller.Close()
}

// mail runs write under the lock, unless the loop has stopped.
func (l *loop) mail(write func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopping {
		return false
	}
	write()
	if !l.triggered {
		l.triggered = l.poller.Trigger(queue.HighPriority, l.mailFn, nil) == nil
	}
	return true
}

func (l *loop) wakeAll() { l.mail(func() { l.ticked = true }) }

// adopt takes over a plain socket, and reports whether it could.
func (l *loop) adopt(c *Conn, socket net.Conn) bool {
	fd, ok := duplicate(socket)
	if !ok {
		return false
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	p := &plain{PollAttachment: netpoll.PollAttachment{FD: fd}, loop: l, conn: c, readable: true, writable: true}
	c.socket = p
	if !l.mail(func() { l.woken = append(l.woken, p) }) {
		p.close()
		return false
	}
	_ = socket.Close()
	return true
}

func (l *loop) readMail(any) error {
	l.mu.Lock()
	if l.stopping {
		l.mu.Unlock()
		return gneterrors.ErrEngineShutdown
	}
	woken, ticked := l.woken, l.ticked
	l.woken, l.ticked, l.triggered = l.spare[:0], false, false
	l.mu.Unlock()
	for _, p := range woken {
		if !p.registered {
			l.register(p)
		} else if l.sockets[p.FD] == p {
			l.finish(p, p.conn.turn())
		}
	}
	clear(woken)
	l.spare = woken
	if ticked {
		l.tick()
	}
	return nil
}

func (l *loop) register(p *plain) {
	if len(l.sockets) == 0 {
		l.ticker.Reset(l.server.tick())
	}
	p.registered, l.sockets[p.FD] = true, p
	if l.poller.AddReadWrite(&p.PollAttachment, true) != nil {
		l.finish(p, outcomeClose)
	}
}

func (l *loop) tick() {
	now := l.server.Cache.Now()
	for _, p := range l.sockets {
		outcome := p.conn.tick(now)
		if outcome == outcomeAgain {
			outcome = p.conn.turn()
		}
		l.finish(p, outcome)
	}
	if len(l.sockets) > 0 {
		l.ticker.Reset(l.server.tick())
	}
}

func (l *loop) ready(fd int, event netpoll.IOEvent, _ netpoll.IOFlags) error {
	p := l.sockets[fd]
	if p == nil {
		return nil
	}
	if event&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
		l.finish(p, outcomeClose)
		return nil
	}
	p.hungUp = p.hungUp || event&unix.EPOLLRDHUP != 0
	p.readable = p.readable || p.hungUp || event&unix.EPOLLIN != 0
	p.writable = p.writable || event&unix.EPOLLOUT != 0
	l.finish(p, p.conn.turn())
	return nil
}

func (l *loop) finish(p *plain, outcome outcome) {
	// A socket that yields before EAGAIN gets no new edge unless it is armed again.
	if outcome == outcomeAgain && l.poller.ModReadWrite(&p.PollAttachment, true) != nil {
		outcome = outcomeClose
	}
	if outcome == outcomeClose {
		delete(l.sockets, p.FD)
		_ = l.poller.Delete(p.FD) // a child process may share the socket for a moment
		p.conn.close()
	}
}
