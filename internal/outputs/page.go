package outputs

import (
	"container/list"
	"encoding/binary"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// pagePartitions is how many partitions one page of an index covers.
const pagePartitions = 256

// A page is a part of an index in the form that is cached: 8 bytes for each
// partition in the usual case, with a block's place and checksum on one cache line.
// Its contents never change, so it can be read after it has been evicted.
type page struct {
	// If the blocks lie back to back within 4 GiB, extents is nil, and the slots give
	// their offsets from base. There is one slot more than there are partitions.
	base    int64
	slots   []slot
	extents []shuffle.Extent
	pieces  []uint32 // the checksums of blocks of several pieces

	used    atomic.Bool
	ref     *pageRef      // that points to it while it is cached
	element *list.Element // in indexCache.pages; nil for the only page of an index
}

type slot struct {
	offset uint32
	sum    uint32 // for a block of several pieces, its place in pieces
}

// newPage compacts some blocks of a valid index, and their checksums if it has any.
func newPage(blocks []shuffle.Extent, sums []uint32) *page {
	pg := &page{slots: make([]slot, len(blocks)+1)}
	for i, block := range blocks {
		if i == 0 || block.Length > 0 {
			pg.base = block.Offset
		}
		if block.Length > 0 {
			break
		}
	}
	end, packed := pg.base, true
	for i, block := range blocks {
		pg.slots[i].offset = uint32(end - pg.base)
		if block.Length == 0 {
			continue
		}
		packed = packed && block.Offset == end
		end = block.Offset + block.Length
		switch n := block.Pieces(); {
		case len(sums) == 0:
		case n == 1:
			pg.slots[i].sum, sums = sums[0], sums[1:]
		default:
			pg.slots[i].sum = uint32(len(pg.pieces))
			pg.pieces, sums = append(pg.pieces, sums[:n]...), sums[n:]
		}
	}
	pg.slots[len(blocks)].offset = uint32(end - pg.base)
	if !packed || end-pg.base > math.MaxUint32 {
		pg.extents = append(pg.extents, blocks...)
	}
	return pg
}

func (pg *page) block(i int) shuffle.Extent {
	if pg.extents != nil {
		return pg.extents[i]
	}
	start := pg.slots[i].offset
	return shuffle.Extent{Offset: pg.base + int64(start), Length: int64(pg.slots[i+1].offset - start)}
}

// size returns the memory that the page takes. The allocator rounds sizes up by as
// much as an eighth.
func (pg *page) size() int64 {
	const overhead = int(unsafe.Sizeof(page{}) + unsafe.Sizeof(list.Element{}))
	return int64(overhead+8*cap(pg.slots)+16*cap(pg.extents)+4*cap(pg.pieces)) * 9 / 8
}

// digest returns a hash of what a page is made from.
func digest(blocks []shuffle.Extent, sums []uint32) uint64 {
	b := make([]byte, 0, 20*pagePartitions)
	for _, block := range blocks {
		b = binary.LittleEndian.AppendUint64(b, uint64(block.Offset))
		b = binary.LittleEndian.AppendUint64(b, uint64(block.Length))
	}
	for _, sum := range sums {
		b = binary.LittleEndian.AppendUint32(b, sum)
	}
	return xxhash.Sum64(b)
}
