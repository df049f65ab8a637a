package blockstore

import (
	"hash/crc32"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A sink takes the bytes of partitions in ascending order. A partition may be
// begun several times running.
type sink interface {
	// begin announces that the next length bytes belong to partition p.
	begin(p int, length int64) error
	write(b []byte) error
}

// directWrite is the size from which a write of its own costs less than a copy.
const directWrite = 32 << 10

// A dataSink writes a data file, and works out its index on the way. Checksums
// are taken over whole stretches of the buffer, never record by record.
type dataSink struct {
	buf       []byte // not yet written
	partition int
	summed    int // how much of buf is in lengths and sums
	file      *draft
	mem       *memory
	table     *crc32.Table
	lengths   []int64
	sums      []uint32
}

func newDataSink(file *draft, mem *memory, partitions int) dataSink {
	return dataSink{file: file, mem: mem, table: crc32.MakeTable(crc32.Castagnoli), lengths: make([]int64, partitions)}
}

func (s *dataSink) begin(p int, _ int64) error {
	if p != s.partition {
		s.sum(s.buf[s.summed:])
		s.summed, s.partition = len(s.buf), p
	}
	return nil
}

// sum adds b to the length and the checksums of the current partition.
func (s *dataSink) sum(b []byte) {
	length := &s.lengths[s.partition]
	for len(b) > 0 {
		used := int(*length % shuffle.PieceSize)
		if used == 0 {
			s.sums = append(s.sums, 0)
		}
		n := min(len(b), shuffle.PieceSize-used)
		last := &s.sums[len(s.sums)-1]
		*last = crc32.Update(*last, s.table, b[:n])
		*length, b = *length+int64(n), b[n:]
	}
}

func (s *dataSink) write(b []byte) error {
	for len(b) > 0 {
		var n int
		var err error
		if len(s.buf) == 0 && len(b) >= directWrite {
			// In steps, so that the bytes are still in the cache for their second pass.
			n = min(len(b), shuffle.PieceSize)
			s.sum(b[:n])
			err = s.file.write(b[:n])
		} else {
			if len(b) > cap(s.buf)-len(s.buf) {
				s.buf = s.mem.buffer(s.buf, len(b))
			}
			n = min(len(b), cap(s.buf)-len(s.buf))
			s.buf = append(s.buf, b[:n]...)
			if len(s.buf) == s.mem.outSize {
				err = s.flush()
			}
		}
		if err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}

func (s *dataSink) flush() error {
	b := s.buf
	if len(b) == 0 {
		return nil
	}
	s.sum(b[s.summed:])
	s.buf, s.summed = b[:0], 0
	return s.file.write(b)
}

// index describes all that has been flushed.
func (s *dataSink) index() *shuffle.Index {
	x := &shuffle.Index{Blocks: make([]shuffle.Extent, len(s.lengths)), Checksums: s.sums}
	var offset int64
	for p, length := range s.lengths {
		x.Blocks[p] = shuffle.Extent{Offset: offset, Length: length}
		offset += length
	}
	return x
}
