package loadgen

import (
	"sync/atomic"
	"time"
)

// A readTally sums the reads that succeeded. It is touched once for each read,
// never for each block.
type readTally struct{ blocks, bytes, wait, retries atomic.Int64 }

func (t *readTally) add(blocks, bytes int64, wait time.Duration, retries int64) {
	t.blocks.Add(blocks)
	t.bytes.Add(bytes)
	t.wait.Add(int64(wait))
	t.retries.Add(retries)
}

// A writeTally sums the maps that were committed.
type writeTally struct {
	latency, commit      histogram
	spills, spilledBytes atomic.Int64
}

func (t *writeTally) report(w Writing, c *content, elapsed time.Duration) *WriteReport {
	maps := t.latency.count
	r := &WriteReport{
		Order: PartitionOrder, RecordSize: w.recordSize(), Copies: w.Copies,
		Maps: maps, Bytes: maps * c.mapBytes(), Seconds: elapsed.Seconds(),
		Latency: t.latency.summary(), Spills: t.spills.Load(), SpilledBytes: t.spilledBytes.Load(),
	}
	if w.RandomOrder {
		r.Order = RandomOrder
	}
	if t.commit.count > 0 {
		r.Commit = new(t.commit.summary())
	}
	r.BytesPerSec = ratio(float64(r.Bytes), r.Seconds)
	r.BlocksPerSec = ratio(float64(maps)*float64(c.Partitions), r.Seconds)
	return r
}
