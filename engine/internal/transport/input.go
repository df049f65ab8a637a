package transport

import (
	"bytes"
	"crypto/cipher"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Limits on what a session may ask to have buffered.
const (
	UntrustedMessage = 4 << 10 // before Trust
	SmallMessage     = 64 << 10
	MaxMessage       = 8 << 20
)

const (
	smallRead = 4 << 10
	largeRead = 64 << 10
)

// An input holds the bytes that were read and not yet consumed.
type input struct {
	buf           *bufpool.Buffer
	bytes         []byte // within buf
	need          int    // the length that the session waits for bytes to reach, or 0
	progressed    bool   // the last queueAnswers did something, so another may too
	cipher        cipher.Stream
	cipherStarted bool // cipher was set in this Consume
}

func (in *input) advance(used, need int) {
	in.bytes, in.need = in.bytes[used:], need
	in.progressed = in.progressed || need == 0 && used > 0 || in.cipherStarted
	if in.cipherStarted {
		in.cipher.XORKeyStream(in.bytes, in.bytes)
		in.cipherStarted = false
	}
}

// space returns a buffer for at least n more bytes.
func (in *input) space(n int) []byte {
	if cap(in.bytes)-len(in.bytes) < n {
		in.move(len(in.bytes) + n)
	}
	return in.bytes[len(in.bytes) : len(in.bytes)+n]
}

func (in *input) move(size int) {
	old := in.buf
	in.buf = bufpool.Get(size)
	in.bytes = append(in.buf.B[:0], in.bytes...)
	bufpool.Put(old)
}

// shrink frees the memory that the input does not need, and returns the amount that
// is held until the next turn.
func (in *input) shrink() int {
	switch {
	case len(in.bytes) == 0:
		in.release()
		return 0
	case bufpool.Cap(len(in.bytes)) < cap(in.buf.B)/4:
		in.move(len(in.bytes))
	}
	return cap(in.buf.B)
}

// take removes the bytes that were not consumed, and returns a copy of them.
func (in *input) take() []byte {
	defer in.release()
	return bytes.Clone(in.bytes)
}

// putBack returns to the empty input what was taken and not used.
func (in *input) putBack(b []byte) {
	if len(b) > 0 {
		copy(in.space(len(b)), b)
		in.bytes = in.bytes[:len(b)]
	}
}

func (in *input) release() {
	bufpool.Put(in.buf)
	in.buf, in.bytes = nil, nil
}

// CheckNeed returns the error that would end the connection if Consume asked for
// so many bytes, for a session that can tell its peer.
func (c *Conn) CheckNeed(need int) error {
	switch {
	case !c.trusted && need > UntrustedMessage:
		return shuffle.ErrLimit.Errorf("a message of %d bytes before the handshake; the limit is %d", need, UntrustedMessage)
	case need > MaxMessage:
		return shuffle.ErrLimit.Errorf("a message of %d bytes; the limit is %d", need, MaxMessage)
	case need > SmallMessage && c.server.lowOnMemory():
		return shuffle.ErrBusy.Errorf("no room for a message of %d bytes: over the limit of %d queued bytes", need, c.server.MaxQueuedBytes)
	}
	return nil
}

// readInput reads once. The buffer grows with the bytes that come, not with the
// length that a peer declares.
func (c *Conn) readInput() (int, error) {
	in, size := &c.in, largeRead
	_, blocking := c.socket.(*blockingSocket) // such a socket holds the buffer while it is idle
	if !c.trusted || c.server.lowOnMemory() || blocking && len(in.bytes) == 0 {
		size = smallRead
	}
	size = max(size, min(len(in.bytes), in.need-len(in.bytes)))
	if spare := cap(in.bytes) - len(in.bytes); spare >= smallRead {
		size = min(size, spare)
	}
	space := in.space(size)
	if blocking {
		c.account(cap(in.buf.B) - smallRead + c.out.shrink())
	}
	n, err := c.socket.read(space)
	if n == 0 {
		return 0, err
	}
	if in.cipher != nil {
		in.cipher.XORKeyStream(space[:n], space[:n])
	}
	in.bytes = in.bytes[:len(in.bytes)+n]
	c.now = c.server.Cache.Now()
	c.activeAt, c.readAt = c.now, c.now
	return n, nil
}
