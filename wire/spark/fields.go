package spark

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A cursor decodes fields in turn. It remembers its first failure, after which
// every field reads as zero, so a decoder checks once, at the end.
type cursor struct {
	b   []byte
	err error
}

// open returns a cursor on the fields of a message that must be of this kind.
func open(body []byte, kind Kind) cursor {
	c := cursor{b: body}
	if Kind(c.byte()) != kind {
		c.malformed("it is of another kind than expected")
	}
	return c
}

func (c *cursor) malformed(what string) {
	if c.err == nil {
		c.err = shuffle.ErrInvalid.Errorf("malformed Spark message: %s", what)
	}
	c.b = nil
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

func (c *cursor) int32() int32 {
	if b := c.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (c *cursor) int64() int64 {
	if b := c.take(8); b != nil {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}

// count reads the length of a list whose members take at least each bytes, and
// refuses one that the rest of the message could not hold.
func (c *cursor) count(each int) int {
	n := int(c.int32())
	if n < 0 || n > len(c.b)/each {
		c.malformed("a count is negative or more than it holds")
		return 0
	}
	return n
}

func (c *cursor) bytes() []byte  { return c.take(c.count(1)) }
func (c *cursor) string() string { return string(c.bytes()) }

// reuse reads a string, without allocating if it equals old.
func (c *cursor) reuse(old string) string {
	if b := c.bytes(); string(b) != old {
		return string(b)
	}
	return old
}

func (c *cursor) strings() []string {
	list := make([]string, c.count(4))
	for i := range list {
		list[i] = c.string()
	}
	return list
}

// int32s appends the members of a list to dst.
func (c *cursor) int32s(dst []int32) []int32 {
	b := c.take(4 * c.count(4))
	dst = slices.Grow(dst, len(b)/4)
	for ; len(b) >= 4; b = b[4:] {
		dst = append(dst, int32(binary.BigEndian.Uint32(b)))
	}
	return dst
}

func (c *cursor) int64s() []int64 {
	list := make([]int64, c.count(8))
	for i := range list {
		list[i] = c.int64()
	}
	return list
}

func appendInt32[T int | int32 | int64](b []byte, v T) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(v))
}

func appendInt64(b []byte, v int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(v)) }

func appendBytes[T string | []byte](b []byte, v T) []byte {
	return append(appendInt32(b, len(v)), v...)
}

func appendStrings(b []byte, list []string) []byte {
	b = appendInt32(b, len(list))
	for _, s := range list {
		b = appendBytes(b, s)
	}
	return b
}

func appendInt32s(b []byte, list []int32) []byte {
	b = appendInt32(b, len(list))
	for _, v := range list {
		b = appendInt32(b, v)
	}
	return b
}

func appendInt64s(b []byte, list []int64) []byte {
	b = appendInt32(b, len(list))
	for _, v := range list {
		b = appendInt64(b, v)
	}
	return b
}

// appendExecutor starts a message that is about one executor's files.
func appendExecutor(b []byte, kind Kind, app, executor string) []byte {
	return appendBytes(appendBytes(append(b, byte(kind)), app), executor)
}
