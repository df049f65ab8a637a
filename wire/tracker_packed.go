package wire

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A packed list, whose length the reader knows, is cut into runs of trackerRun
// numbers, so that one outlier widens only its own run:
//
//	| least number (signed varint) | width (1) | each number less the least, in width bits |
//
// Bits fill each byte from its low end. Sums wrap at 64 bits.
const trackerRun = 64

type trackerNumber interface {
	~uint8 | ~uint32 | ~int64 | ~uint64
}

func appendTrackerPacked[T trackerNumber](b []byte, list []T) []byte {
	for run := range slices.Chunk(list, trackerRun) {
		least := slices.Min(run)
		width := uint(bits.Len64(uint64(slices.Max(run)) - uint64(least)))
		b = append(binary.AppendVarint(b, int64(least)), byte(width))
		if width == 0 {
			continue
		}
		var word uint64
		var used uint
		for _, n := range run {
			offset := uint64(n) - uint64(least)
			word |= offset << (used & 63)
			if used += width; used >= 64 {
				b = binary.LittleEndian.AppendUint64(b, word)
				used -= 64
				word = offset >> (width - used)
			}
		}
		for range (used + 7) / 8 {
			b, word = append(b, byte(word)), word>>8
		}
	}
	return b
}

// trackerPacked reads a packed list of n numbers, none of them above limit.
func trackerPacked[T trackerNumber](c *cursor, n int, limit uint64) []T {
	if n/trackerRun*2 > len(c.b) {
		c.malformed("a packed list is longer than the message")
	}
	if n == 0 || c.err != nil {
		return nil
	}
	list := make([]T, n)
	var padded [trackerRun*8 + 9]byte // so that each number is read as a word and a byte
	for run := range slices.Chunk(list, trackerRun) {
		least, width := uint64(c.varint()), uint(c.byte())
		if width > 64 {
			c.malformed("a packed number is wider than 64 bits")
		}
		copy(padded[:], c.take((len(run)*int(width)+7)/8))
		if c.err != nil {
			return nil
		}
		mask, at, most := uint64(1)<<width-1, uint(0), uint64(0)
		for i := range run {
			word := binary.LittleEndian.Uint64(padded[at/8:]) >> (at % 8)
			if width > 56 {
				word |= uint64(padded[at/8+8]) << (64 - at%8)
			}
			number := least + word&mask
			run[i], most, at = T(number), max(most, number), at+width
		}
		if most > limit {
			c.malformed("a packed number is out of range")
			return nil
		}
	}
	return list
}
