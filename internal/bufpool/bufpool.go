// Package bufpool lends byte buffers, with one pool for each size class. A
// single pool of mixed sizes would either reallocate the large buffers or pin
// them under small contents.
package bufpool

import (
	"math/bits"

	"github.com/valyala/bytebufferpool"
)

// A Buffer holds its bytes in B. Do not append past the capacity of B.
type Buffer = bytebufferpool.ByteBuffer

// There are four classes to each doubling, from minSize to maxSize, so a buffer
// is at most a quarter larger than asked.
const (
	minShift = 8
	maxShift = 23
	minSize  = 1 << minShift
	maxSize  = 1 << maxShift
)

var pools [(maxShift-minShift)*4 + 1]bytebufferpool.Pool

func class(n int) (index, size int) {
	if n <= minSize {
		return 0, minSize
	}
	step := bits.Len(uint(n-1)) - 3
	quarters := (n-1)>>step + 1 // 5 to 8
	return (step+2-minShift)*4 + quarters - 4, quarters << step
}

// Cap returns the capacity of the buffer that Get(n) lends. Budgets are charged
// this, not n.
func Cap(n int) int {
	if n > maxSize {
		return n
	}
	_, size := class(n)
	return size
}

// Get lends a buffer of length n, with arbitrary contents.
func Get(n int) *Buffer {
	if n > maxSize {
		return &Buffer{B: make([]byte, n)}
	}
	index, size := class(n)
	b := pools[index].Get()
	if cap(b.B) != size {
		b.B = make([]byte, size)
	}
	b.B = b.B[:n]
	return b
}

// Put takes a buffer back. Nil is ignored.
func Put(b *Buffer) {
	if b == nil || cap(b.B) > maxSize {
		return
	}
	index, _ := class(cap(b.B))
	// The pool calibrates itself by the lengths it is given, and drops buffers
	// that are larger than most. At length 0 it would drop them all.
	b.B = b.B[:cap(b.B)]
	pools[index].Put(b)
}
