//go:build !poll_opt

package transport

import (
	"bytes"
	"log/slog"
	"strings"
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
	p := &plain{PollAttachment: netpoll.PollAttachment{FD: fd}, loop: l, conn: c}
	c.socket = p
	p.wake()
	testenv.Until(t, "it is closed", func() bool { return s.Connections.Load() == 0 })
	wantReport("cannot watch a connection")
}
