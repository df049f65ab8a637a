package status

import "slices"

const (
	maxBars    = 200
	skewFactor = 5 // a partition of this many medians is skewed
)

// A picture is a shuffle's partition sizes, in a size that does not depend on their
// number. Bar i stands for the partitions from i*Width, and keeps their largest
// beside their mean, so that no single one is averaged away.
type picture struct {
	Width int     `json:"width"`
	Peaks []int64 `json:"peaks"`
	Means []int64 `json:"means"`
	Hot   []int   `json:"hot"` // the bars that hold a skewed partition

	Largest      int   `json:"largest"` // a partition
	LargestBytes int64 `json:"largestBytes"`
	Median       int64 `json:"median"`
	Empty        int   `json:"empty"`
	// Ratio is LargestBytes over the median, or over the mean if the median is 0.
	Ratio float64 `json:"ratio"`
}

// pictureOf reorders totals. It returns nil if they hold no byte.
func pictureOf(totals []int64) *picture {
	p := &picture{Width: max((len(totals)+maxBars-1)/maxBars, 1), Hot: []int{}}
	var all float64 // coarse totals could overflow an integer
	for run := range slices.Chunk(totals, p.Width) {
		var sum float64
		for _, n := range run {
			if sum += float64(n); n == 0 {
				p.Empty++
			}
		}
		p.Peaks, p.Means, all = append(p.Peaks, slices.Max(run)), append(p.Means, int64(sum/float64(len(run)))), all+sum
	}
	if all == 0 {
		return nil
	}
	p.LargestBytes = slices.Max(p.Peaks)
	p.Largest = slices.Index(totals, p.LargestBytes)
	slices.Sort(totals)
	p.Median = totals[(len(totals)-1)/2]
	usual := float64(p.Median)
	if usual == 0 {
		usual = all / float64(len(totals))
	}
	p.Ratio = float64(p.LargestBytes) / usual
	for bar, peak := range p.Peaks {
		if float64(peak) >= skewFactor*usual {
			p.Hot = append(p.Hot, bar)
		}
	}
	return p
}
