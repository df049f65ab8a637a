package blockstore

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// An arena gathers the blocks of an any-order writer in pages of memory. Each
// partition has a chain of chunks that grow with it, so an idle partition costs
// nothing and a small one little:
//
//	| capacity (4) | bytes ... | address of the next chunk (4) |
//
// An address is a page number and an offset in one. No chunk crosses a page.
type arena struct {
	mem     *memory
	pages   [][]byte
	shift   uint   // log2 of the page size
	mask    uint32 // the page size less one
	next    uint32 // the first address that no chunk has
	chains  []chain
	touched []int32 // the partitions that have a chain
}

type chain struct {
	pos, end uint32 // the unused part of the last chunk
	head     uint32
	capacity uint32 // of all its chunks; zero for no chain
}

const (
	wordSize      = 4
	chunkOverhead = 2 * wordSize
	minChunk      = 24
	shortChain    = 512
	warmChains    = 32
	warmChunks    = 16
)

func newArena(mem *memory, partitions int) arena {
	return arena{
		mem: mem, chains: make([]chain, partitions),
		shift: uint(bits.TrailingZeros(uint(mem.pageSize))), mask: uint32(mem.pageSize - 1),
	}
}

// at returns the rest of the page from an address on.
func (a *arena) at(address uint32) []byte { return a.pages[address>>(a.shift&31)][address&a.mask:] }

// add appends to a partition, and returns what there was no memory for.
func (a *arena) add(p int, b []byte) (rest []byte) {
	c := &a.chains[p]
	for len(b) > 0 && (c.pos < c.end || a.extend(p, len(b))) {
		n := copy(a.at(c.pos)[:c.end-c.pos], b)
		c.pos, b = c.pos+uint32(n), b[n:]
	}
	return b
}

// extend gives a full chain another chunk, of want bytes if it can.
func (a *arena) extend(p, want int) bool {
	free := len(a.pages)<<a.shift - int(a.next)
	if free < chunkOverhead+minChunk {
		page := a.mem.grow()
		if page == nil {
			return false
		}
		a.next, free = uint32(len(a.pages)<<a.shift), len(page)
		a.pages = append(a.pages, page)
	}
	c := &a.chains[p]
	// A short chain doubles, since each chunk costs a cache miss to drain. A long
	// one grows by a quarter, which leaves at most a fifth of it unused.
	growth := int(max(min(c.capacity, shortChain), c.capacity/4))
	size := uint32(min(max(want, minChunk, growth), free-chunkOverhead))
	if c.capacity == 0 {
		c.head = a.next
		a.touched = append(a.touched, int32(p))
	} else {
		binary.LittleEndian.PutUint32(a.at(c.end), a.next)
	}
	binary.LittleEndian.PutUint32(a.at(a.next), size)
	c.pos, c.end, c.capacity = a.next+wordSize, a.next+wordSize+size, c.capacity+size
	a.next += size + chunkOverhead
	return true
}

// drain moves everything to a sink in partition order, and frees the pages.
func (a *arena) drain(to sink) error {
	if len(a.touched) < len(a.chains)/16 {
		slices.Sort(a.touched)
	} else { // a scan is cheaper than a sort
		a.touched = a.touched[:0]
		for p := range a.chains {
			if a.chains[p].capacity > 0 {
				a.touched = append(a.touched, int32(p))
			}
		}
	}
	for group := range slices.Chunk(a.touched, warmChains) {
		a.warm(group)
		for _, p := range group {
			if err := a.drainChain(int(p), to); err != nil {
				return err
			}
		}
	}
	clear(a.pages)
	a.pages, a.touched, a.next = a.pages[:0], a.touched[:0], 0
	a.mem.shrink()
	return nil
}

// warm walks the first chunks of several chains side by side, so that their cache
// misses overlap; one chain at a time, each miss waits for the one before.
func (a *arena) warm(partitions []int32) {
	var next, end [warmChains]uint32
	for i, p := range partitions {
		next[i], end[i] = a.chains[p].head, a.chains[p].end
	}
	for step, n := 0, len(partitions); step < warmChunks && n > 0; step++ {
		for i, address := range next[:n] {
			next[i] += wordSize + binary.LittleEndian.Uint32(a.at(address))
		}
		kept := 0
		for i, link := range next[:n] {
			if link != end[i] {
				next[kept], end[kept] = binary.LittleEndian.Uint32(a.at(link)), end[i]
				kept++
			}
		}
		n = kept
	}
}

func (a *arena) drainChain(p int, to sink) error {
	c := a.chains[p]
	a.chains[p] = chain{}
	left := c.capacity - (c.end - c.pos)
	if err := to.begin(p, int64(left)); err != nil {
		return err
	}
	for address := c.head; left > 0; {
		chunk := a.at(address)
		size := binary.LittleEndian.Uint32(chunk)
		n := min(size, left)
		if err := to.write(chunk[wordSize : wordSize+n]); err != nil {
			return err
		}
		left, address = left-n, binary.LittleEndian.Uint32(chunk[wordSize+size:])
	}
	return nil
}
