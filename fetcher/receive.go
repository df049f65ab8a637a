package fetcher

import (
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// errMismatch reaches a caller only after a second try, before which the server
// has checked the bytes on its disk.
var errMismatch = shuffle.ErrGarbled.Errorf("the bytes failed their checksum twice, and are sound on the node's disk")

var errNoChecksums = shuffle.ErrUnsupported.Errorf("the output has no checksums; add them, or set SkipChecksums")

func violation(what string) error {
	return shuffle.ErrInvalid.Errorf("the server broke the protocol: %s", what)
}

// receive reads answers until the connection fails.
func (c *conn) receive() error {
	for {
		header, body, err := c.frame()
		if err != nil {
			return err
		}
		if header.ID == 0 && header.Kind == wire.KindError {
			return mux.Refusal(body)
		}
		if c.request == nil || c.request.id != header.ID {
			c.peer.mu.Lock()
			c.request = c.requests[header.ID]
			c.peer.mu.Unlock()
		}
		switch r := c.request; {
		case r == nil:
			err = violation("an answer to no request")
		case header.Kind == wire.KindData:
			err = c.receiveData(r, body)
		case header.Kind == wire.KindFailed:
			err = c.receiveFailed(r, body)
		case header.Kind == wire.KindError:
			err = c.receiveError(r, body)
		default:
			err = violation("an answer of an unknown kind")
		}
		if err != nil {
			return err
		}
	}
}

func (r *request) span(position int) (*span, error) {
	if position >= len(r.spans) || r.spans[position] == nil {
		return nil, violation("a second answer to a span, or one to no span")
	}
	return r.spans[position], nil
}

func (c *conn) answer(r *request, position int, err error) {
	s := r.spans[position]
	if s.err = err; err != nil {
		s.dropBytes()
	}
	r.spans[position] = nil
	c.answered, c.of = append(c.answered, s), append(c.of, r)
}

func (c *conn) receiveFailed(r *request, body []byte) error {
	failed := new(wire.Failed)
	if err := failed.Decode(body); err != nil {
		return err
	}
	_, err := r.span(failed.Span)
	if err == nil {
		c.answer(r, failed.Span, &failed.Err)
	}
	return err
}

func (c *conn) receiveError(r *request, body []byte) error {
	failure := new(wire.Error)
	if err := failure.Decode(body); err != nil {
		return err
	}
	for position, s := range r.spans {
		if s != nil {
			c.answer(r, position, failure)
		}
	}
	return nil
}

func (c *conn) receiveData(r *request, body []byte) error {
	d, read := &c.data, r.lane.read
	if err := d.Decode(body); err != nil {
		return err
	}
	s, err := r.span(d.Span)
	if err != nil {
		return err
	}
	if err := s.describe(d, read.flags); err != nil {
		return err
	}
	check := !c.peer.fetcher.options.SkipChecksums
	var failure error
	switch {
	case c.app != "" && c.app != read.request.Shuffle.App:
		failure, err = mux.Outside(c.peer.addr, c.app), c.skip(d.Payload)
	case d.Payload == 0:
	case read.over.Load():
		err = c.skip(d.Payload)
	case check && !d.Checksums:
		failure, err = errNoChecksums, c.skip(d.Payload)
	case read.sink != nil:
		failure, err = read.sink.receive(s, &c.stream, check)
	case check && len(d.Blocks) == 1 && d.Payload >= largeBytes:
		var sum uint32
		s.buf = bufpool.Get(d.Payload)
		if sum, err = c.readSummed(s.buf.B); sum != s.blocks[0].Checksum {
			failure = errMismatch
		}
	default:
		s.buf = bufpool.Get(d.Payload)
		if err = c.readFull(s.buf.B); err == nil && check && !s.intact(s.buf.B) {
			failure = errMismatch
		}
	}
	if err == nil {
		c.worked = true
		c.answer(r, d.Span, failure)
		if c.direct {
			c.settle() // so that its buffer can be the next one's too
		}
	}
	return err
}

// describe notes an answer in its span, if it is one that the span allows.
func (s *span) describe(d *wire.Data, flags wire.FetchFlags) error {
	s.blocks, s.content, s.left = append(s.blocks[:0], d.Blocks...), d.Content, d.Next
	s.bytes, s.finished, s.damaged = d.Payload, 0, 0
	if flags&wire.FetchLengths != 0 {
		if len(d.Blocks) != s.Count || d.Payload != 0 {
			return violation("lengths were asked for, and something else came")
		}
		return nil
	}
	for _, block := range d.Blocks {
		if block.Length > shuffle.PieceSize && len(d.Blocks) > 1 {
			return violation("a block of several pieces is not alone in its answer")
		}
		if (shuffle.Extent{Length: block.Length}).Pieces() == s.Piece+1 {
			s.finished++
		}
	}
	switch {
	case len(d.Blocks) > s.Count || d.Payload > s.Cap || d.Payload != s.payload():
		return violation("an answer is longer than was allowed, or than it says")
	case len(d.Blocks) == 0 && (wire.Block{Length: d.Next}).PieceLen(s.Piece) <= s.Cap:
		return violation("a block was left out that would have fitted")
	}
	return nil
}
