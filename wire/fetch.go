package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Limits of a fetch.
const (
	MaxSpans      = 16384 // spans in one request
	MaxSpanBlocks = 4096  // partitions in one span
)

// A Span asks for neighbouring blocks of one output, or for one piece of a
// block. It gets exactly one answer: a [Data], alone or in a [Batch], or a [Failed].
type Span struct {
	Map       int
	Attempt   int64
	Content   shuffle.ContentID // zero accepts any
	Partition int               // the first
	Count     int               // how many partitions; 1 unless Piece is 0
	Piece     int               // which piece of the first block
	Cap       int               // the most bytes to return; at most shuffle.PieceSize
}

// FetchFlags change how every span of a request is answered.
type FetchFlags uint8

// The flags of a fetch.
const (
	// FetchLengths asks for the lengths of the blocks, and no bytes.
	FetchLengths FetchFlags = 1 << iota
	// FetchVerify has the server check the bytes before it sends them, which
	// tells damage on its disk from damage in the network.
	FetchVerify

	knownFetchFlags = FetchLengths | FetchVerify
)

// A Fetch asks for blocks of one shuffle.
type Fetch struct {
	Shuffle shuffle.ID
	Flags   FetchFlags
	Spans   []Span
}

// Append implements Message.
func (f *Fetch) Append(b []byte) []byte {
	b = appendInt(append(appendShuffleID(b, f.Shuffle), byte(f.Flags)), len(f.Spans))
	last := &Span{}
	for i := range f.Spans {
		s := &f.Spans[i]
		b = binary.AppendVarint(b, int64(s.Map-last.Map))
		b = binary.AppendVarint(b, s.Attempt-last.Attempt)
		b = binary.AppendVarint(b, int64(s.Content-last.Content))
		b = binary.AppendVarint(b, int64(s.Partition-last.Partition))
		b = appendInt(appendInt(appendInt(b, s.Count), s.Piece), s.Cap)
		last = s
	}
	return b
}

// Decode implements Message.
func (f *Fetch) Decode(body []byte) error {
	r := FetchReader{Shuffle: f.Shuffle}
	n, err := r.Start(body)
	f.Shuffle, f.Flags, f.Spans = r.Shuffle, r.Flags, f.Spans[:0]
	for err == nil && r.Left > 0 {
		body = body[n:]
		n, err = r.Next(body)
		f.Spans = append(f.Spans, r.Span)
	}
	return err
}

// A FetchReader decodes a [Fetch] one span at a time, so that a server can stop
// in the middle of a request and hold nothing but its bytes.
type FetchReader struct {
	Shuffle shuffle.ID
	Flags   FetchFlags
	Left    int  // spans not yet read
	Span    Span // the one read last
}

// Start reads what comes before the spans, and returns its length.
func (r *FetchReader) Start(body []byte) (int, error) {
	c := cursor{b: body}
	if app := c.bytes(shuffle.MaxAppLen, "the length of an app name"); string(app) != r.Shuffle.App {
		r.Shuffle.App = string(app)
	}
	r.Shuffle.Shuffle, r.Flags = c.int(), FetchFlags(c.byte())
	if r.Flags&^knownFetchFlags != 0 {
		c.fail(shuffle.ErrUnsupported.Errorf("fetch flags %#x", uint8(r.Flags)))
	}
	const leastSpan = 7
	r.Left, r.Span = c.count(MaxSpans, leastSpan, "the number of spans in a request"), Span{}
	return len(body) - len(c.b), c.err
}

// Next reads the span at the start of b into r.Span, and returns its length.
func (r *FetchReader) Next(b []byte) (int, error) {
	c, s := cursor{b: b}, &r.Span
	r.Left--
	s.Map += int(c.varint())
	s.Attempt += c.varint()
	s.Content += shuffle.ContentID(c.varint())
	s.Partition += int(c.varint())
	s.Count = int(c.upTo(MaxSpanBlocks, "the number of partitions in a span"))
	s.Piece = int(c.upTo(1<<31-1, "a piece number"))
	s.Cap = int(c.upTo(shuffle.PieceSize, "the byte cap of a span"))
	switch {
	case s.Map < 0 || s.Map >= shuffle.MaxMaps || s.Attempt < 0 || s.Partition < 0 || s.Partition >= shuffle.MaxPartitions:
		c.malformed("a map, attempt or partition is out of range")
	case s.Count == 0 || s.Piece > 0 && s.Count > 1:
		c.malformed("a span names no block, or a later piece of several")
	}
	return len(b) - len(c.b), c.err
}
