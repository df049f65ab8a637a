//go:build !poll_opt

package transport

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// unsentBytes bounds what waits in a socket without having been sent. It leaves
// TCP's window alone, and keeps a small answer from queueing behind megabytes.
const unsentBytes = 512 << 10

// A loop runs the turns of many sockets on one goroutine.
type loop struct {
	server  *Server
	poller  *netpoll.Poller
	sockets map[int]*loopSocket
	ticker  *time.Timer
	done    chan struct{}
	spare   []*loopSocket
	pipe    pipe

	// Other goroutines fill in the fields below, and signal an eventfd that the poller watches like
	// any socket. The poller's own task queue will not do: it is run until it is empty,
	// so busy disk workers could keep the loop from ever looking at its sockets.
	eventFD   int
	mu        sync.Mutex
	woken     []*loopSocket
	ticked    bool
	signalled bool
	stopping  bool // no signal may follow: the eventfd's number is about to be another's
}

func (s *Server) startLoops() error {
	for range s.Loops {
		l, err := newLoop(s)
		if err != nil {
			return err
		}
		s.loops = append(s.loops, l)
		go l.run()
	}
	return nil
}

func newLoop(s *Server) (*loop, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, err
	}
	eventFD, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, errors.Join(err, poller.Close())
	}
	if err := poller.AddRead(&netpoll.PollAttachment{FD: eventFD}, true); err != nil {
		return nil, errors.Join(err, poller.Close(), unix.Close(eventFD))
	}
	l := &loop{server: s, poller: poller, eventFD: eventFD, sockets: map[int]*loopSocket{}, done: make(chan struct{})}
	l.ticker = time.AfterFunc(time.Hour, l.wakeAll)
	return l, nil
}

func (s *Server) stopLoops() {
	for _, l := range s.loops {
		l.notify(func() { l.stopping = true })
		<-l.done
	}
}

func (l *loop) run() {
	defer close(l.done)
	nameThread()
	if err := l.poller.Polling(l.ready); !errors.Is(err, gneterrors.ErrEngineShutdown) {
		l.server.report("an event loop failed; its connections are closed, and new ones are served without it", err)
	}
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
	l.pipe.close()
	_ = l.poller.Close()
	_ = unix.Close(l.eventFD)
}

// threadName is empty unless the linker sets it. Each loop then keeps to one thread
// of that name, so that the kernel's figures for a thread are those of a loop.
var threadName string

func nameThread() {
	if threadName != "" {
		runtime.LockOSThread()
		_ = os.WriteFile("/proc/thread-self/comm", []byte(threadName), 0)
	}
}

// notify runs write under the lock and wakes the loop. It reports false, and does
// neither, if the loop has stopped.
func (l *loop) notify(write func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopping {
		return false
	}
	write()
	if !l.signalled {
		// Each write is an edge, so the counter is never read. It cannot reach its limit.
		one := [8]byte{}
		binary.NativeEndian.PutUint64(one[:], 1)
		_, err := unix.Write(l.eventFD, one[:])
		l.signalled = err == nil
	}
	return true
}

func (l *loop) wakeAll() { l.notify(func() { l.ticked = true }) }

// adopt takes over a bare socket, and reports whether it could.
func (l *loop) adopt(c *Conn, socket net.Conn) bool {
	fd, ok := duplicate(socket)
	if !ok {
		return false
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentBytes)
	p := &loopSocket{PollAttachment: netpoll.PollAttachment{FD: fd}, loop: l, conn: c, readable: true, writable: true}
	c.socket = p
	if !l.notify(func() { l.woken = append(l.woken, p) }) {
		p.close()
		return false
	}
	_ = socket.Close()
	return true
}

func (l *loop) handleNotices() error {
	l.mu.Lock()
	if l.stopping {
		l.mu.Unlock()
		return gneterrors.ErrEngineShutdown
	}
	woken, ticked := l.woken, l.ticked
	l.woken, l.ticked, l.signalled = l.spare[:0], false, false
	l.mu.Unlock()
	for _, p := range woken {
		if !p.registered {
			l.register(p)
		} else if l.sockets[p.FD] == p {
			l.finish(p, p.conn.runTurn())
		}
	}
	clear(woken)
	l.spare = woken
	if ticked {
		l.tick()
	}
	return nil
}

func (l *loop) register(p *loopSocket) {
	if len(l.sockets) == 0 {
		l.ticker.Reset(l.server.tickInterval())
	}
	p.registered, l.sockets[p.FD] = true, p
	if err := l.poller.AddReadWrite(&p.PollAttachment, true); err != nil {
		l.server.report("cannot watch a connection; closing it", err)
		l.finish(p, outcomeClose)
	}
}

func (l *loop) tick() {
	now := l.server.Cache.Now()
	for _, p := range l.sockets {
		outcome := p.conn.checkTimeouts(now)
		if outcome == outcomeAgain {
			outcome = p.conn.runTurn()
		}
		l.finish(p, outcome)
	}
	if len(l.sockets) > 0 {
		l.ticker.Reset(l.server.tickInterval())
	}
}

func (l *loop) ready(fd int, event netpoll.IOEvent, _ netpoll.IOFlags) error {
	if fd == l.eventFD {
		return l.handleNotices()
	}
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
	if p.lent != nil && p.hungUp {
		l.finish(p, outcomeClose) // no answer could reach the sender of the upload
		return nil
	}
	if p.lent != nil && event&unix.EPOLLIN != 0 {
		p.lent.signal()
	}
	p.writable = p.writable || event&unix.EPOLLOUT != 0
	l.finish(p, p.conn.runTurn())
	return nil
}

// finish does what the outcome of a turn asks for.
func (l *loop) finish(p *loopSocket, outcome outcome) {
	// A socket that yields before EAGAIN gets no new edge unless it is armed again.
	if outcome == outcomeAgain {
		if err := l.poller.ModReadWrite(&p.PollAttachment, true); err != nil {
			l.server.report("cannot watch a connection; closing it", err)
			outcome = outcomeClose
		}
	}
	if outcome == outcomeClose {
		delete(l.sockets, p.FD)
		_ = l.poller.Delete(p.FD) // a child process may share the socket for a moment
		p.conn.close()
		if len(l.sockets) == 0 {
			l.pipe.close()
		}
	}
}
