package loadgen

import (
	"fmt"
	"math"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Limits of a workload beyond those of any shuffle.
const (
	maxBytes = 1 << 50
	maxSkew  = 10
)

// A Workload is the shape of the shuffle to write and read.
type Workload struct {
	Maps       int   `json:"maps"`
	Partitions int   `json:"partitions"`
	BlockSize  int64 `json:"block_size"` // the mean
	// Skew is the exponent of a Zipf law: partition p weighs (p+1)^-Skew.
	Skew float64 `json:"skew"`
}

// Fit chooses Maps and Partitions where they are zero, so that any block size
// makes a shuffle of about 256 MiB, with a map for each of the writers.
func (w Workload) Fit(writers int) Workload {
	const wanted, mostPerSide = 256 << 20, 512
	blocks := int(max(1, wanted/max(1, w.BlockSize)))
	if w.Maps == 0 {
		w.Maps = int(math.Sqrt(float64(blocks)))
		if w.Partitions > 0 {
			w.Maps = min(w.Maps, blocks/w.Partitions)
		}
		w.Maps = max(1, writers, min(w.Maps, mostPerSide))
	}
	if w.Partitions == 0 {
		w.Partitions = max(1, min(blocks/w.Maps, mostPerSide))
	}
	return w
}

// Validate reports whether the workload is within the limits.
func (w Workload) Validate() error {
	switch {
	case w.Maps < 1 || w.Maps > shuffle.MaxMaps:
		return fmt.Errorf("--maps must be from 1 to %d", shuffle.MaxMaps)
	case w.Partitions < 1 || w.Partitions > shuffle.MaxPartitions:
		return fmt.Errorf("--partitions must be from 1 to %d", shuffle.MaxPartitions)
	case w.BlockSize < 1 || w.BlockSize > maxBytes/int64(w.Maps)/int64(w.Partitions):
		return fmt.Errorf("--block-size must be at least 1, and the whole shuffle at most 1 PiB")
	case !(w.Skew >= 0 && w.Skew <= maxSkew):
		return fmt.Errorf("--skew must be from 0 to %d", maxSkew)
	}
	return nil
}
