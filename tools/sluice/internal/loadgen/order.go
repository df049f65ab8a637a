package loadgen

import (
	"cmp"
	"math/bits"
	"slices"
)

// fairOrder returns the partitions in an order whose every beginning is a fair
// sample of all: it has blocks from the whole range of sizes, and about their
// mean. By number, a short run would read only the largest. Partitions of one
// size stay in order.
func (c *content) fairOrder() []int {
	order := make([]int, 0, c.Partitions)
	if c.sizes[0] == c.sizes[c.Partitions-1] {
		for p := range c.Partitions {
			order = append(order, p)
		}
		return order
	}
	mean := float64(c.mapBytes()) / float64(c.Partitions)
	excess := func(p int) float64 { return float64(c.sizes[p]) - mean }
	firstSmall := slices.IndexFunc(c.sizes, func(size int64) bool { return float64(size) <= mean })
	large, small := scatter(0, firstSmall), scatter(firstSmall, c.Partitions)

	// A large partition comes once the small ones have made up for half its excess.
	var balance float64
	for len(large)+len(small) > 0 {
		from := &small
		if len(small) == 0 || len(large) > 0 && balance+excess(large[0])/2 <= 0 {
			from = &large
		}
		p := (*from)[0]
		*from = (*from)[1:]
		order = append(order, p)
		balance += excess(p)
	}
	return order
}

// scatter returns the numbers from start up to end so that every beginning is
// spread evenly over them. The lowest number comes half way.
func scatter(start, end int) []int {
	numbers := make([]int, end-start)
	for i := range numbers {
		numbers[i] = start + i
	}
	place := func(n int) uint32 { return bits.Reverse32(uint32(n - start + 1)) }
	slices.SortFunc(numbers, func(a, b int) int { return cmp.Compare(place(a), place(b)) })
	return numbers
}
