package shuffle

import (
	"math"
	"slices"
)

// A Size is a block's length in one byte, on a log scale of base 1.1, rounded
// up. Only an empty block has Size 0.
type Size uint8

// MaxSize is the top of the scale, and means "about 35 GB or more".
const MaxSize Size = math.MaxUint8

// sizeBytes[s] is floor(1.1^s). It is built by multiplication, which rounds the
// same way on every machine.
var sizeBytes = func() (table [256]int64) {
	power := 1.0
	for s := 1; s < len(table); s++ {
		power *= 1.1
		table[s] = int64(power)
	}
	return table
}()

// SizeOf returns the smallest Size that stands for at least n bytes, or
// [MaxSize] if none does.
func SizeOf(n int64) Size {
	s, _ := slices.BinarySearch(sizeBytes[:MaxSize], n)
	return Size(s)
}

// Bytes returns the most bytes that a block of this Size holds: at most 10%
// above its real length. For [MaxSize] the block may be longer.
func (s Size) Bytes() int64 { return sizeBytes[s] }
