package main

import "github.com/sluice-shuffle/sluice"

// plan divides a shuffle into shares of about a tenth, given the bytes in each of its
// partitions. Every block is in exactly one share whatever the sizes are, so those of
// the first few maps will do.
func plan(sizes []int64, maps int) (shares []share) {
	var sum int64
	for _, size := range sizes {
		sum += size
	}
	target := max(sum/10, 1)
	for start := 0; start < len(sizes); {
		// Coalesce: take neighbouring partitions for as long as they fit.
		size, end := sizes[start], start+1
		for ; end < len(sizes) && size+sizes[end] <= target; end++ {
			size += sizes[end]
		}
		// Split: divide a partition that is too large by ranges of maps.
		splits := min(max(int(size/target), 1), maps)
		for i := range splits {
			shares = append(shares, share{
				Partitions: sluice.Range{Start: start, End: end},
				Maps:       sluice.Range{Start: i * maps / splits, End: (i + 1) * maps / splits},
			})
		}
		start = end
	}
	return shares
}
