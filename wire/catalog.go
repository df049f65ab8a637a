package wire

import (
	"encoding/binary"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// MaxListed is the most outputs in one [Listing].
const MaxListed = 10000

// A List asks for the outputs in a scope that sort after a given one. The
// answer is a [Listing].
type List struct {
	Scope shuffle.Scope
	After shuffle.OutputID
	Limit int // at most MaxListed
}

// Append implements Message.
func (l *List) Append(b []byte) []byte {
	return appendInt(appendOutputID(appendScope(b, l.Scope), l.After), l.Limit)
}

// Decode implements Message.
func (l *List) Decode(body []byte) error {
	c := cursor{b: body}
	l.Scope, l.After, l.Limit = c.scope(), c.outputID(), int(c.upTo(MaxListed, "the length of a listing"))
	return c.err
}

// A Listing is one page of outputs. One shorter than was asked for is the last.
type Listing struct{ Outputs []shuffle.OutputInfo }

// Append implements Message.
func (l *Listing) Append(b []byte) []byte {
	b = appendInt(b, len(l.Outputs))
	for _, o := range l.Outputs {
		b = binary.BigEndian.AppendUint64(appendOutputID(b, o.ID), uint64(o.Content))
		b = appendInt(appendInt(b, o.Partitions), o.Bytes)
		b = appendBool(binary.AppendVarint(b, o.Modified.UnixMilli()), o.Spark)
	}
	return b
}

// Decode implements Message.
func (l *Listing) Decode(body []byte) error {
	const leastOutput = 16
	c := cursor{b: body}
	l.Outputs = make([]shuffle.OutputInfo, c.count(MaxListed, leastOutput, "the length of a listing"))
	for i := range l.Outputs {
		l.Outputs[i] = shuffle.OutputInfo{
			ID: c.outputID(), Content: shuffle.ContentID(c.fixed64()), Partitions: c.int(), Bytes: c.int64(),
			Modified: time.UnixMilli(c.varint()), Spark: c.bool(),
		}
	}
	return c.err
}

// A Remove asks a server to delete the outputs in a scope. The answer is a
// [Removed].
type Remove struct {
	Scope shuffle.Scope
	// Partial says that the client reads Removed.Err. Without it, a removal that
	// fails in part is answered with an Error, which has no count.
	Partial bool
}

// Append implements Message.
func (r *Remove) Append(b []byte) []byte {
	b = appendScope(b, r.Scope)
	if r.Partial {
		b = append(b, partialMark)
	}
	return b
}

// Decode implements Message.
func (r *Remove) Decode(body []byte) error {
	c := cursor{b: body}
	r.Scope = c.scope()
	r.Partial = len(c.b) > 0 && c.byte() == partialMark
	return c.err
}

// partialMark follows the fields of a Remove that accepts a partial result, and
// of a Removed that is one.
const partialMark = 1

// A Removed says how many outputs were deleted.
type Removed struct {
	Outputs int
	// Err is why others may be left, or nil. It is sent only in answer to a
	// Remove with Partial set.
	Err *Error
}

// Append implements Message.
func (r *Removed) Append(b []byte) []byte {
	b = appendInt(b, r.Outputs)
	if r.Err != nil {
		b = r.Err.Append(append(b, partialMark))
	}
	return b
}

// Decode implements Message.
func (r *Removed) Decode(body []byte) error {
	c := cursor{b: body}
	*r = Removed{Outputs: c.int()}
	if len(c.b) > 0 && c.byte() == partialMark {
		r.Err = new(Error)
		r.Err.decode(&c)
	}
	return c.err
}

func appendScope(b []byte, s shuffle.Scope) []byte {
	if id, ok := s.Output(); ok {
		return appendOutputID(append(b, 3), id)
	}
	if id, ok := s.Shuffle(); ok {
		return appendShuffleID(append(b, 2), id)
	}
	if app, ok := s.App(); ok {
		return appendBytes(append(b, 1), app)
	}
	return append(b, 0)
}

func (c *cursor) scope() shuffle.Scope {
	switch c.byte() {
	case 0:
	case 1:
		return shuffle.AppScope(c.app())
	case 2:
		return shuffle.ShuffleScope(c.shuffleID())
	case 3:
		return shuffle.OutputScope(c.outputID())
	default:
		c.malformed("a scope of unknown depth")
	}
	return shuffle.Scope{}
}
