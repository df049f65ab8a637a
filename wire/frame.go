// Package wire turns messages of the native protocol into bytes and back. It
// does no I/O. docs/protocol.md is the specification.
//
//	| kind (1) | body length (3) | request id (4) | body CRC32C (4) | header CRC32C (4) | body |
//
// Numbers in the header are big-endian. A Data or Batch frame is followed by a
// payload, whose lengths and checksums are in its body. Decoded byte slices alias
// the input: copy them to keep them.
package wire

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Sizes of a frame's parts, in bytes.
const (
	HeaderLen = 16
	MaxBody   = 4 << 20
)

// A Kind says what a frame's body holds.
type Kind uint8

// The kinds of frame, but for the tracker's, which are 0x20 to 0x3f.
const (
	KindReply    Kind = 0x01 // the answer to any request but a fetch
	KindError    Kind = 0x02 // a whole request failed; with id 0, the connection
	KindAuth     Kind = 0x03
	KindPing     Kind = 0x04 // asks for any answer, as a sign of life
	KindFetch    Kind = 0x08
	KindData     Kind = 0x09
	KindFailed   Kind = 0x0a // one span of a fetch failed
	KindBatch    Kind = 0x0b // the answers to several spans of a fetch
	KindList     Kind = 0x10
	KindDescribe Kind = 0x11
	KindRemove   Kind = 0x12
	KindHello    Kind = 'S' // the first byte of every connection
)

// A Header is the fixed start of a frame.
type Header struct {
	Kind Kind
	Len  int // of the body
	ID   uint32
	sum  uint32
}

// ParseHeader checks and decodes the first HeaderLen bytes of b.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < HeaderLen || shuffle.Checksum(b[:12]) != binary.BigEndian.Uint32(b[12:]) {
		return Header{}, shuffle.ErrGarbled.Errorf("a frame header fails its checksum")
	}
	h := Header{
		Kind: Kind(b[0]),
		Len:  int(binary.BigEndian.Uint32(b) & 0xffffff),
		ID:   binary.BigEndian.Uint32(b[4:]),
		sum:  binary.BigEndian.Uint32(b[8:]),
	}
	if h.Len > MaxBody {
		return Header{}, shuffle.ErrLimit.Errorf("a frame of %d bytes; the limit is %d", h.Len, MaxBody)
	}
	return h, nil
}

// Check reports whether body is the one that the header announced.
func (h Header) Check(body []byte) error {
	if len(body) != h.Len || shuffle.Checksum(body) != h.sum {
		return shuffle.ErrGarbled.Errorf("a frame body fails its checksum")
	}
	return nil
}

// A Message is the body of a frame. Decoders ignore bytes after the fields that
// they know, so that a later release can add fields at the end.
type Message interface {
	// Append appends the body to b.
	Append(b []byte) []byte
	// Decode replaces the message with the one in body.
	Decode(body []byte) error
}

// AppendFrame appends a whole frame to b. A nil message is an empty body. If the
// body is longer than MaxBody it returns b unchanged, and ErrLimit.
func AppendFrame(b []byte, kind Kind, id uint32, m Message) ([]byte, error) {
	start := len(b)
	b = append(b, make([]byte, HeaderLen)...)
	if m != nil {
		b = m.Append(b)
	}
	header, body := b[start:start+HeaderLen], b[start+HeaderLen:]
	if len(body) > MaxBody {
		return b[:start], shuffle.ErrLimit.Errorf("a message of %d bytes; the limit is %d", len(body), MaxBody)
	}
	binary.BigEndian.PutUint32(header, uint32(kind)<<24|uint32(len(body)))
	binary.BigEndian.PutUint32(header[4:], id)
	binary.BigEndian.PutUint32(header[8:], shuffle.Checksum(body))
	binary.BigEndian.PutUint32(header[12:], shuffle.Checksum(header[:12]))
	return b, nil
}
