package outputs

import (
	"container/list"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An entry is what is known of an output whose index was once read and checked
// whole: enough to open its data file again, and to check any page that is read again.
type entry struct {
	key        Key
	content    shuffle.ContentID
	partitions int
	checksums  bool
	pages      []pageRef
	loadedAt   time.Duration
	metadata   atomic.Pointer[[]byte] // once a reader has asked for it

	// The data file.
	path   string
	disk   string
	id     identity
	size   int64
	access access
	chunks chunkSet
	file   atomic.Pointer[File] // while it is kept open

	used    atomic.Bool
	cached  atomic.Bool
	element *list.Element // in indexCache.order
}

// A pageRef is an entry's knowledge of one page, which may or may not be cached.
type pageRef struct {
	page   atomic.Pointer[page]
	digest uint64
	sumEnd int // how many checksums the index has up to the end of this page
}

// setIndex takes the shape of a valid index, and returns where its last block ends.
func (e *entry) setIndex(index *shuffle.Index) (end int64) {
	e.content, e.partitions = index.Content, len(index.Blocks)
	e.pages = make([]pageRef, (e.partitions+pagePartitions-1)/pagePartitions)
	sums := 0
	for n := range e.pages {
		blocks, _ := e.bounds(shuffle.Partition(n))
		firstSum := sums
		for _, block := range index.Blocks[blocks.Start:blocks.End] {
			if block.Length > 0 {
				end = max(end, block.Offset+block.Length)
			}
			if len(index.Checksums) > 0 {
				sums += block.Pieces()
			}
		}
		e.pages[n].sumEnd = sums
		e.pages[n].digest = digest(index.Blocks[blocks.Start:blocks.End], index.Checksums[firstSum:sums])
	}
	e.checksums = len(index.Checksums) > 0 || end == 0
	return end
}

// pagesOf returns the pages that hold those of the partitions that the output has.
func (e *entry) pagesOf(partitions shuffle.Range) shuffle.Range {
	start, end := max(partitions.Start, 0), min(partitions.End, e.partitions)
	if start >= end {
		return shuffle.Range{}
	}
	return shuffle.Range{Start: start / pagePartitions, End: (end-1)/pagePartitions + 1}
}

// bounds returns the ranges of the index's blocks and checksums in some pages.
func (e *entry) bounds(pages shuffle.Range) (blocks, sums shuffle.Range) {
	blocks = shuffle.Range{Start: pages.Start * pagePartitions, End: min(pages.End*pagePartitions, e.partitions)}
	sums.End = e.pages[pages.End-1].sumEnd
	if pages.Start > 0 {
		sums.Start = e.pages[pages.Start-1].sumEnd
	}
	return blocks, sums
}

// slice returns page n's share of part, which is the index from page first on.
func (e *entry) slice(part *shuffle.Index, first, n int) ([]shuffle.Extent, []uint32) {
	baseBlocks, baseSums := e.bounds(shuffle.Partition(first))
	blocks, sums := e.bounds(shuffle.Partition(n))
	return part.Blocks[blocks.Start-baseBlocks.Start : blocks.End-baseBlocks.Start],
		part.Checksums[sums.Start-baseSums.Start : sums.End-baseSums.Start]
}

// view points table at the pages of these partitions, and reports whether all of
// them are cached. Those that are not are nil in it.
func (e *entry) view(partitions shuffle.Range, table *Table) bool {
	pages, complete := e.pagesOf(partitions), true
	table.Content, table.Partitions, table.Checksums = e.content, e.partitions, e.checksums
	table.memory = nil
	table.firstPage, table.pages = pages.Start, table.pages[:0]
	for n := pages.Start; n < pages.End; n++ {
		pg := e.pages[n].page.Load()
		table.pages = append(table.pages, pg)
		if pg == nil {
			complete = false
		} else if !pg.used.Load() {
			pg.used.Store(true)
		}
	}
	return complete
}

// cost returns the memory that the entry takes without its pages and metadata.
func (e *entry) cost() int64 {
	// This covers an entry, its list element and its share of the map, which constant
	// eviction leaves only about a fifth full.
	const overhead = 640
	return overhead + int64(len(e.path)+len(e.pages)*int(unsafe.Sizeof(pageRef{})))*9/8
}
