//go:build !poll_opt

package transport

import (
	"bytes"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// startOneLoop returns a server, and a check that it has reported one failure.
func startOneLoop(t *testing.T) (s *Server, wantReport func(text string)) {
	var log bytes.Buffer
	s, err := Start(testenv.Listen(t), Config{
		Cache: outputs.New(0, 0), Disks: disk.NewScheduler(0), Loops: 1, IdleTimeout: time.Minute, HandshakeTimeout: time.Minute,
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	testenv.Must(t, err)
	return s, func(text string) {
		testenv.Must(t, s.Close())
		if s.Errors[shuffle.ErrInternal].Load() != 1 || !strings.Contains(log.String(), text) {
			t.Errorf("%d errors; the log has %q", s.Errors[shuffle.ErrInternal].Load(), &log)
		}
	}
}

func TestAPollerThatFailsIsLoggedAndCounted(t *testing.T) {
	s, wantReport := startOneLoop(t)
	l := s.loops[0]
	testenv.Must(t, l.poller.Close())
	l.wakeAll()
	<-l.done
	wantReport("an event loop failed")
}

func TestASocketThatCannotBeWatchedIsLoggedAndCounted(t *testing.T) {
	s, wantReport := startOneLoop(t)
	fd, err := unix.Open(t.TempDir(), unix.O_RDONLY|unix.O_CLOEXEC, 0) // epoll refuses a directory
	testenv.Must(t, err)
	l, c := s.loops[0], s.newConn(nil)
	p := &loopSocket{PollAttachment: netpoll.PollAttachment{FD: fd}, loop: l, conn: c}
	c.socket = p
	p.wake()
	testenv.Until(t, "it is closed", func() bool { return s.Connections.Load() == 0 })
	wantReport("cannot watch a connection")
}

// An echo is a protocol that sends back what it gets.
type echo struct {
	conn   *Conn
	opened chan *Conn
}

func (echo) Name() string      { return "echo" }
func (echo) Claims(byte) bool  { return true }
func (echo) MidTransfer() bool { return false }
func (echo) Close()            {}

func (e echo) Open(c *Conn) Session {
	c.Trust()
	e.opened <- c
	return echo{conn: c}
}

func (e echo) Consume(in []byte) (used, need int, err error) {
	e.conn.Write(in)
	return len(in), 1, nil
}

// An endlessEvent posts itself again as it is delivered, like workers that always
// have another result ready.
type endlessEvent struct {
	conn      *Conn
	delivered *atomic.Int64
}

func (endlessEvent) discard() {}

func (e endlessEvent) deliver() {
	e.delivered.Add(1)
	e.conn.post(e)
}

func TestALoopServesItsSocketsWhileCompletionsNeverPause(t *testing.T) {
	const busy, fresh = 2, 6
	protocol, listener := echo{opened: make(chan *Conn, busy+fresh)}, testenv.Listen(t)
	s, err := Start(listener, Config{
		Protocols: []Protocol{protocol}, Cache: outputs.New(0, 0), Disks: disk.NewScheduler(0), Loops: 1,
		MaxConnections: 100, MaxQueuedBytes: 1 << 20, IdleTimeout: time.Minute, HandshakeTimeout: time.Minute,
		Logger: slog.New(slog.DiscardHandler),
	})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, s.Close()) }()
	roundTrip := func(conn net.Conn) {
		_, err := conn.Write([]byte{1})
		testenv.Must(t, err)
		_, err = conn.Read(make([]byte, 1))
		testenv.Must(t, err)
	}
	connect := func() net.Conn {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
		testenv.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		testenv.Must(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		roundTrip(conn)
		return conn
	}

	var delivered atomic.Int64
	var conns []net.Conn
	for range busy {
		conns = append(conns, connect())
		c := <-protocol.opened
		c.post(endlessEvent{c, &delivered})
	}
	for range fresh {
		before := delivered.Load()
		conns = append(conns, connect())
		for _, conn := range conns {
			roundTrip(conn)
		}
		testenv.Until(t, "completions go on", func() bool { return delivered.Load() > before })
	}
}
