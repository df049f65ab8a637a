package dataset

import (
	"fmt"
	"hash/crc32"
	"io"
)

// A Tally checks one reducer's read: one partition of every map. It always checks
// that each block came once, whole, and begins with its own name. That costs next
// to nothing, so timed runs keep it. A thorough one also sums every byte.
type Tally struct {
	Partition int

	set    *Set
	table  *crc32.Table // nil unless thorough
	blocks []arrival
	next   int // the map that Write is at
}

type arrival struct {
	length int64
	head   uint64
	sum    uint32
}

// NewTally returns a tally for partition 0.
func (s *Set) NewTally(thorough bool) *Tally {
	t := &Tally{set: s, blocks: make([]arrival, s.Maps)}
	if thorough {
		t.table = crc32.MakeTable(crc32.Castagnoli)
	}
	return t
}

// Reset starts the read of a partition.
func (t *Tally) Reset(partition int) {
	t.Partition, t.next = partition, 0
	clear(t.blocks)
}

// Add takes the next bytes of map m's block.
func (t *Tally) Add(m int, b []byte) {
	a := &t.blocks[m]
	for _, c := range b[:min(int64(len(b)), max(stampLen-a.length, 0))] {
		a.head = a.head<<8 | uint64(c)
	}
	if a.length += int64(len(b)); t.table != nil {
		a.sum = crc32.Update(a.sum, t.table, b)
	}
}

// Write takes the next bytes of blocks that come back to back, by map.
func (t *Tally) Write(b []byte) (int, error) {
	for rest := b; len(rest) > 0; {
		if t.next == len(t.blocks) {
			return len(b) - len(rest), fmt.Errorf("partition %d has bytes past its last block", t.Partition)
		}
		n := min(int64(len(rest)), t.set.Size-t.blocks[t.next].length)
		t.Add(t.next, rest[:n])
		if rest = rest[n:]; t.blocks[t.next].length == t.set.Size {
			t.next++
		}
	}
	return len(b), nil
}

// AddFile takes blocks that lie back to back in a file of the given length. Unless
// the tally is thorough, it reads only their names.
func (t *Tally) AddFile(file io.ReaderAt, length int64) error {
	if t.table != nil {
		_, err := io.Copy(t, io.NewSectionReader(file, 0, length))
		return err
	}
	head := make([]byte, stampLen)
	for m := range t.blocks {
		start := int64(m) * t.set.Size
		if _, err := file.ReadAt(head, start); err != nil {
			return err
		}
		t.Add(m, head)
		t.blocks[m].length = min(t.set.Size, length-start)
	}
	return nil
}

// Check names the first block that is not as it was written.
func (t *Tally) Check() error {
	for m, a := range t.blocks {
		var fault string
		switch {
		case a.length != t.set.Size:
			fault = fmt.Sprintf("has %d bytes, not %d", a.length, t.set.Size)
		case a.head != stamp(m, t.Partition):
			fault = "begins with another block's name"
		case t.table != nil && a.sum != t.set.Sums[m*t.set.Partitions+t.Partition]:
			fault = "fails its checksum"
		default:
			continue
		}
		return fmt.Errorf("block %v %s", t.set.ID.Output(m, 0).Block(t.Partition), fault)
	}
	return nil
}
