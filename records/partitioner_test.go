package records

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The hashes are XXH64's published ones: ef46db37…, d24ec4f1… and 44bc2cf5….
func TestHashPartitionNeverChanges(t *testing.T) {
	for key, want := range map[string][3]int{"": {0xef46d, 934, 6}, "a": {0xd24ec, 821, 5}, "abc": {0x44bc2, 268, 1}} {
		b := []byte(key)
		if got := [3]int{HashPartition(b, 1<<20), HashPartition(b, 1000), HashPartition(b, 7)}; got != want {
			t.Errorf("%q: got %v; want %v", key, got, want)
		}
	}
}

func TestByRangeCountsTheBoundsUpToTheKey(t *testing.T) {
	keys := rapid.StringOfN(rapid.RuneFrom([]rune("\x00a")), 0, 10, -1)
	rapid.Check(t, func(t *rapid.T) {
		bounds, key := slices.Sorted(slices.Values(rapid.SliceOf(keys).Draw(t, "bounds"))), keys.Draw(t, "key")
		want := len(slices.DeleteFunc(slices.Clone(bounds), func(bound string) bool { return bound > key }))
		if got := ByRange(String(), bounds).ofBytes([]byte(key)); got != want {
			t.Fatalf("got %d; want %d", got, want)
		}
	})
}

func TestBoundsShareOutTheSample(t *testing.T) {
	var even []int
	for i := range 100 {
		even = append(even, (i*37)%100)
	}
	for _, c := range []struct{ sample, want []int }{
		{even, []int{25, 50, 75}},
		{append(make([]int, 900), even...), []int{1, 34, 67}}, // one frequent key
		{[]int{5}, []int{5, 5, 5}},
		{nil, []int{0, 0, 0}},
	} {
		if got, err := Bounds(Int[int](), c.sample, 4); !slices.Equal(got, c.want) || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, c.want)
		}
	}
}

func TestSamePartitioning(t *testing.T) {
	zero := func(string) int { return 0 }
	all := func() []Partitioner[string] {
		return []Partitioner[string]{
			ByHash[string](2), ByHash[string](3), ByFunc("a", 2, zero), ByFunc("b", 2, zero),
			ByRange(String(), []string{"m"}), ByRange(String(), []string{"n"}),
		}
	}
	for i, p := range all() {
		for j, q := range all() {
			a, b := Schema[string, int]{Keys: String(), Partitioner: p}, Schema[string, string]{Keys: String(), Partitioner: q}
			if got := SamePartitioning(a, b); got != (i == j) {
				t.Errorf("partitioners %d and %d: got %t", i, j, got)
			}
			if b.Keys.Name = fmt.Sprint("codec ", j); SamePartitioning(a, b) {
				t.Errorf("partitioners %d and %d agree across codecs", i, j)
			}
		}
	}
	if SamePartitioning(Schema[int, int]{}, Schema[int, int]{}) {
		t.Error("schemas without a partitioner agree")
	}
}
