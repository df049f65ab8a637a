package sparkclient

import (
	"cmp"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

// The buffer holds the longest header, and is small enough to stay in the
// processor's cache.
const bufferLen = spark.MaxHeader

// A reader is the goroutine that takes the server's answers.
type reader struct {
	*Conn
	buf    []byte
	unread []byte // within buf
	last   *fetch // saves a lookup for all but a stream's first chunk
}

func (c *Conn) read() {
	defer close(c.stopped)
	r := reader{Conn: c, buf: make([]byte, bufferLen)}
	var h spark.Header
	for {
		n, err := h.Parse(r.unread)
		switch {
		case err != nil:
		case n == 0:
			err = r.fill()
		default:
			r.unread = r.unread[n:]
			err = r.frame(&h)
		}
		if err != nil {
			c.fail(err)
			return
		}
	}
}

func (r *reader) fill() error {
	kept := len(r.unread)
	if kept > 0 && &r.unread[0] != &r.buf[0] {
		copy(r.buf, r.unread)
	}
	n, err := r.conn.Read(r.buf[kept:])
	if r.unread = r.buf[:kept+n]; r.decrypt != nil {
		r.decrypt.XORKeyStream(r.unread[kept:], r.unread[kept:])
	}
	if n == 0 && err != nil {
		return shuffle.ErrUnavailable.Errorf("the connection to %s ended: %w", r.addr, err)
	}
	return nil
}

// take returns at least least, and at most most, of the next bytes.
func (r *reader) take(least, most int64) ([]byte, error) {
	for int64(len(r.unread)) < least {
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	n := min(most, int64(len(r.unread)))
	b := r.unread[:n:n]
	r.unread = r.unread[n:]
	return b, nil
}

func (r *reader) frame(h *spark.Header) error {
	switch h.Type {
	case spark.ChunkSuccess, spark.ChunkFailure:
		if r.last == nil || r.last.handle.Stream != h.ID {
			r.mu.Lock()
			r.last = r.fetches[h.ID]
			r.mu.Unlock()
		}
		return r.block(r.last, h)
	case spark.StreamResponse, spark.StreamFailure:
		// Spark goes by position alone. Comparing the name too exposes a server that
		// would hand it another block's bytes.
		r.mu.Lock()
		var f *fetch
		if len(r.queue) > 0 {
			f = r.queue[0]
		}
		r.mu.Unlock()
		h.ID, h.Chunk, _ = spark.ParseStreamName(h.Name)
		if f == nil || h.ID != f.handle.Stream || int(h.Chunk) != len(f.answered)-f.left {
			return shuffle.ErrInvalid.Errorf("%s answered stream request %.40q out of turn", r.addr, h.Name)
		}
		return r.block(f, h)
	case spark.RPCResponse, spark.RPCFailure:
		return r.answer(h)
	}
	return shuffle.ErrInvalid.Errorf("%s sent a frame of type %d", r.addr, h.Type)
}

func (r *reader) block(f *fetch, h *spark.Header) (err error) {
	if f == nil || h.Chunk < 0 || int(h.Chunk) >= len(f.answered) || f.answered[h.Chunk] {
		return shuffle.ErrInvalid.Errorf("%s sent chunk %d of stream %d, which is not awaited", r.addr, h.Chunk, h.ID)
	}
	f.answered[h.Chunk] = true
	if h.Type == spark.ChunkFailure || h.Type == spark.StreamFailure {
		f.err = cmp.Or[error](f.err, &Failure{string(h.Text)})
	}
	least := h.BodyLen
	if least > WholeBlock {
		least = 1
	}
	for part := (Part{Chunk: int(h.Chunk), Size: h.BodyLen}); ; part.Offset += int64(len(part.Data)) {
		if part.Data, err = r.take(least, part.Size-part.Offset); err != nil {
			return err
		}
		if f.err == nil {
			f.err = f.visit(part)
		}
		if part.Last() {
			break
		}
	}
	if f.left--; f.left == 0 {
		r.mu.Lock()
		if delete(r.fetches, f.handle.Stream); len(r.queue) > 0 && r.queue[0] == f {
			r.queue = r.queue[1:]
		}
		r.mu.Unlock()
		r.last = nil
		f.done <- f.err
	}
	return nil
}

func (r *reader) answer(h *spark.Header) error {
	r.mu.Lock()
	pending := r.calls[h.ID]
	delete(r.calls, h.ID)
	r.mu.Unlock()
	switch {
	case pending == nil:
		return shuffle.ErrInvalid.Errorf("%s answered request %d, which is not awaited", r.addr, h.ID)
	case h.Type == spark.RPCFailure:
		pending.done <- &Failure{string(h.Text)}
		return nil
	case h.BodyLen > bufferLen:
		return shuffle.ErrLimit.Errorf("%s sent a reply of %d bytes; the limit is %d", r.addr, h.BodyLen, bufferLen)
	}
	body, err := r.take(h.BodyLen, h.BodyLen)
	if err == nil {
		pending.done <- pending.reply(body)
	}
	return err
}
