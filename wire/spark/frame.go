// Package spark turns the messages of Apache Spark's shuffle protocol into bytes
// and back. It does no I/O.
//
//	| frame length (8) | type (1) | header fields | body |
//
// Numbers are signed and big-endian. The length counts itself, and counts the
// body too except in [StreamResponse] and [UploadStream]. The body of an RPC is a
// [Message]. Decoded byte slices alias the input: copy them to keep them.
package spark

import (
	"encoding/binary"
	"math"
	"strconv"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Type says what a frame holds.
type Type uint8

// The types of frame, with the fields of [Header] that each uses.
const (
	ChunkRequest      Type = 0  // ID, Chunk
	ChunkSuccess      Type = 1  // ID, Chunk, BodyLen
	ChunkFailure      Type = 2  // ID, Chunk, Text
	RPCRequest        Type = 3  // ID, BodyLen
	RPCResponse       Type = 4  // ID, BodyLen
	RPCFailure        Type = 5  // ID, Text
	StreamRequest     Type = 6  // Name
	StreamResponse    Type = 7  // Name, BodyLen
	StreamFailure     Type = 8  // Name, Text
	OneWay            Type = 9  // BodyLen
	UploadStream      Type = 10 // ID, Text (a Message), BodyLen
	MergedMetaRequest Type = 11 // ID, Text (its other fields, undecoded)
)

// Sizes, in bytes.
const (
	// ChunkHeaderLen is the length of a ChunkRequest, and of a ChunkSuccess
	// without its body.
	ChunkHeaderLen = 21
	// MaxChunk is the largest body of a ChunkSuccess. A larger block can travel
	// only in a StreamResponse.
	MaxChunk = maxFrame - ChunkHeaderLen
	// MaxHeader is the longest header that Parse accepts. Spark's own server puts
	// whole stack traces in its failures.
	MaxHeader = 256 << 10
	// MaxUploadHeader takes its place for an UploadStream, whose header holds an index.
	MaxUploadHeader = 8 << 20

	prefixLen = 9
	maxFrame  = math.MaxInt32 - 1 + 8
)

// A Header is a frame without its body.
type Header struct {
	Type    Type
	ID      int64 // of the stream in the chunk types, else of the request
	Chunk   int32
	Name    []byte // see AppendStreamName
	Text    []byte
	BodyLen int64 // how many bytes follow the header
}

// Parse decodes the header at the start of b and returns its length. If b holds
// only part of it, Parse returns 0 and no error. After an error the rest of the
// connection's bytes mean nothing.
func (h *Header) Parse(b []byte) (int, error) {
	if len(b) < prefixLen {
		return 0, nil
	}
	length, kind := int64(binary.BigEndian.Uint64(b)), Type(b[8])
	if length < prefixLen || length > maxFrame {
		return 0, shuffle.ErrInvalid.Errorf("a frame of Spark's protocol cannot be %d bytes long", length)
	}
	end := length
	switch {
	case kind == ChunkSuccess || kind == RPCRequest || kind == RPCResponse:
		end = min(length, ChunkHeaderLen)
	case kind == OneWay:
		end = min(length, prefixLen+4)
	case kind > MergedMetaRequest:
		return 0, shuffle.ErrUnsupported.Errorf("frame type %d of Spark's protocol", kind)
	case kind == UploadStream && length > MaxUploadHeader:
		return 0, shuffle.ErrLimit.Errorf("an upload's header of %d bytes; the limit is %d", length, MaxUploadHeader)
	case kind != UploadStream && length > MaxHeader:
		return 0, shuffle.ErrLimit.Errorf("a frame header of %d bytes; the limit is %d", length, MaxHeader)
	}
	if int64(len(b)) < end {
		return 0, nil
	}
	*h = Header{Type: kind, BodyLen: length - end}
	if kind <= ChunkSuccess && end == ChunkHeaderLen { // nearly every frame
		h.ID, h.Chunk = int64(binary.BigEndian.Uint64(b[9:])), int32(binary.BigEndian.Uint32(b[17:]))
		return ChunkHeaderLen, nil
	}
	if err := h.parseFields(b[prefixLen:end]); err != nil {
		return 0, err
	}
	return int(end), nil
}

func (h *Header) parseFields(b []byte) error {
	c := cursor{b: b}
	switch h.Type {
	case ChunkRequest, ChunkSuccess:
		h.ID, h.Chunk = c.int64(), c.int32()
	case ChunkFailure:
		h.ID, h.Chunk, h.Text = c.int64(), c.int32(), c.bytes()
	case RPCRequest, RPCResponse:
		h.ID, _ = c.int64(), c.int32() // Spark too ignores the size field
	case RPCFailure:
		h.ID, h.Text = c.int64(), c.bytes()
	case StreamRequest:
		h.Name = c.bytes()
	case StreamResponse:
		h.Name, h.BodyLen = c.bytes(), c.int64()
	case StreamFailure:
		h.Name, h.Text = c.bytes(), c.bytes()
	case OneWay:
		c.int32()
	case UploadStream:
		h.ID, h.Text, h.BodyLen = c.int64(), c.bytes(), c.int64()
	case MergedMetaRequest:
		h.ID = c.int64()
		h.Text = c.b
	}
	if h.BodyLen < 0 {
		c.malformed("its body has a negative length")
	}
	return c.err
}

// Append appends the header to b. The caller sends BodyLen bytes after it.
func (h *Header) Append(b []byte) []byte {
	start, inFrame := len(b), int64(0)
	b = append(b, 0, 0, 0, 0, 0, 0, 0, 0, byte(h.Type))
	switch h.Type {
	case ChunkRequest:
		b = appendInt32(appendInt64(b, h.ID), h.Chunk)
	case ChunkSuccess:
		b, inFrame = appendInt32(appendInt64(b, h.ID), h.Chunk), h.BodyLen
	case ChunkFailure:
		b = appendBytes(appendInt32(appendInt64(b, h.ID), h.Chunk), h.Text)
	case RPCRequest, RPCResponse:
		b, inFrame = appendInt32(appendInt64(b, h.ID), h.BodyLen), h.BodyLen
	case RPCFailure:
		b = appendBytes(appendInt64(b, h.ID), h.Text)
	case StreamRequest:
		b = appendBytes(b, h.Name)
	case StreamResponse:
		b = appendInt64(appendBytes(b, h.Name), h.BodyLen)
	case StreamFailure:
		b = appendBytes(appendBytes(b, h.Name), h.Text)
	case OneWay:
		b, inFrame = appendInt32(b, h.BodyLen), h.BodyLen
	case UploadStream:
		b = appendInt64(appendBytes(appendInt64(b, h.ID), h.Text), h.BodyLen)
	case MergedMetaRequest:
		b = append(appendInt64(b, h.ID), h.Text...)
	}
	binary.BigEndian.PutUint64(b[start:], uint64(int64(len(b)-start)+inFrame))
	return b
}

// AppendRPC appends a whole RPCRequest or RPCResponse to b. A nil message is an
// empty body.
func AppendRPC(b []byte, kind Type, id int64, m Message) []byte {
	h, start := Header{Type: kind, ID: id}, len(b)
	b = h.Append(b)
	if m != nil {
		b = m.Append(b)
	}
	h.BodyLen = int64(len(b) - start - ChunkHeaderLen)
	h.Append(b[:start])
	return b
}

// AppendStreamName appends the name by which a StreamRequest asks for a chunk.
func AppendStreamName(b []byte, stream int64, chunk int32) []byte {
	return strconv.AppendInt(append(strconv.AppendInt(b, stream, 10), '_'), int64(chunk), 10)
}

// ParseStreamName undoes AppendStreamName for numbers that are not negative.
func ParseStreamName(name []byte) (stream int64, chunk int32, ok bool) {
	stream, rest, ok := number(name, math.MaxInt64)
	if !ok || len(rest) == 0 || rest[0] != '_' {
		return 0, 0, false
	}
	index, rest, ok := number(rest[1:], math.MaxInt32)
	return stream, int32(index), ok && len(rest) == 0
}

// number reads the decimal digits at the start of s.
func number[T string | []byte](s T, limit int64) (n int64, rest T, ok bool) {
	i := 0
	for ; i < len(s) && s[i] >= '0' && s[i] <= '9'; i++ {
		digit := int64(s[i] - '0')
		if n > (limit-digit)/10 {
			return 0, s, false
		}
		n = n*10 + digit
	}
	return n, s[i:], i > 0
}
