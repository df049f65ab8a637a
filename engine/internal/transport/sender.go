package transport

import (
	"context"
	"os"
	"time"

	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Handler is a protocol's part in answering a request R for some bytes of one
// output. Open and Locate may run on any goroutine, so they must read nothing
// that the session changes; the others run in turns.
type Handler[R any] interface {
	// Disk names the disk that Open will go to. It must not block.
	Disk(r *R) string
	// Open opens an output that is not in the cache. It may block.
	Open(ctx context.Context, r *R) (*os.File, *shuffle.Index, error)
	// Locate returns the bytes to send. It may note things in r, and may be
	// called more than once.
	Locate(r *R, t *outputs.Table) (shuffle.Extent, error)
	// Header appends what goes before the bytes, and says how many blocks to count.
	Header(b []byte, r *R, t *outputs.Table, e shuffle.Extent) (header []byte, blocks int)
	// Fail answers instead, with Conn.Write or Conn.Abort. ErrBusy means a stuck
	// disk or a shortage. It must not call Send.
	Fail(r *R, err error)
}

// A Sender answers a connection's requests for file bytes: at once if they are
// in memory, and else when a worker has read them, so in any order. Each request
// ends in one Header that is sent or one Fail, unless the connection closes. A
// protocol that needs order sends one at a time, when Pending is 0.
type Sender[R any] struct {
	conn     *Conn
	handler  Handler[R]
	patience time.Duration
	current  R      // here, so that handing it to the Handler does not allocate
	header   []byte // scratch
	cold[R]
}

// sender is a Sender of any kind of request.
type sender interface {
	Pending() int
	room() bool
	resume() bool
	submit()
	expire() bool
	close()
}

// NewSender makes the connection's one Sender. A request that has waited for
// its disk for longer than patience fails with ErrBusy.
func NewSender[R any](c *Conn, handler Handler[R], patience time.Duration) *Sender[R] {
	s := &Sender[R]{conn: c, handler: handler, patience: patience}
	c.sender = s
	return s
}

// Send answers r from the wanted output. Call it only while there is Room.
func (s *Sender[R]) Send(want *outputs.Want, r R) {
	s.current = r
	if !s.sendNow(want, &s.current) {
		s.postpone(want, r, nil)
	}
}

// SendChecked is Send, but a worker first calls check, which may block. Its
// error goes to Fail.
func (s *Sender[R]) SendChecked(want *outputs.Want, r R, check func(*R, *outputs.File, shuffle.Extent) error) {
	s.postpone(want, r, check)
}

// sendNow answers r if that takes no wait for a disk.
func (s *Sender[R]) sendNow(want *outputs.Want, r *R) bool {
	f := s.conn.server.Cache.Get(want, s.conn.now)
	if f == nil {
		return false
	}
	extent, err := s.handler.Locate(r, f.Table)
	sent := err != nil || s.emit(want, r, f, extent, false)
	f.Release()
	if err != nil {
		s.handler.Fail(r, err)
	}
	return sent
}

// emit queues an answer, unless its bytes are neither warm nor found in memory.
func (s *Sender[R]) emit(want *outputs.Want, r *R, f *outputs.File, e shuffle.Extent, warm bool) bool {
	c := s.conn
	gather, path := e.Length <= gatherLimit, PathGather
	if c.copying {
		gather, path = e.Length <= int64(c.out.limit)/2, PathCopy
	}
	if !gather && !warm && !f.Resident(shuffle.Extent{Offset: e.Offset, Length: min(e.Length, warmBytes)}) {
		return false
	}
	var blocks int
	s.header, blocks = s.handler.Header(s.header[:0], r, f.Table, e)
	if gather {
		mark := len(c.out.bytes)
		answer := c.out.extend(len(s.header) + int(e.Length))
		body := answer[copy(answer, s.header):]
		if !warm && len(body) > 0 && !f.ReadNearby(body, e.Offset) {
			c.out.bytes = c.out.bytes[:mark]
			return false
		}
		if warm {
			if err := f.ReadFull(body, e.Offset); err != nil {
				c.out.bytes = c.out.bytes[:mark]
				s.handler.Fail(r, err)
				return true
			}
		}
		c.usage.bytes[path] += e.Length
	} else {
		c.Write(s.header)
		c.out.addSegment(f, e)
	}
	if cap(s.header) > smallRead {
		s.header = nil
	}
	c.usage.answered(c, want.Key.Owner, blocks, e.Length, gather)
	return true
}
