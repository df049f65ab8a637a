package state

import (
	"slices"
	"unsafe"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A matrix holds a row of sizes for each map. Rows are written once and columns
// are read many times, so it is cut into tiles of `lanes` maps, and a tile is
// stored column by column: reading a partition touches one cache line for each
// tile, not one for each map.
//
// A column stands for 1<<shift neighbouring partitions and holds the largest of
// their sizes. With shift 0 the matrix is exact.
type matrix struct {
	maps, partitions int
	shift            uint
	tiles            [][]shuffle.Size // each nil until a row in it is set
	totals           []int64          // the bytes that each column's sizes stand for
	sum, sumHigh     int64            // the same over all partitions: see add
}

const lanes = 32

// What the budget is charged, in bytes, besides sizes and names.
const (
	tableOverhead  = 1024
	placeOverhead  = 160 + packedPlace
	outputOverhead = 2 * int64(unsafe.Sizeof(output{})) // slices grow by doubling
	rowOverhead    = 96
)

func columns(partitions int, shift uint) int { return (partitions-1)>>shift + 1 }

func tableCost(maps, partitions int, shift uint) int64 {
	const perMap = int64(unsafe.Sizeof(entry{})) + int64(unsafe.Sizeof(arrival(0))) + 1 + packedMap // 1 for its share of the list of tiles
	width := int64(columns(partitions, shift))
	tiles := int64(maps/lanes)*allocated(lanes*width) + allocated(int64(maps%lanes)*width)
	return tableOverhead + int64(maps)*perMap + tiles + 8*width
}

// allocated returns about what the Go heap takes for n bytes: whole pages for a
// large object, and the next size class for a small one.
func allocated(n int64) int64 {
	const page, large = 8 << 10, 32 << 10
	if n > large {
		return (n + page - 1) / page * page
	}
	return n + n/8
}

func newMatrix(maps, partitions int, shift uint) matrix {
	return matrix{
		maps: maps, partitions: partitions, shift: shift,
		tiles:  make([][]shuffle.Size, (maps+lanes-1)/lanes),
		totals: make([]int64, columns(partitions, shift)),
	}
}

func (x *matrix) coarse() bool { return x.shift > 0 }

// stride returns how many maps share the tile of map m. The last tile is narrow.
func (x *matrix) stride(m int) int { return min(lanes, x.maps-m/lanes*lanes) }

// summarize turns one size for each partition into a row. It may return sizes.
func (x *matrix) summarize(sizes []shuffle.Size) []shuffle.Size {
	if !x.coarse() {
		return sizes
	}
	row := make([]shuffle.Size, 0, len(x.totals))
	for group := range slices.Chunk(sizes, 1<<x.shift) {
		var most uint32 // wider than a byte, for which there is no conditional move
		for _, size := range group {
			most = max(most, uint32(size))
		}
		row = append(row, shuffle.Size(most))
	}
	return row
}

// set replaces the row of map m. A nil row is all zeros.
func (x *matrix) set(m int, row []shuffle.Size) {
	stride := x.stride(m)
	if x.tiles[m/lanes] == nil {
		x.tiles[m/lanes] = make([]shuffle.Size, stride*len(x.totals))
	}
	cells := x.tiles[m/lanes][m%lanes:]
	var grown, last int64
	for c := range x.totals {
		var size shuffle.Size
		if row != nil {
			size = row[c]
		}
		last = size.Bytes() - cells[c*stride].Bytes()
		cells[c*stride] = size
		x.totals[c] += last
		grown += last
	}
	// The last column may stand for fewer partitions than the others.
	x.add(grown<<x.shift - last*int64(len(x.totals)<<x.shift-x.partitions))
}

// add keeps the sum of all sizes in two words, since 2^42 blocks of 2^35 bytes
// would overflow one.
func (x *matrix) add(bytes int64) {
	x.sum += bytes
	x.sumHigh += x.sum >> sumBits
	x.sum &= 1<<sumBits - 1
}

const sumBits = 62

// bytes returns the sum over all partitions, or 1<<62 if it is more.
func (x *matrix) bytes() int64 {
	if x.sumHigh > 0 {
		return 1 << sumBits
	}
	return x.sum
}

// row returns a copy of the row of map m, which must have been set.
func (x *matrix) row(m int) []shuffle.Size {
	row := make([]shuffle.Size, len(x.totals))
	cells, stride := x.tiles[m/lanes][m%lanes:], x.stride(m)
	for c := range row {
		row[c] = cells[c*stride]
	}
	return row
}

// read returns the sizes of some blocks, map by map. The maps' rows must be set.
func (x *matrix) read(maps, partitions shuffle.Range) []shuffle.Size {
	width := partitions.Len()
	sizes := make([]shuffle.Size, maps.Len()*width)
	for m, rest := maps.Start, sizes; m < maps.End; {
		cells, stride := x.tiles[m/lanes][m%lanes:], x.stride(m)
		if width == 1 { // the tile's share of the column is in one piece
			n := copy(rest, cells[partitions.Start>>x.shift*stride:][:stride-m%lanes])
			m, rest = m+n, rest[n:]
		} else {
			expand(rest[:width], cells, stride, partitions.Start, x.shift)
			m, rest = m+1, rest[width:]
		}
	}
	return sizes
}

// expand fills dst with the sizes, from partition first on, of a row whose
// columns lie stride apart in cells.
func expand(dst, cells []shuffle.Size, stride, first int, shift uint) {
	for i := range dst {
		dst[i] = cells[(first+i)>>(shift&63)*stride]
	}
}

func (x *matrix) partitionTotals() []int64 {
	totals := make([]int64, x.partitions)
	for p := range totals {
		totals[p] = x.totals[p>>x.shift]
	}
	return totals
}
