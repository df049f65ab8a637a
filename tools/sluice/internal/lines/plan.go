package lines

import "github.com/sluice-shuffle/sluice/shuffle"

// A plan fits the work to the size of the input, the memory and the cores.
type plan struct {
	bytes   int64
	workers int   // tasks that run at once
	share   int64 // the memory of each
	maps    int
	parts   int
	// fanOut is how many partitions make one part. Counting and sorting are fastest
	// on partitions that fit the processor's cache, and these seldom spill. With
	// hashes as with ranges, neighbouring partitions joined give the same part.
	fanOut int
}

const (
	minShare       = 8 << 20
	minSplit       = 64 << 10
	maxSplit       = 128 << 20
	partitionBytes = 4 << 20
	// With more partitions than this share of a task's memory allows, a map's
	// frames would be small.
	sharePerPartition = 32 << 10
	maxFannedOut      = 2048
)

func newPlan(opts Options, bytes int64, cores int) plan {
	p := plan{bytes: bytes, parts: opts.Partitions, fanOut: 1}
	p.workers = int(max(min(int64(cores), opts.Memory/minShare), 1))
	p.share = opts.Memory / int64(p.workers)

	// Every node gets a map, and the last round of maps keeps every worker busy.
	rounds := ceilDiv(max(int64(opts.Nodes), ceilDiv(bytes, maxSplit)), int64(p.workers))
	p.maps = int(min(rounds*int64(p.workers), bytes/minSplit+1))

	if opts.Count || opts.Sort {
		partitions := min(bytes/min(partitionBytes, p.share/8), p.share/sharePerPartition, maxFannedOut)
		p.fanOut = max(int(partitions)/p.parts, 1)
	}
	return p
}

func (p plan) partitions() int { return p.parts * p.fanOut }

// transportBytes is the share of a map's writer, or of a reducer's read.
func (p plan) transportBytes() int64 { return max(p.share/4, shuffle.PieceSize) }

// recordBytes is what is left for combining and sorting.
func (p plan) recordBytes() int64 {
	return max(p.share-p.transportBytes()-2*partBuffer, 256<<10)
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
