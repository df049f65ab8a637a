package fetcher

import (
	"errors"
	"hash/crc32"
	"net"
	"os"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	maxFrame = 256 << 10 // the longest that answers a fetch, without its payload
	// Between small payloads, one read brings many frames. After a largePayload, the
	// next is expected to be large too, and little of it is read with its frame, since
	// that part is copied twice.
	largePayload                  = 32 << 10
	longLookahead, shortLookahead = 64 << 10, 2 << 10

	idleTimeout = time.Minute // half of a server's, so that the client closes first
	timeoutTick = 4           // how often the clock is checked within one timeout
)

// A frameReader reads frames through a buffer that it holds only while answers are
// due, and payloads straight into their place. It notices a peer that falls silent.
type frameReader struct {
	socket        net.Conn
	timeout       time.Duration
	awaitsAnswers func(retire bool) bool // see conn.awaitsAnswers

	buf       *bufpool.Buffer
	idleBuf   [512]byte // stands in for buf while no answer is due
	buffered  []byte    // read and not yet used
	lookahead int

	reads, readsAtTick int // counts the reads that brought bytes; its value at the last tick
	silentFor          time.Duration
	wasAwaiting        bool
}

var errIdle = errors.New("the connection was idle")

func (r *frameReader) open(socket net.Conn, timeout time.Duration, awaitsAnswers func(bool) bool) {
	r.socket, r.timeout, r.awaitsAnswers, r.lookahead = socket, timeout, awaitsAnswers, shortLookahead
	_ = socket.SetReadDeadline(time.Now().Add(r.tick()))
}

func (r *frameReader) tick() time.Duration { return min(r.timeout, idleTimeout) / timeoutTick }

func (r *frameReader) release() {
	bufpool.Put(r.buf)
	r.buf, r.buffered = nil, nil
}

// read returns some bytes from the socket, or why there will be none.
func (r *frameReader) read(p []byte) (int, error) {
	for {
		n, err := r.socket.Read(p)
		if n > 0 {
			r.reads++
			return n, nil
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = r.checkSilence()
		}
		if err != nil {
			return 0, err
		}
	}
}

// checkSilence is called at each tick. It fails if the peer has owed an answer for the
// whole timeout, or the connection has been idle for long.
func (r *frameReader) checkSilence() error {
	heard := r.reads != r.readsAtTick
	retire := !heard && r.silentFor >= idleTimeout && !r.wasAwaiting
	awaiting := r.awaitsAnswers(retire)
	r.silentFor += r.tick()
	if heard || awaiting != r.wasAwaiting {
		r.silentFor = 0
	}
	r.readsAtTick, r.wasAwaiting = r.reads, awaiting
	switch {
	case awaiting && r.silentFor+r.tick()/2 >= r.timeout:
		return shuffle.ErrUnavailable.Errorf("the node was silent for %v", r.timeout)
	case !awaiting && retire:
		return errIdle
	}
	return r.socket.SetReadDeadline(time.Now().Add(r.tick()))
}

// fill reads until n bytes are buffered.
func (r *frameReader) fill(n int) error {
	for len(r.buffered) < n {
		space := r.idleBuf[:]
		if len(r.buffered) == 0 && !r.awaitsAnswers(false) {
			r.release()
		} else {
			space = r.grow(max(n, r.lookahead))
		}
		have := copy(space, r.buffered)
		got, err := r.read(space[have:])
		if err != nil {
			return err
		}
		r.buffered = space[:have+got]
	}
	return nil
}

// grow returns the first n bytes of the buffer.
func (r *frameReader) grow(n int) []byte {
	if r.buf == nil || cap(r.buf.B) < n {
		old := r.buf
		r.buf = bufpool.Get(n)
		r.buffered = append(r.buf.B[:0], r.buffered...)
		bufpool.Put(old)
	}
	return r.buf.B[:n]
}

// take returns up to n of the buffered bytes.
func (r *frameReader) take(n int) []byte {
	b := r.buffered[:min(n, len(r.buffered))]
	r.buffered = r.buffered[len(b):]
	return b
}

// frame returns the next frame. Its body is valid until the next call of any kind.
func (r *frameReader) frame() (wire.Header, []byte, error) {
	if err := r.fill(wire.HeaderLen); err != nil {
		return wire.Header{}, nil, err
	}
	header, err := wire.ParseHeader(r.buffered)
	if err != nil {
		return header, nil, err
	}
	size := wire.HeaderLen + header.Len
	if size > maxFrame {
		return header, nil, plan.Violation("an answer is too long")
	}
	if err := r.fill(size); err != nil {
		return header, nil, err
	}
	body := r.take(size)[wire.HeaderLen:]
	return header, body, header.Check(body)
}

// readPart reads some of the rest of a payload of the given size.
func (r *frameReader) readPart(rest []byte, size int) (int, error) {
	r.lookahead = longLookahead
	if size >= largePayload {
		r.lookahead = shortLookahead
		if len(r.buffered) == 0 {
			return r.read(rest)
		}
	}
	if err := r.fill(1); err != nil {
		return 0, err
	}
	return copy(rest, r.take(len(rest))), nil
}

// readFull fills p with a payload, and returns how much of it came.
func (r *frameReader) readFull(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = r.readPart(p[done:], len(p))
		done += n
	}
	return done, err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// readSummed is readFull for a payload with one checksum. It sums each part as it
// comes, while that is still in the processor's cache.
func (r *frameReader) readSummed(p []byte) (done int, sum uint32, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = r.readPart(p[done:], len(p))
		sum = crc32.Update(sum, castagnoli, p[done:done+n])
		done += n
	}
	return done, sum, err
}

func (r *frameReader) skip(n int) error {
	r.lookahead = longLookahead
	for n > 0 {
		if err := r.fill(1); err != nil {
			return err
		}
		n -= len(r.take(n))
	}
	return nil
}
