package loadgen

import (
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/shuffle"
)

var testID = shuffle.ID{App: "bench"}

func blockOf(c *content, m, partition int) (block []byte) {
	_ = Writing{}.writeMap(c, m, func(p int, b []byte) error {
		if p == partition {
			block = append(block, b...)
		}
		return nil
	})
	return block
}

func TestCheckerAcceptsWhatWasWrittenHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newContent(testID, Workload{
			Maps: 2, Partitions: 3, BlockSize: rapid.Int64Range(1, 3*period).Draw(t, "size"), Skew: rapid.Float64Range(0, 3).Draw(t, "skew"),
		})
		k, p := c.newChecker(), rapid.IntRange(0, 2).Draw(t, "partition")
		k.begin(p)
		for m := range c.Maps {
			for piece := range slices.Chunk(blockOf(c, m, p), rapid.IntRange(100, 2*period).Draw(t, "cut")) {
				if err := k.next(m, piece); err != nil {
					t.Fatal(err)
				}
			}
		}
		if err := k.end(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestCheckerRefusesAnythingElse(t *testing.T) {
	w := Workload{Maps: 2, Partitions: 2, BlockSize: 2 * shuffle.PieceSize}
	c := newContent(testID, w)
	good := blockOf(c, 0, 0)
	flipped := slices.Clone(good)
	flipped[len(flipped)-1] ^= 1
	for name, fault := range map[string]struct {
		pieces [][]byte
		want   error
	}{
		"a flipped bit":     {[][]byte{flipped}, shuffle.ErrCorrupt},
		"another map":       {[][]byte{blockOf(c, 1, 0)}, shuffle.ErrCorrupt},
		"another partition": {[][]byte{blockOf(c, 0, 1)}, shuffle.ErrCorrupt},
		"another shuffle":   {[][]byte{blockOf(newContent(shuffle.ID{App: "old"}, w), 0, 0)}, shuffle.ErrCorrupt},
		"a later shuffle":   {[][]byte{blockOf(c.later(1), 0, 0)}, shuffle.ErrCorrupt},
		"swapped pieces":    {[][]byte{good[shuffle.PieceSize:], good[:shuffle.PieceSize]}, shuffle.ErrCorrupt},
		"a block twice":     {[][]byte{good, good}, shuffle.ErrCorrupt},
		"a short block":     {[][]byte{good[:len(good)-1]}, shuffle.ErrLost},
		"no block":          {nil, shuffle.ErrLost},
	} {
		k := c.newChecker()
		k.begin(0)
		err := k.next(1, blockOf(c, 1, 0))
		for _, piece := range fault.pieces {
			err = errors.Join(err, k.next(0, piece))
		}
		if err == nil {
			err = k.end()
		}
		if !errors.Is(err, fault.want) {
			t.Errorf("%s: got %v; want %v", name, err, fault.want)
		}
	}
}

func TestSkewKeepsTheMean(t *testing.T) {
	c := newContent(testID, Workload{Maps: 1, Partitions: 100, BlockSize: 1 << 20, Skew: 1})
	if mean := c.mapBytes() / 100; math.Abs(float64(mean-1<<20)) > 1 {
		t.Errorf("the mean block has %d bytes", mean)
	}
	if ratio := float64(c.sizes[0]) / float64(c.sizes[99]); math.Abs(ratio-100) > 0.01 {
		t.Errorf("the first partition is %f times the last; want 100", ratio)
	}
}

func TestFit(t *testing.T) {
	for given, want := range map[Workload][2]int{
		{BlockSize: 1}:                           {512, 512},
		{BlockSize: 64 << 10}:                    {64, 64},
		{BlockSize: 1 << 30}:                     {3, 1},
		{BlockSize: 64 << 10, Maps: 1024}:        {1024, 4},
		{BlockSize: 64 << 10, Partitions: 1024}:  {4, 1024},
		{BlockSize: 512, Maps: 7, Partitions: 9}: {7, 9},
	} {
		if got := given.Fit(3); [2]int{got.Maps, got.Partitions} != want {
			t.Errorf("%+v became %+v; want %v", given, got, want)
		}
	}
}

func TestEveryOrderOfWritingGivesTheSameBlocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newContent(testID, Workload{
			Maps: 1, Partitions: rapid.IntRange(1, 9).Draw(t, "partitions"), BlockSize: rapid.Int64Range(1, 20_000).Draw(t, "size"), Skew: rapid.Float64Range(0, 3).Draw(t, "skew"),
		})
		w := Writing{RandomOrder: rapid.Bool().Draw(t, "random"), RecordSize: rapid.SampledFrom([]int64{0, 7, 1000, math.MaxInt64}).Draw(t, "record")}
		blocks := make([][]byte, c.Partitions)
		_ = w.writeMap(c, 0, func(p int, b []byte) error {
			if limit := w.recordSize(); limit > 0 && int64(len(b)) > limit {
				t.Fatalf("an append of %d bytes", len(b))
			}
			blocks[p] = append(blocks[p], b...)
			return nil
		})
		for p, block := range blocks {
			if !slices.Equal(block, blockOf(c, 0, p)) {
				t.Fatalf("partition %d differs", p)
			}
		}
	})
}
