package lines

import (
	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A plan fits the work to the size of the input, the memory and the cores.
type plan struct {
	bytes   int64
	workers int // tasks that run at once
	maps    int
	parts   int
	// fanOut is how many partitions make one part. Counting and sorting are fastest
	// on partitions that fit the processor's cache, and these seldom spill. With
	// hashes as with ranges, neighbouring partitions joined give the same part.
	fanOut int

	// A task's memory: for its writer or read, and for a map's or a reducer's records.
	transportBytes, mapBytes, reduceBytes int64
}

const (
	minShare = 8 << 20 // of memory, to be worth another worker
	minSplit = 64 << 10
	maxSplit = 128 << 20

	// Partitions have about this size, until there are so many that writing to them
	// all costs more than their size saves. More are made only to avoid spills.
	idealPartition = 1 << 20
	manyPartitions = 256
	maxFannedOut   = 4096

	// A map's table gains little from outgrowing the cache: a miss there costs as
	// much as sending the record. What it needs beyond is room for its frames.
	idealMapBytes        = 4 << 20
	mapBytesPerPartition = 16 << 10
)

func newPlan(opts Options, bytes int64, cores int) plan {
	p := plan{bytes: bytes, parts: opts.Partitions, fanOut: 1}
	p.workers = int(max(min(int64(cores), opts.Memory/minShare), 1))
	share := opts.Memory / int64(p.workers)
	p.transportBytes = max(share/4, shuffle.PieceSize)
	p.reduceBytes = max(share-p.transportBytes-2*partBuffer, 256<<10)

	// Every node gets a map, and the last round of maps keeps every worker busy.
	rounds := ceilDiv(max(int64(opts.Nodes), ceilDiv(bytes, maxSplit)), int64(p.workers))
	p.maps = int(min(rounds*int64(p.workers), bytes/minSplit+1))

	if opts.Count || opts.Sort {
		wanted := max(min(bytes/idealPartition, manyPartitions), bytes/(p.reduceBytes/4))
		p.fanOut = max(int(min(wanted, p.reduceBytes/mapBytesPerPartition, maxFannedOut))/p.parts, 1)
	}
	frames := int64(p.partitions()) * mapBytesPerPartition
	if opts.Compression != records.Uncompressed {
		frames *= 8 // small frames compress badly
	}
	p.mapBytes = min(max(idealMapBytes, frames), p.reduceBytes)
	return p
}

func (p plan) partitions() int { return p.parts * p.fanOut }

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
