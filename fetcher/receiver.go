package fetcher

import (
	"runtime"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

var errNoChecksums = shuffle.ErrUnsupported.Errorf("the output has no checksums; add them, or set SkipChecksums")

// A receiver reads a connection's answers into the batches that asked for them.
type receiver struct {
	conn  *conn
	in    frameReader
	app   string // the only one that the node speaks for, if it has only that one's key
	check bool

	worked       bool      // an answer has come whole
	noYieldUntil time.Time // see yield

	// Scratch space for the frame at hand.
	table    wire.Batch
	data     wire.Data
	accepted []acceptedSpan
	payload  int // the bytes that follow the frame
}

// An acceptedSpan is one whose payload is still to be read.
type acceptedSpan struct {
	index int // in its request
	end   int // of its bytes, within the frame's payload
}

// run reads answers until the connection fails.
func (r *receiver) run() error {
	for {
		header, body, err := r.in.frame()
		if err != nil {
			return err
		}
		if header.ID == 0 && header.Kind == wire.KindError {
			return mux.Refusal(body)
		}
		request := r.conn.request(header.ID)
		if request.batch == nil {
			return plan.Violation("an answer to no request")
		}
		if err := r.receive(request, header.Kind, body); err != nil {
			return err
		}
		if request.batch.Answered() {
			large := request.batch.Bytes >= largePayload
			r.conn.finish(header.ID, request)
			if large {
				r.yield()
			}
		}
	}
}

func (r *receiver) receive(request request, kind wire.Kind, body []byte) error {
	switch kind {
	case wire.KindBatch, wire.KindData:
		return r.receiveData(request, kind, body)
	case wire.KindFailed:
		failed := new(wire.Failed)
		if err := failed.Decode(body); err != nil {
			return err
		}
		return request.batch.Fail(failed.Span, &failed.Err)
	case wire.KindError:
		failure := new(wire.Error)
		if err := failure.Decode(body); err != nil {
			return err
		}
		request.batch.FailRest(failure)
		return nil
	}
	return plan.Violation("an answer of an unknown kind")
}

// receiveData reads the payload of a frame straight into the batch's buffer. If the
// connection fails on the way, the answers that have come whole are kept.
func (r *receiver) receiveData(request request, kind wire.Kind, body []byte) error {
	b := request.batch
	r.accepted, r.payload = r.accepted[:0], 0
	err := r.acceptAll(request, kind, body)
	arrived, checked := -1, !r.check
	switch {
	case err != nil:
	case b.Cancelled():
		err = r.in.skip(r.payload)
		if err == nil {
			for _, span := range r.accepted {
				b.Reject(span.index, errReadClosed)
			}
			return nil
		}
	case r.check && len(r.accepted) == 1 && len(r.data.Blocks) == 1 && r.data.Checksums && r.payload > 0:
		var sum uint32
		arrived, sum, err = r.in.readSummed(b.PayloadBuffer(r.payload))
		checked = true
		if sum != r.data.Blocks[0].Checksum {
			b.Reject(r.accepted[0].index, plan.ErrMismatch)
		}
	default:
		arrived, err = r.in.readFull(b.PayloadBuffer(r.payload))
	}
	for _, span := range r.accepted {
		if span.end > arrived {
			b.Retract(span.index)
			continue
		}
		r.worked = true
		if !checked {
			b.Check(span.index, plan.ErrMismatch)
		}
	}
	return err
}

// acceptAll notes each answer in a frame. A server that predates batches sends them
// one at a time.
func (r *receiver) acceptAll(request request, kind wire.Kind, body []byte) error {
	if kind == wire.KindData {
		if err := r.data.Decode(body); err != nil {
			return err
		}
		return r.accept(request)
	}
	if err := r.table.Decode(body); err != nil {
		return err
	}
	if r.table.Len() == 0 {
		return plan.Violation("a batch with no answer")
	}
	for r.table.Len() > 0 {
		if err := r.table.Next(&r.data); err != nil {
			return err
		}
		if err := r.accept(request); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) accept(request request) error {
	b, d := request.batch, &r.data
	if err := b.Accept(d); err != nil {
		return err
	}
	r.payload += d.Payload
	r.accepted = append(r.accepted, acceptedSpan{d.Span, r.payload})
	switch {
	case r.app != "" && r.app != request.queue.read.shuffle.App:
		b.Reject(d.Span, mux.Outside(r.conn.peer.addr, r.app))
	case r.check && !d.Checksums && d.Payload > 0:
		b.Reject(d.Span, errNoChecksums)
	}
	return nil
}

// yield lets the consumers go first, while the bytes are in the processor's cache,
// and give back buffers that are still there when they are filled again. Where
// other goroutines keep every processor busy, a yield costs their whole time
// slices, so after a slow one there is none for fifty times as long.
func (r *receiver) yield() {
	const slow, longestRest = 8 * time.Millisecond, 10 * time.Second
	start := time.Now()
	if start.Before(r.noYieldUntil) {
		return
	}
	runtime.Gosched()
	if took := time.Since(start); took > slow {
		r.noYieldUntil = start.Add(min(50*took, longestRest))
	}
}
