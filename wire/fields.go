package wire

import (
	"encoding/binary"
	"math"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A cursor decodes fields in turn. It remembers its first failure, after which
// every field reads as zero, so a decoder checks once, at the end.
type cursor struct {
	b   []byte
	err error
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.b = nil
}

func (c *cursor) malformed(what string) {
	if c.err == nil {
		c.fail(shuffle.ErrInvalid.Errorf("malformed message: %s", what))
	}
}

func (c *cursor) take(n int) []byte {
	if n > len(c.b) {
		c.malformed("it ends within a field")
		return nil
	}
	field := c.b[:n:n]
	c.b = c.b[n:]
	return field
}

func (c *cursor) byte() byte {
	if b := c.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (c *cursor) bool() bool { return c.byte() != 0 }

func (c *cursor) fixed32() uint32 {
	if b := c.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (c *cursor) fixed64() uint64 {
	if b := c.take(8); b != nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

func (c *cursor) uvarint() uint64 {
	if b := c.b; len(b) > 0 && b[0] < 0x80 { // most numbers take one byte
		c.b = b[1:]
		return uint64(b[0])
	}
	v, n := binary.Uvarint(c.b)
	if n <= 0 {
		c.malformed("a number is cut short or too long")
		return 0
	}
	c.b = c.b[n:]
	return v
}

// varint reads a zigzag-coded signed number.
func (c *cursor) varint() int64 {
	v := c.uvarint()
	return int64(v>>1) ^ -int64(v&1)
}

// upTo reads a number that may not exceed limit.
func (c *cursor) upTo(limit int64, what string) int64 {
	v := c.uvarint()
	if v > uint64(limit) {
		c.fail(shuffle.ErrLimit.Errorf("%s is %d; the limit is %d", what, v, limit))
		return 0
	}
	return int64(v)
}

func (c *cursor) int() int     { return int(c.upTo(math.MaxInt, "a number")) }
func (c *cursor) int64() int64 { return c.upTo(math.MaxInt64, "a number") }

// count reads the length of a list whose members take at least each bytes, and
// refuses one that the rest of the message could not hold.
func (c *cursor) count(limit, each int, what string) int {
	n := int(c.upTo(int64(limit), what))
	if n*each > len(c.b) {
		c.malformed(what + " is more than the message holds")
		return 0
	}
	return n
}

func (c *cursor) bytes(limit int, what string) []byte { return c.take(c.count(limit, 1, what)) }

func (c *cursor) app() string { return string(c.bytes(shuffle.MaxAppLen, "the length of an app name")) }

func (c *cursor) name() string { return string(c.bytes(shuffle.MaxNameLen, "the length of a name")) }

func (c *cursor) shuffleID() shuffle.ID { return shuffle.ID{App: c.app(), Shuffle: c.int()} }

func (c *cursor) outputID() shuffle.OutputID { return c.shuffleID().Output(c.int(), c.int64()) }

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendInt[T int | int64](b []byte, v T) []byte { return binary.AppendUvarint(b, uint64(v)) }

func appendBytes[T string | []byte](b []byte, v T) []byte { return append(appendInt(b, len(v)), v...) }

func appendShuffleID(b []byte, id shuffle.ID) []byte {
	return appendInt(appendBytes(b, id.App), id.Shuffle)
}

func appendOutputID(b []byte, id shuffle.OutputID) []byte {
	return appendInt(appendInt(appendShuffleID(b, id.ID), id.Map), id.Attempt)
}
