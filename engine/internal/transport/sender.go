package transport

import (
	"time"

	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Handler is a protocol's part in answering a request R for some bytes of one
// output. Locate may run on any goroutine, so it must read nothing that the session
// changes; the others run in turns.
type Handler[R any] interface {
	// Opener returns what reads the output from its disk. It must keep no reference to r.
	Opener(r *R) outputs.Opener
	// Locate returns the bytes to send. It may note things in r, and may be
	// called more than once. If Header will not look at t, it should release t.
	Locate(r *R, t *outputs.Table) (shuffle.Extent, error)
	// Header appends what goes just before the bytes. It may begin a Group instead.
	// If the bytes then turn out not to be in memory, the header is discarded.
	Header(b []byte, r *R, t *outputs.Table, e shuffle.Extent) []byte
	// Queued is told that the answer will be sent, and returns how many blocks it ends.
	Queued(r *R) (blocks int)
	// Fail answers instead, with Conn.Write or Conn.Abort. ErrBusy means a stuck
	// disk or a shortage. It must not call Send.
	Fail(r *R, err error)
}

// A Check examines a request's bytes on a worker before they are sent.
type Check[R any] func(*R, *outputs.File, *outputs.Table) error

// A Sender answers a connection's requests for file bytes: at once if they are
// in memory, and else when a worker has read them, so in any order. Each request
// ends in one call of Queued or Fail, unless the connection closes. A protocol that
// needs order sends one at a time, when Pending is 0.
type Sender[R any] struct {
	// Memory, unless nil, is asked for the outputs that are not cached, before a worker is.
	Memory shuffle.MemoryResolver

	conn    *Conn
	handler Handler[R]
	backlog backlog[R]

	// Scratch space, so that a request that is answered at once allocates nothing.
	current R
	table   outputs.Table
	header  []byte
}

// anyBacklog is the backlog of a Sender of any kind of request.
type anyBacklog interface {
	pending() int
	full() bool
	resume() bool
	expire() bool
	close()
}

// NewSender makes the connection's one Sender. A request fails with ErrBusy if its
// disk makes no progress for longer than timeout.
func NewSender[R any](c *Conn, handler Handler[R], timeout time.Duration) *Sender[R] {
	s := &Sender[R]{conn: c, handler: handler}
	s.backlog = backlog[R]{sender: s, timeout: timeout}
	c.backlog = &s.backlog
	return s
}

// Pending returns how many requests are not yet answered.
func (s *Sender[R]) Pending() int { return s.backlog.pending() }

// Send answers r from the wanted output. Call it only while Conn.CanAnswer holds.
func (s *Sender[R]) Send(want *outputs.Want, r R) { s.handle(want, r, purpose{}) }

// Measure is Send, but only Locate and Queued are called: no byte is read or sent.
func (s *Sender[R]) Measure(want *outputs.Want, r R) { s.handle(want, r, purpose{measure: true}) }

// Collect is Send, but the bytes go to a part of a Run, with no header. Locate must fail
// unless they have the part's length.
func (s *Sender[R]) Collect(want *outputs.Want, r R, part *Part) {
	s.handle(want, r, purpose{part: part})
}

// A purpose says what becomes of a request's bytes. The zero value sends them.
type purpose struct {
	measure bool
	part    *Part
}

func (s *Sender[R]) handle(want *outputs.Want, r R, p purpose) {
	s.current = r
	if !s.sendNow(want, &s.current, p) {
		s.backlog.add(want, r, p, nil)
	}
}

// SendChecked is Send, but a worker first calls check, which may block. Its
// error goes to Fail.
func (s *Sender[R]) SendChecked(want *outputs.Want, r R, check Check[R]) {
	s.backlog.add(want, r, purpose{}, check)
}

// sendNow answers r if that takes no wait for a disk.
func (s *Sender[R]) sendNow(want *outputs.Want, r *R, p purpose) bool {
	defer s.table.Release()
	f := s.conn.server.Cache.Get(want, s.conn.now, &s.table)
	if f == nil {
		f = outputs.FromMemory(s.Memory, want, &s.table)
	}
	if f == nil {
		return false
	}
	defer f.Release()
	extent, err := s.handler.Locate(r, &s.table)
	if err != nil {
		s.handler.Fail(r, err)
		return true
	}
	return s.finish(want, r, p, f, &s.table, extent, false)
}

// finish ends a request whose bytes have been located, and reports whether it could. It
// cannot if they are needed and not in memory, unless mayWait is set.
func (s *Sender[R]) finish(want *outputs.Want, r *R, p purpose, f *outputs.File, t *outputs.Table, e shuffle.Extent, mayWait bool) bool {
	switch {
	case p.part != nil:
		filled, err := p.part.fill(want.Key, f, e, s.conn.now, mayWait)
		if err != nil {
			s.handler.Fail(r, err)
			return true
		}
		if !filled {
			return false
		}
	case !p.measure:
		return s.enqueue(want, r, f, t, e, mayWait)
	}
	s.handler.Queued(r)
	return true
}

// enqueue is finish for an answer that goes straight to the output.
func (s *Sender[R]) enqueue(want *outputs.Want, r *R, f *outputs.File, t *outputs.Table, e shuffle.Extent, mayWait bool) bool {
	c := s.conn
	header := s.handler.Header(s.header[:0], r, t, e)
	if cap(header) <= smallRead {
		s.header = header
	}
	if !c.gathers(f, e) {
		if !mayWait && !f.Resident(shuffle.Extent{Offset: e.Offset, Length: min(e.Length, warmBytes)}, c.now) {
			return false
		}
		blocks := s.handler.Queued(r)
		c.out.addBytes(header)
		c.out.addFile(f, e, blocks, c.now)
		c.counters.answered(c, want.Key.Owner, blocks, e.Length)
		return true
	}

	answer := c.out.space(len(header) + int(e.Length))
	body := answer[copy(answer, header):]
	if mayWait {
		if err := f.ReadFull(body, e.Offset); err != nil {
			s.handler.Fail(r, err)
			return true
		}
	} else if !f.ReadNearby(body, e.Offset) {
		return false
	}
	c.out.commit(len(answer))
	blocks, path := s.handler.Queued(r), PathGather
	if c.copying {
		path = PathCopy
	}
	c.counters.blocks[path] += int64(blocks)
	c.counters.bytes[path] += e.Length
	c.counters.answered(c, want.Key.Owner, blocks, e.Length)
	return true
}

// gathers reports whether an extent is copied into the queue, or sent from its file.
// Each change between the two costs a write, so a group keeps to the way it began.
func (c *Conn) gathers(f *outputs.File, e shuffle.Extent) bool {
	switch o := &c.out; {
	case f.InMemory():
		return e.Length <= min(gatherLimit, int64(o.limit)/2)
	case c.copying:
		return e.Length <= int64(o.limit)/2
	case e.Length == 0:
		return true
	case e.Length > gatherLimit:
		return false
	case o.group == nil || !f.Kept():
		return true // a copy lets a file that is past the limit on open files close at once
	case o.endsInFile():
		return false
	case o.beginsGroup() && e.Length > groupGatherLimit:
		// Where each block must first be probed, reading it costs no more.
		return !f.KnownResident(e, c.now)
	}
	return true
}
