package records

import (
	"encoding/binary"
	"math/bits"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// MaxRecordSize is the most bytes that a key and its value, or its combiner, may
// take together when encoded. Past it a call fails with [shuffle.ErrLimit].
const MaxRecordSize = 1 << 30

// A record has the same form in blocks, in memory and in spill files:
//
//	key length (uvarint) | value length (uvarint) | key | value
const maxRecordHead = 2 * binary.MaxVarintLen32

func recordSize(key, value []byte) int {
	if len(key)|len(value) < 0x80 {
		return 2 + len(key) + len(value)
	}
	return uvarintSize(len(key)) + uvarintSize(len(value)) + len(key) + len(value)
}

func uvarintSize(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

func checkRecordSize(key, value []byte) error {
	if n := int64(len(key)) + int64(len(value)); n > MaxRecordSize {
		return recordTooLarge(n)
	}
	return nil
}

func recordTooLarge(n int64) error {
	return shuffle.ErrLimit.Errorf("a record has %d bytes; the limit is %d", n, MaxRecordSize)
}

func appendRecordHead(dst, key, value []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(len(key))), uint64(len(value)))
}

func appendRecord(dst, key, value []byte) []byte {
	return append(append(appendRecordHead(dst, key, value), key...), value...)
}

// recordBounds returns where the key and the value of the record at the front of
// b start, and where it ends, which may be past len(b). The end is 0 if b stops
// within the lengths, and -1 if they are malformed or over the limit.
func recordBounds(b []byte) (key, value, end int) {
	if len(b) >= 2 && b[0]|b[1] < 0x80 {
		return 2, 2 + int(b[0]), 2 + int(b[0]) + int(b[1])
	}
	var lengths [2]uint64
	for i := range lengths {
		length, n := binary.Uvarint(b[key:min(len(b), key+binary.MaxVarintLen32)])
		switch {
		case n == 0 && len(b)-key < binary.MaxVarintLen32:
			return 0, 0, 0
		case n <= 0:
			return 0, 0, -1
		}
		lengths[i], key = length, key+n
	}
	if lengths[0]+lengths[1] > MaxRecordSize {
		return 0, 0, -1
	}
	return key, key + int(lengths[0]), key + int(lengths[0]+lengths[1])
}

// head returns a number that orders keys by their first seven bytes. Its low byte
// is the key's length, or 8 if it goes on. So keys with different heads compare
// as their heads do, and keys with the same head are equal unless they go on.
func head(key []byte) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64(key)&^0xff | 8
	}
	h := uint64(len(key))
	for i, b := range key {
		h |= uint64(b) << (56 - 8*uint(i))
	}
	return h
}

const headBytes = 7

func goesOn(head uint64) bool { return head&0xff > headBytes }
