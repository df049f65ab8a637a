package transport

import (
	"context"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Limits on calls that run at once.
const (
	MaxCalls       = 512 // of one connection
	MaxServerCalls = 16384
)

// A call is a request that runs on a goroutine of its own.
type call struct {
	conn   *Conn
	held   int
	answer []byte
	err    error
}

// Go runs work that may block on a goroutine of its own, and writes the answer
// that it returns; an error goes to Abort instead. held is the memory that work
// keeps. Its context ends with the connection, or at a shutdown. Past the
// limits, Go returns ErrBusy and runs nothing.
func (c *Conn) Go(held int, work func(context.Context) ([]byte, error)) error {
	s := c.server
	if c.calls >= MaxCalls {
		return shuffle.ErrBusy.Errorf("the connection is at its limit of %d calls at once", MaxCalls)
	}
	if c.callBytes > SmallMessage && c.server.lowOnMemory() {
		return shuffle.ErrBusy.Errorf("the server is over its limit of %d queued bytes", s.MaxQueuedBytes)
	}
	running := s.calls.Add(1)
	if running > MaxServerCalls && c.calls > 0 {
		s.calls.Add(-1)
		return shuffle.ErrBusy.Errorf("the server is at its limit of %d calls at once", MaxServerCalls)
	}
	if c.callContext == nil {
		c.callContext, c.endCalls = context.WithCancel(s.untilShutdown)
	}
	k, ctx := &call{conn: c, held: held + callCost}, c.callContext
	c.calls++
	c.callBytes += k.held
	s.tasks.Go(func() {
		k.answer, k.err = work(ctx)
		s.calls.Add(-1)
		s.Queued.Add(int64(cap(k.answer)))
		c.post(k)
	})
	return nil
}

// CheckAnswer returns ErrBusy if there is no memory for a call's answer of n bytes.
// When memory is low, a connection's unsent answers get SmallMessage together.
// It may be called on any goroutine.
func (c *Conn) CheckAnswer(n int) error {
	if n <= callCost {
		return nil
	}
	unsent := c.unsent.Add(int64(n))
	if unsent > SmallMessage && c.server.lowOnMemory() {
		c.unsent.Add(-int64(n))
		return shuffle.ErrBusy.Errorf("no room for an answer of %d bytes: over the limit of %d queued bytes", n, c.server.MaxQueuedBytes)
	}
	return nil
}

const callCost = 4 << 10 // a goroutine's stack

func (k *call) discard() { k.conn.server.Queued.Add(-int64(cap(k.answer))) }

func (k *call) deliver() {
	c := k.conn
	c.calls--
	c.callBytes -= k.held
	switch {
	case c.state >= stateClosing:
	case k.err != nil:
		c.Abort(k.err)
	default:
		c.Write(k.answer)
		c.account(cap(c.in.bytes) + cap(c.out.bytes))
	}
	k.discard()
}
