package benchmarks

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/internal/load"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
)

// BenchmarkIndexCache reads shuffles of 10,000 partitions and 1,000, 2,000 and 10,000
// maps, each from an engine with the default cache. Only the indexes of the first
// fit in that cache whole. Its x-cpu is the CPU time of a block ÷ that in the first.
//
// A cache may load the entries of hundreds of partitions at once, so that most reads
// are cheap and a few are not. A median would hide those, so the figures are totals
// over a long run of partitions. With -short everything is much smaller.
func BenchmarkIndexCache(b *testing.B) {
	const timeLimit = 45 * time.Second // of an iteration, should the reads be slow
	baseMaps, partitions, baseTurn := 1000, 10_000, turnTime
	if testing.Short() {
		baseMaps, partitions, baseTurn = 10, 1000, turnTime/10
	}
	var sides []*indexSide
	for _, factor := range []int{1, 2, 10} {
		// Blocks of 8 bytes hold only their names, so each read checks every byte.
		shape := dataset.Shape{Maps: factor * baseMaps, Partitions: partitions, Size: 8}
		sides = append(sides, newIndexSide(b, shape, time.Duration(factor)*baseTurn))
	}
	for _, s := range sides {
		s.warmUp(b)
	}
	base, largest := sides[0], sides[len(sides)-1]

	for b.Loop() {
		start, end := time.Now(), largest.next+partitions/5
		for largest.next < end && time.Since(start) < timeLimit {
			for _, s := range sides {
				s.turn(b)
			}
		}
	}

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(largest.blocks)/float64(largest.set.Maps), "partitions-read")
	for _, s := range sides {
		report := func(value float64, unit string) { b.ReportMetric(value, fmt.Sprintf("%s@%d", unit, s.set.Maps)) }
		cache := s.server.Stats().Cache
		report(s.cpuPerBlock(), "cpu-ns/block")
		report(float64(cache.Reopens-s.warm.Reopens)/float64(s.blocks), "reopens/block")
		report(float64(cache.Loads-s.warm.Loads)/float64(s.blocks), "loads/block")
		if s != base {
			report(s.cpuPerBlock()/base.cpuPerBlock(), "x-cpu")
		}
	}
}

// An indexSide is one shuffle of BenchmarkIndexCache, and the totals of its turns.
type indexSide struct {
	side
	server   *engine.Engine
	turnTime time.Duration
	warm     engine.CacheStats // after the first read

	blocks   int64
	totalCPU time.Duration
}

func newIndexSide(b *testing.B, shape dataset.Shape, turnTime time.Duration) *indexSide {
	r := newRig(b, shape)
	r.set.Sums = nil // They take up to 400 MB, which would make garbage collection rare.
	return &indexSide{side: side{set: r.set, client: r.native(b, 1, fetcher.Options{})}, server: r.server, turnTime: turnTime}
}

// warmUp reads one partition, which loads every index once.
func (s *indexSide) warmUp(b *testing.B) {
	s.reducers = 1
	s.run(b, load.Plan{Duration: time.Nanosecond})
	s.warm = s.server.Stats().Cache
	s.reducers = 4
}

func (s *indexSide) turn(b *testing.B) {
	result := s.run(b, load.Plan{Duration: s.turnTime})
	s.blocks += result.Blocks
	s.totalCPU += result.CPU
}

func (s *indexSide) cpuPerBlock() float64 { return float64(s.totalCPU) / float64(s.blocks) }
