package fetcher

import (
	"errors"
	"hash/crc32"
	"net"
	"os"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	stageBytes  = 256 << 10 // holds the longest frame that answers a fetch
	directBytes = 64 << 10  // or more of a payload are read straight into their buffer
	// The frame after a payload of largeBytes is read with as little of its own
	// payload as can be, so that none of that is copied twice.
	largeBytes  = 128 << 10
	frameBytes  = 256
	idleTimeout = time.Minute // half of a server's, so that the client closes first
	timeoutTick = 4           // looks at the clock in each timeout
)

// A stream reads a connection through a buffer that it holds only while answers
// are due, and notices silence.
type stream struct {
	conn    *conn
	socket  net.Conn
	timeout time.Duration
	buf     *bufpool.Buffer
	staged  []byte // read and not yet used
	small   [frameBytes]byte
	direct  bool // the last payload was large

	reads, seen int // reads that brought bytes: in all, and at the last tick
	quiet       time.Duration
	wasOwed     bool
	splicer
}

var errIdle = errors.New("the connection was idle")

func (s *stream) open(socket net.Conn, timeout time.Duration) {
	s.socket, s.timeout = socket, timeout
	_ = socket.SetReadDeadline(time.Now().Add(s.interval()))
}

func (s *stream) interval() time.Duration { return min(s.timeout, idleTimeout) / timeoutTick }

func (s *stream) close() {
	bufpool.Put(s.buf)
	s.buf, s.staged = nil, nil
	s.splicer.close()
}

// read reads the socket once. What was answered is passed on first, since the
// read may wait.
func (s *stream) read(p []byte) (int, error) {
	s.conn.settle()
	for {
		n, err := s.socket.Read(p)
		if n > 0 {
			s.reads++
			return n, nil
		}
		if err = s.recover(err); err != nil {
			return 0, err
		}
	}
}

// recover returns nil if err only means that it is time to look at the clock,
// and the peer has not been silent for too long.
func (s *stream) recover(err error) error {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	retire := s.reads == s.seen && s.quiet >= idleTimeout && !s.wasOwed
	owed := s.conn.owed(retire)
	if s.quiet += s.interval(); s.reads != s.seen || owed != s.wasOwed {
		s.quiet = 0
	}
	s.seen, s.wasOwed = s.reads, owed
	switch {
	case owed && s.quiet+s.interval()/2 >= s.timeout:
		return shuffle.ErrUnavailable.Errorf("the node was silent for %v", s.timeout)
	case !owed && retire:
		return errIdle
	}
	return s.socket.SetReadDeadline(time.Now().Add(s.interval()))
}

// stage reads until n bytes are staged.
func (s *stream) stage(n int) error {
	for len(s.staged) < n {
		s.conn.settle()
		space := s.small[:]
		if len(s.staged) == 0 && !s.conn.owed(false) {
			s.close()
		} else {
			if s.buf == nil {
				s.buf = bufpool.Get(stageBytes)
			}
			space = s.buf.B
		}
		if s.direct {
			space = space[:max(n, frameBytes)]
		}
		have := copy(space, s.staged)
		got, err := s.read(space[have:])
		if err != nil {
			return err
		}
		s.staged = space[:have+got]
	}
	return nil
}

func (s *stream) take(n int) []byte {
	b := s.staged[:n]
	s.staged = s.staged[n:]
	return b
}

// frame returns the next frame. Its body is valid until the next call of any kind.
func (s *stream) frame() (wire.Header, []byte, error) {
	if err := s.stage(wire.HeaderLen); err != nil {
		return wire.Header{}, nil, err
	}
	header, err := wire.ParseHeader(s.staged)
	if err != nil {
		return header, nil, err
	}
	if wire.HeaderLen+header.Len > stageBytes {
		return header, nil, violation("an answer is too long")
	}
	if err := s.stage(wire.HeaderLen + header.Len); err != nil {
		return header, nil, err
	}
	body := s.take(wire.HeaderLen + header.Len)[wire.HeaderLen:]
	return header, body, header.Check(body)
}

func (s *stream) readFull(p []byte) error {
	s.direct = len(p) >= largeBytes
	for {
		if p = p[copy(p, s.take(min(len(p), len(s.staged)))):]; len(p) == 0 {
			return nil
		}
		if !s.direct && len(p) < directBytes {
			if err := s.stage(1); err != nil {
				return err
			}
			continue
		}
		n, err := s.read(p)
		if err != nil {
			return err
		}
		p = p[n:]
	}
}

// readSummed is readFull for a large payload. It sums each part as it comes,
// while that is still in the processor's cache.
func (s *stream) readSummed(p []byte) (sum uint32, err error) {
	s.direct = true
	for n := copy(p, s.take(min(len(p), len(s.staged)))); err == nil; n, err = s.read(p) {
		if sum, p = crc32.Update(sum, castagnoli, p[:n]), p[n:]; len(p) == 0 {
			break
		}
	}
	return sum, err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (s *stream) skip(n int) error {
	for s.direct = false; n > 0; n -= len(s.take(min(n, len(s.staged)))) {
		if err := s.stage(1); err != nil {
			return err
		}
	}
	return nil
}
