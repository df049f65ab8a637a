package records

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Codec turns values of one type into bytes and back. Its functions must be
// safe for concurrent use.
//
// A codec for keys must give equal keys equal bytes, and keys sort as their
// bytes do. The built-in codecs keep the natural order of their types.
type Codec[T any] struct {
	// Name identifies the encoding. Blocks carry a hash of it, and a reader whose
	// codec has another name is refused. Change it when the encoding changes.
	Name string
	// Append adds the encoding of v to dst. It need not mark where that ends.
	Append func(dst []byte, v T) ([]byte, error)
	// Decode reads all of src, which is reused afterwards. A key may share memory
	// with src, and is then valid only until the next record; a value or a
	// combiner may not.
	Decode func(src []byte) (T, error)
}

func (c Codec[T]) validate(role string) error {
	if c.Name == "" || c.Append == nil || c.Decode == nil {
		return shuffle.ErrInvalid.Errorf("the codec for %s needs a Name, an Append and a Decode", role)
	}
	return nil
}

func (c Codec[T]) encodeError(err error) error {
	return shuffle.ErrInvalid.Errorf("encoding with codec %q: %w", c.Name, err)
}

func (c Codec[T]) decodeError(err error) error {
	return shuffle.ErrInvalid.Errorf("decoding with codec %q: %w", c.Name, err)
}

// Bytes returns the codec that stores byte slices as they are. Decoding copies.
func Bytes() Codec[[]byte] {
	return Codec[[]byte]{
		Name:   "bytes",
		Append: func(dst, v []byte) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(src []byte) ([]byte, error) { return bytes.Clone(src), nil },
	}
}

// String returns the codec that stores strings as they are.
func String() Codec[string] {
	return Codec[string]{
		Name:   "string",
		Append: func(dst []byte, v string) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(src []byte) (string, error) { return string(src), nil },
	}
}

// Empty returns the codec for records that have a key and no value.
func Empty() Codec[struct{}] {
	return Codec[struct{}]{
		Name:   "empty",
		Append: func(dst []byte, _ struct{}) ([]byte, error) { return dst, nil },
		Decode: func(src []byte) (struct{}, error) {
			if len(src) != 0 {
				return struct{}{}, notA("an empty value", src)
			}
			return struct{}{}, nil
		},
	}
}

// Int returns the codec for integers, which takes 1 to 9 bytes. All integer
// types share the encoding; decoding a number that T cannot hold is an error.
func Int[T ~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64]() Codec[T] {
	return Codec[T]{
		Name: "int",
		Append: func(dst []byte, v T) ([]byte, error) {
			if v >= 0 && v < smallInts {
				return append(dst, zeroTag+byte(v)), nil
			}
			return appendLongInt(dst, uint64(v), v < 0), nil
		},
		Decode: func(src []byte) (T, error) {
			if len(src) == 1 && src[0]-zeroTag < smallInts {
				return T(src[0] - zeroTag), nil
			}
			n, negative, ok := parseLongInt(src)
			if v := T(n); ok && uint64(v) == n && (v < 0) == negative {
				return v, nil
			}
			return 0, notA("an integer of this type", src)
		},
	}
}

// An integer's first byte orders it by sign and length; n big-endian bytes follow.
//
//	0x7f-n      negative: the low n bytes of its two's complement, n from 0 to 8
//	0x80+v      v from 0 to 119, with nothing following
//	0xf7+n      120 or more, n from 1 to 8
const (
	zeroTag     = 0x80
	smallInts   = 120
	negativeTag = zeroTag - 1
	positiveTag = zeroTag + smallInts - 1
)

func appendLongInt(dst []byte, v uint64, negative bool) []byte {
	n := (bits.Len64(v) + 7) / 8
	tag := positiveTag + n
	if negative {
		n = (bits.Len64(^v) + 7) / 8
		tag = negativeTag - n
	}
	var digits [8]byte
	binary.BigEndian.PutUint64(digits[:], v)
	return append(append(dst, byte(tag)), digits[8-n:]...)
}

// parseLongInt accepts only what Int writes, so that a number has one encoding.
func parseLongInt(src []byte) (v uint64, negative, ok bool) {
	if len(src) == 0 || len(src) > 9 {
		return 0, false, false
	}
	if negative = src[0] < zeroTag; negative {
		v = math.MaxUint64
	}
	for _, digit := range src[1:] {
		v = v<<8 | uint64(digit)
	}
	var again [9]byte
	return v, negative, v >= smallInts && bytes.Equal(src, appendLongInt(again[:0], v, negative))
}

// Float64 returns the codec for floating-point numbers, which takes 8 bytes and
// keeps every bit. As keys, -0 and +0 differ, and NaNs sort outside the
// infinities.
func Float64() Codec[float64] {
	const sign = 1 << 63
	return Codec[float64]{
		Name: "float64",
		Append: func(dst []byte, v float64) ([]byte, error) {
			b := math.Float64bits(v)
			if b&sign != 0 {
				return binary.BigEndian.AppendUint64(dst, ^b), nil
			}
			return binary.BigEndian.AppendUint64(dst, b|sign), nil
		},
		Decode: func(src []byte) (float64, error) {
			if len(src) != 8 {
				return 0, notA("a float64", src)
			}
			b := binary.BigEndian.Uint64(src)
			if b&sign == 0 {
				return math.Float64frombits(^b), nil
			}
			return math.Float64frombits(b &^ sign), nil
		},
	}
}

func notA(what string, src []byte) error {
	return shuffle.ErrInvalid.Errorf("the %d bytes [% .12x] are not %s", len(src), src, what)
}
