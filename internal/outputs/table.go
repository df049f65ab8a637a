package outputs

import (
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Table is the part of an output's index that a Want asked for. Its methods may
// be called only for those partitions. A Table can be filled again and again.
type Table struct {
	Content    shuffle.ContentID
	Partitions int // of the whole output
	Checksums  bool

	firstPage int
	pages     []*page
	memory    *shuffle.MemoryOutput // in place of the pages
}

// SetMemory fills the table with the whole index of an output in memory.
func (t *Table) SetMemory(output *shuffle.MemoryOutput) {
	x := output.Index()
	t.Content, t.Partitions = x.Content, len(x.Blocks)
	t.Checksums = len(x.Checksums) > 0 || len(output.Data()) == 0
	t.memory = output
}

// Release lets go of the table's pages if they are many, since the cache no longer
// counts those that it evicts, and of any output in memory. The table must be filled again before it is used.
func (t *Table) Release() {
	const few = 2
	t.memory = nil
	if cap(t.pages) > few {
		t.pages = nil
	}
}

// Block returns where a partition lies. If the blocks lie back to back, as Spark's
// do, an empty one too has its true offset.
func (t *Table) Block(p int) shuffle.Extent {
	if t.memory != nil {
		return t.memory.Index().Blocks[p]
	}
	return t.pages[uint(p)/pagePartitions-uint(t.firstPage)].block(int(uint(p) % pagePartitions))
}

// checksum returns the stored checksum of a piece of partition p, whose place is
// block, or 0 if there is none.
func (t *Table) checksum(p int, block shuffle.Extent, piece int) uint32 {
	if !t.Checksums || piece >= block.Pieces() {
		return 0
	}
	if t.memory != nil {
		return t.memory.Checksums(p)[piece]
	}
	pg := t.pages[uint(p)/pagePartitions-uint(t.firstPage)]
	sum := pg.slots[uint(p)%pagePartitions].sum
	if block.Length <= shuffle.PieceSize {
		return sum
	}
	return pg.pieces[int(sum)+piece]
}

// A Cut is the part of a run of blocks that one answer carries.
type Cut struct {
	shuffle.Extent       // its bytes in the file
	Blocks         int   // how many blocks it covers, empty ones too
	Next           int64 // the length of the first block left out
}

// Cut takes from a span as many whole blocks as lie together and fit in its cap,
// or else one piece of the first.
func (t *Table) Cut(span *wire.Span, flags wire.FetchFlags) (Cut, error) {
	end, piece, limit := span.Partition+span.Count, span.Piece, span.Cap
	if end > t.Partitions {
		return Cut{}, shuffle.ErrInvalid.Errorf("partition %d was asked for, and the output has %d", end-1, t.Partitions)
	}
	if flags&wire.FetchLengths != 0 {
		return Cut{Blocks: span.Count}, nil
	}
	var cut Cut
	for p := span.Partition; p < end; p++ {
		block := t.Block(p)
		skip := min(int64(piece)*shuffle.PieceSize, block.Length)
		n := min(block.Length-skip, shuffle.PieceSize)
		large := block.Length > shuffle.PieceSize
		if n > int64(limit)-cut.Length || large && cut.Blocks > 0 || n > 0 && cut.Length > 0 && block.Offset != cut.Offset+cut.Length {
			cut.Next = block.Length
			break
		}
		if cut.Length == 0 {
			cut.Offset = block.Offset + skip
		}
		cut.Length += n
		cut.Blocks++
		if large {
			break
		}
	}
	return cut, nil
}

// Describe sets d to the answer that carries a Cut, and returns how many blocks
// end in it.
func (t *Table) Describe(d *wire.Data, span *wire.Span, cut Cut) (finished int) {
	*d = wire.Data{Payload: int(cut.Length), Checksums: t.Checksums, Blocks: d.Blocks[:0], Next: cut.Next}
	if span.Content == 0 {
		d.Content = t.Content
	}
	for p := span.Partition; p < span.Partition+cut.Blocks; p++ {
		block := t.Block(p)
		d.Blocks = append(d.Blocks, wire.Block{Length: block.Length, Checksum: t.checksum(p, block, span.Piece)})
		if cut.Length > 0 && block.Pieces() == span.Piece+1 {
			finished++
		}
	}
	return finished
}

// Verify checks b, the bytes of a Cut, against the stored checksums.
func (t *Table) Verify(b []byte, span *wire.Span, cut Cut) error {
	for p := span.Partition; p < span.Partition+cut.Blocks && t.Checksums; p++ {
		block := t.Block(p)
		n := min(block.Length, int64(len(b)))
		if n > 0 && shuffle.Checksum(b[:n]) != t.checksum(p, block, span.Piece) {
			return shuffle.ErrCorrupt.Errorf("piece %d of partition %d fails its checksum as read from the disk", span.Piece, p)
		}
		b = b[n:]
	}
	return nil
}
