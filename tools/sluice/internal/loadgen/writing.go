package loadgen

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// defaultRecordSize is the size of an append in random order.
const defaultRecordSize = 256

// Writing says how maps write their outputs.
type Writing struct {
	// RandomOrder mixes the records of all partitions, as a map that partitions by
	// hash does. That takes the default writer, and the other order the in-order one.
	RandomOrder bool
	// RecordSize bounds each append. Zero means defaultRecordSize in random order,
	// and else no bound.
	RecordSize int64
	// MaxBytes bounds the default writer's buffers.
	MaxBytes int64
	// Copies, unless zero, is how many nodes each output is uploaded to.
	Copies int
}

// recordSize returns the bound of an append, or 0 if there is none.
func (w Writing) recordSize() int64 {
	if w.RandomOrder {
		return cmp.Or(w.RecordSize, defaultRecordSize)
	}
	return w.RecordSize
}

// writeMap hands all the bytes of a map to emit.
func (w Writing) writeMap(c *content, m int, emit func(p int, b []byte) error) error {
	record := cmp.Or(w.recordSize(), math.MaxInt64)
	emitRange := func(p int, offset, end int64) error {
		for offset < end {
			b := c.at(m, p, offset, min(record, end-offset))
			if err := emit(p, b); err != nil {
				return err
			}
			offset += int64(len(b))
		}
		return nil
	}
	if !w.RandomOrder {
		for p, size := range c.sizes {
			if err := emitRange(p, 0, size); err != nil {
				return err
			}
		}
		return nil
	}

	// Each pass gives one record to every partition that still lacks bytes.
	unfinished := rand.New(rand.NewPCG(uint64(m), 0)).Perm(c.Partitions)
	for offset := int64(0); len(unfinished) > 0; offset += record {
		for _, p := range unfinished {
			if err := emitRange(p, offset, offset+min(record, c.sizes[p]-offset)); err != nil {
				return err
			}
		}
		unfinished = slices.DeleteFunc(unfinished, func(p int) bool { return c.sizes[p]-offset <= record })
	}
	return nil
}
