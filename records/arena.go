package records

import (
	"math/bits"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// An arena holds encoded records end to end in pooled chunks, so that the garbage
// collector has nothing to trace and a record costs no allocation.
type arena struct {
	shift   uint // a chunk has 1<<shift bytes, or one larger record
	chunks  [][]byte
	buffers []*bufpool.Buffer
	count   int
	bytes   int64 // the capacity of the chunks
}

// A ref is a record's chunk number and, in the low bits, its offset. Later
// records have larger refs.
type ref uint32

func newArena(chunkSize int) arena { return arena{shift: uint(bits.TrailingZeros(uint(chunkSize)))} }

// cost returns how much memory adding a record of n bytes would allocate.
func (a *arena) cost(n int) int {
	if last := len(a.chunks) - 1; last >= 0 && len(a.chunks[last])+n <= 1<<a.shift {
		return 0
	}
	return bufpool.Cap(max(n, 1<<a.shift))
}

// add stores a record whose cost the caller has found and paid.
func (a *arena) add(key, value []byte, cost int) ref {
	if cost > 0 {
		buf := bufpool.Get(cost)
		a.buffers, a.chunks, a.bytes = append(a.buffers, buf), append(a.chunks, buf.B[:0]), a.bytes+int64(cost)
	}
	last := len(a.chunks) - 1
	chunk := a.chunks[last]
	a.chunks[last] = a.chunks[last][:len(appendRecord(chunk, key, value))]
	a.count++
	return ref(last<<a.shift | len(chunk))
}

func (a *arena) at(r ref) (key, value []byte) {
	b := a.chunks[r>>(a.shift&31)][r&(1<<(a.shift&31)-1):]
	k, v, end := recordBounds(b)
	return b[k:v:v], b[v:end:end]
}

// each visits the records in the order they were added.
func (a *arena) each(visit func(r ref, key, value []byte) error) error {
	for i, chunk := range a.chunks {
		for offset := 0; offset < len(chunk); {
			b := chunk[offset:]
			k, v, end := recordBounds(b)
			if err := visit(ref(i<<a.shift|offset), b[k:v:v], b[v:end:end]); err != nil {
				return err
			}
			offset += end
		}
	}
	return nil
}

func (a *arena) reset() {
	for _, buf := range a.buffers {
		bufpool.Put(buf)
	}
	clear(a.buffers)
	clear(a.chunks)
	a.buffers, a.chunks, a.count, a.bytes = a.buffers[:0], a.chunks[:0], 0, 0
}
