package records

import (
	"bytes"
	"cmp"
	"math/bits"
	"slices"
)

// An item stands for a record while an arena is sorted. Sorting works on heads,
// and goes back to the arena only for the next head of keys that still tie. The
// head is kept in halves so that an item takes 12 bytes.
type item struct {
	high, low uint32
	ref       ref
}

const (
	itemSize = 12
	// Below this many items, insertion beats counting.
	fewItems = 40
	// Keys that share this many bytes are compared whole, which bounds the stack.
	deepPrefix = 32 * headBytes
	// In place of a depth, inOrder says that the keys are equal and heads are refs.
	inOrder = -1
)

func newItem(head uint64, r ref) item { return item{uint32(head >> 32), uint32(head), r} }

func (it item) head() uint64 { return uint64(it.high)<<32 | uint64(it.low) }

// sorted returns the records by key, and those with equal keys in the order they
// were added.
func (a *arena) sorted() []item {
	items := make([]item, 0, a.count)
	_ = a.each(func(r ref, key, _ []byte) error {
		items = append(items, newItem(head(key), r))
		return nil
	})
	a.sort(items, 0)
	return items
}

// sort orders items whose keys share depth bytes, and whose heads are of the rest.
func (a *arena) sort(items []item, depth int) {
	if len(items) <= fewItems {
		a.sortFew(items, depth)
		return
	}
	var differ uint64
	first := items[0].head()
	for _, it := range items {
		differ |= it.head() ^ first
	}
	if differ == 0 {
		a.sortTies(items, depth)
		return
	}
	shift := uint(bits.Len64(differ)-1) & 56
	var ends [256]int32
	distribute(items, shift, &ends)
	start := int32(0)
	for _, end := range &ends {
		if end-start > 1 {
			a.sort(items[start:end], depth)
		}
		start = end
	}
}

// distribute orders items in place by one byte of their heads, and notes where
// those with each value of that byte end.
func distribute(items []item, shift uint, ends *[256]int32) {
	shift &= 63
	for _, it := range items {
		ends[byte(it.head()>>shift)]++
	}
	var next [256]int32
	var open [256]byte // the buckets that are not yet full
	n, total := 0, int32(0)
	for b, count := range ends {
		next[b] = total
		total += count
		ends[b] = total
		if count > 0 {
			open[n] = byte(b)
			n++
		}
	}
	// Each swap settles one item. Sweeping on, rather than following the item that
	// was displaced, lets the processor overlap the swaps.
	for n > 1 {
		left := 0
		for _, b := range open[:n] {
			for i, end := next[b], ends[b]; i < end; i++ {
				to := &next[byte(items[i].head()>>shift)]
				items[i], items[*to] = items[*to], items[i]
				*to++
			}
			if next[b] < ends[b] {
				open[left] = b
				left++
			}
		}
		n = left
	}
}

func (a *arena) sortFew(items []item, depth int) {
	for i := 1; i < len(items); i++ {
		it, j := items[i], i
		for ; j > 0 && items[j-1].head() > it.head(); j-- {
			items[j] = items[j-1]
		}
		items[j] = it
	}
	for start, end := 0, 1; start < len(items); start, end = end, end+1 {
		for end < len(items) && items[end].head() == items[start].head() {
			end++
		}
		if end-start > 1 {
			a.sortTies(items[start:end], depth)
		}
	}
}

// sortTies orders items that all have the same head.
func (a *arena) sortTies(items []item, depth int) {
	if !goesOn(items[0].head()) {
		for i, it := range items {
			items[i] = newItem(uint64(it.ref), it.ref)
		}
		a.sort(items, inOrder)
		return
	}
	depth += headBytes
	if depth >= deepPrefix || len(items) == 2 {
		slices.SortFunc(items, func(x, y item) int {
			kx, _ := a.at(x.ref)
			ky, _ := a.at(y.ref)
			return cmp.Or(bytes.Compare(kx[depth:], ky[depth:]), cmp.Compare(x.ref, y.ref))
		})
		return
	}
	for i, it := range items {
		key, _ := a.at(it.ref)
		items[i] = newItem(head(key[depth:]), it.ref)
	}
	a.sort(items, depth)
}
