package outputs

import (
	"math"
	"unsafe"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Table is an index in the form that is cached: 8 bytes for each partition in
// the usual case, with a block's place and checksum on one cache line.
type Table struct {
	Content    shuffle.ContentID
	Partitions int
	Checksums  bool

	// If the blocks lie back to back below 4 GiB, slots has one entry more than
	// there are partitions, and extents is nil.
	slots   []slot
	extents []shuffle.Extent
	pieces  []uint32 // the checksums of blocks of several pieces
	end     int64    // of the last byte of any block
}

type slot struct {
	offset uint32
	sum    uint32 // for a block of several pieces, its place in pieces
}

// newTable compacts an index that has passed Validate.
func newTable(x *shuffle.Index) Table {
	t := Table{Content: x.Content, Partitions: len(x.Blocks), slots: make([]slot, len(x.Blocks)+1)}
	packed, sums := true, x.Checksums
	for p, block := range x.Blocks {
		if block.Length == 0 {
			t.slots[p].offset = uint32(t.end)
			continue
		}
		packed = packed && block.Offset == t.end
		t.slots[p].offset, t.end = uint32(block.Offset), max(t.end, block.Offset+block.Length)
		switch n := block.Pieces(); {
		case len(sums) == 0:
		case n == 1:
			t.slots[p].sum, sums = sums[0], sums[1:]
		default:
			t.slots[p].sum = uint32(len(t.pieces))
			t.pieces, sums = append(t.pieces, sums[:n]...), sums[n:]
		}
	}
	t.slots[t.Partitions].offset = uint32(t.end)
	t.Checksums = len(x.Checksums) > 0 || t.end == 0
	if !packed || t.end > math.MaxUint32 {
		t.extents = append(t.extents, x.Blocks...)
	}
	return t
}

// Block returns where a partition lies. If the blocks lie back to back from the
// start of the file, as Spark's do, an empty one too has its true offset.
func (t *Table) Block(p int) shuffle.Extent {
	if t.extents != nil {
		return t.extents[p]
	}
	start := t.slots[p].offset
	return shuffle.Extent{Offset: int64(start), Length: int64(t.slots[p+1].offset - start)}
}

// Checksum returns the stored checksum of a piece, or 0 if there is none.
func (t *Table) Checksum(p, piece int) uint32 {
	switch block := t.Block(p); {
	case !t.Checksums || piece >= block.Pieces():
		return 0
	case block.Length <= shuffle.PieceSize:
		return t.slots[p].sum
	}
	return t.pieces[int(t.slots[p].sum)+piece]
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
		d.Blocks = append(d.Blocks, wire.Block{Length: block.Length, Checksum: t.Checksum(p, span.Piece)})
		if cut.Length > 0 && block.Pieces() == span.Piece+1 {
			finished++
		}
	}
	return finished
}

func (t *Table) size() int64 {
	return int64(cap(t.slots))*int64(unsafe.Sizeof(slot{})) + int64(cap(t.extents))*int64(unsafe.Sizeof(shuffle.Extent{})) + int64(cap(t.pieces))*4
}
