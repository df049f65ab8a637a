package lines

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestAPlanStaysWithinMemoryAndLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opts := Options{
			Memory: rapid.Int64Range(2<<20, 1<<50).Draw(t, "memory"), Count: rapid.Bool().Draw(t, "count"),
			Nodes: rapid.IntRange(1, 64).Draw(t, "nodes"), Partitions: rapid.IntRange(1, 100_000).Draw(t, "parts"),
		}
		p := newPlan(opts, rapid.Int64Range(0, 1<<46).Draw(t, "bytes"), rapid.IntRange(1, 256).Draw(t, "cores"))
		if held := int64(p.workers) * (p.transportBytes + max(p.mapBytes, p.reduceBytes) + 2*partBuffer); held > opts.Memory ||
			p.maps < 1 || p.maps > shuffle.MaxMaps || p.fanOut < 1 || p.partitions() > shuffle.MaxPartitions {
			t.Fatalf("%+v holds %d bytes", p, held)
		}
	})
}

func TestFanningOutKeepsAKeyInItsPart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key, parts, fanOut := []byte(rapid.String().Draw(t, "key")), rapid.IntRange(1, 1000).Draw(t, "parts"), rapid.IntRange(1, 1000).Draw(t, "fan-out")
		if got, want := records.HashPartition(key, parts*fanOut)/fanOut, records.HashPartition(key, parts); got != want {
			t.Fatalf("got part %d; want %d", got, want)
		}
	})
}
