package loadgen

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryBeginningOfTheOrderIsAFairSample(t *testing.T) {
	for _, skew := range []float64{0.5, 1} {
		c := newContent(testID, Workload{BlockSize: 2 << 10, Skew: skew}.Fit(3))
		var bytes int64
		var quarters [4]int // of the partitions, by size
		for i, p := range c.fairOrder() {
			bytes += c.sizes[p]
			quarters[4*p/c.Partitions]++
			n := i + 1
			if n < 16 {
				continue
			}
			if share := float64(bytes) / float64(n) / float64(c.BlockSize); share < 0.7 || share > 1.3 {
				t.Errorf("skew %v: the first %d partitions have %.2f times the mean size", skew, n, share)
			}
			if fewest, most := slices.Min(quarters[:]), slices.Max(quarters[:]); fewest < n/8 || most > n/2 {
				t.Errorf("skew %v: the first %d partitions are %v from the four quarters", skew, n, quarters)
			}
		}
	}
}

func TestTheOrderHasEachPartitionOnceAndStraysByHalfABlockAtMost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newContent(testID, Workload{
			Maps: 1, Partitions: rapid.IntRange(1, 600).Draw(t, "partitions"), BlockSize: rapid.Int64Range(1, 1<<30).Draw(t, "size"), Skew: rapid.Float64Range(0, maxSkew).Draw(t, "skew"),
		})
		order, mean := c.fairOrder(), float64(c.mapBytes())/float64(c.Partitions)
		var excess float64
		for _, p := range order {
			excess += float64(c.sizes[p]) - mean
			if math.Abs(excess) > float64(c.sizes[0])/2+mean {
				t.Fatalf("%.0f bytes from the mean at partition %d", excess, p)
			}
		}
		if c.Skew == 0 && !slices.IsSorted(order) {
			t.Fatalf("even partitions come in the order %v", order)
		}
		if different := len(slices.Compact(slices.Sorted(slices.Values(order)))); different != c.Partitions || len(order) != different {
			t.Fatalf("the order is %v", order)
		}
	})
}
