package tracker_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// Ten records over 1,000 maps and 2,001 partitions: the average size is zero.
func TestSparseShuffleKeepsEveryBlock(t *testing.T) {
	const maps, partitions = 1000, 2001
	for _, maxBytes := range []int64{0, 2 << 20, 200 << 10, 95_000} {
		r := newRig(t, false, tracker.Options{MaxBytes: maxBytes, Dir: t.TempDir()})
		must(t, r.client("").Register(t.Context(), id, maps, partitions))
		statuses, rng := make([]shuffle.MapStatus, maps), rand.New(rand.NewPCG(1, 1))
		for index := range statuses {
			statuses[index] = shuffle.MapStatus{Map: index, Location: at("a"), Sizes: make([]shuffle.Size, partitions)}
		}
		for i := range 10 {
			statuses[i*111].Sizes[[]int{0, partitions - 1, rng.IntN(partitions)}[i%3]] = shuffle.SizeOf(int64(i + 1))
		}
		standby := statusOf(5, 1, "b", partitions)
		add(t, r.client(""), append(statuses, standby)...)
		r.restart()

		statuses[5] = standby
		query := tracker.Query{Shuffle: id, Partitions: shuffle.Range{End: partitions}, Pinned: map[int]int64{5: 1}}
		result, err := r.client("").Lookup(t.Context(), query)
		must(t, err)
		for index, source := range result.Sources {
			if source.Coarse != (maxBytes != 0) || result.Coarse != source.Coarse {
				t.Fatalf("within %d bytes, coarse is %v and %v", maxBytes, result.Coarse, source.Coarse)
			}
			for p, size := range source.Sizes {
				if truth := statuses[index].Sizes[p]; size < truth || size > truth && (!source.Coarse || index%111 != 0 && index != 5) {
					t.Fatalf("within %d bytes, block %d of map %d has size %d, and is reported as %d", maxBytes, p, index, truth, size)
				}
			}
		}
		totals, info, err := r.client("").Totals(t.Context(), id)
		must(t, err)
		var sum int64
		for _, total := range totals {
			sum += total
		}
		if stats := r.registry.Stats(); totals[partitions-1] == 0 || sum != info.Bytes || info.Coarse != result.Coarse || stats.Bytes > stats.MaxBytes {
			t.Errorf("totals sum to %d; %+v; %+v", sum, info, stats)
		}
	}
}

func TestMemoryLimit(t *testing.T) {
	r := newRig(t, false, tracker.Options{MaxBytes: 100_000, Dir: t.TempDir()})
	ctx, c := t.Context(), r.client("")
	wantKind(t, c.Register(ctx, id, 100_000, 100_000), shuffle.ErrLimit)
	must(t, c.Register(ctx, id, 50, 1000))
	var err error
	n := 0
	for ; err == nil; n++ {
		_, err = c.Add(ctx, id, statusOf(n/10, int64(n%10), "a", 1000))
	}
	wantKind(t, err, shuffle.ErrLimit)
	if stats := r.registry.Stats(); stats.Outputs != n-1 || stats.Bytes > 100_000 || stats.Bytes < 98_000 {
		t.Errorf("after %d adds: %+v", n, stats)
	}

	// A smaller budget after a restart drops nothing.
	r.options.MaxBytes = 1000
	if r.restart(); r.registry.Stats().Outputs != n-1 {
		t.Errorf("got %+v", r.registry.Stats())
	}
	wantKind(t, r.client("").Register(ctx, shuffle.ID{App: "more"}, 1, 1), shuffle.ErrLimit)
}

func TestCountLimits(t *testing.T) {
	ctx, c := t.Context(), open(t, tracker.Options{MaxBytes: 16 << 20}).Client()
	must(t, c.Register(ctx, id, 1<<10, 1<<20))
	_, err := c.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: shuffle.Range{End: 1 << 20}})
	wantKind(t, err, shuffle.ErrLimit)
	_, err = c.RemoveExecutor(ctx, "", strings.Repeat("x", shuffle.MaxNameLen+1))
	wantKind(t, err, shuffle.ErrLimit)
	_, err = c.RemoveExecutor(ctx, "", "")
	wantKind(t, err, shuffle.ErrInvalid)
	wantKind(t, c.Register(ctx, shuffle.ID{App: "../x"}, 1, 1), shuffle.ErrInvalid)

	c = filled(t, 1, 1).Client()
	for i := 1; i < shuffle.MaxCopies; i++ {
		add(t, c, statusOf(0, int64(i/2), fmt.Sprint("e", i), 1))
	}
	_, err = c.Add(ctx, id, statusOf(0, 0, "one-more", 1))
	wantKind(t, err, shuffle.ErrLimit)
	add(t, c, statusOf(0, 0, "a", 1))
}

// Each of these is longer than a frame, or than a page.
func TestLongCallsAreSplit(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves tens of megabytes")
	}
	r := newRig(t, true, tracker.Options{})
	ctx, c := t.Context(), r.client("")
	for number, shape := range []struct{ maps, partitions, executors int }{{140_000, 1, 3}, {12_000, 1, 12_000}, {5, shuffle.MaxPartitions, 1}} {
		id, statuses := shuffle.ID{App: "app", Shuffle: number}, make([]shuffle.MapStatus, shape.maps)
		must(t, c.Register(ctx, id, shape.maps, shape.partitions))
		if missing, err := c.Missing(ctx, id); err != nil || len(missing) != shape.maps {
			t.Fatalf("%d missing, %v", len(missing), err)
		}
		names := make([]shuffle.Location, shape.executors)
		for i := range names {
			names[i] = at(strings.Repeat(fmt.Sprintf("%05d", i), min(50, shape.executors)))
		}
		sizes := statusOf(0, 0, "", shape.maps+shape.partitions).Sizes
		for i := range statuses {
			statuses[i] = shuffle.MapStatus{Map: i, Attempt: int64(i), Content: shuffle.ContentID(i * i), Location: names[i%len(names)], Sizes: sizes[i:][:shape.partitions]}
		}
		added, err := c.AddAll(ctx, id, statuses)
		must(t, err)
		all := shuffle.Range{End: shape.partitions}
		result, err := c.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: all})
		must(t, err)
		for i, status := range statuses {
			got := result.Sources[i]
			if added[i].Current != int64(i) || got.Map != i || got.Attempt != status.Attempt || got.Content != status.Content ||
				!slices.Equal(got.Locations, []shuffle.Location{status.Location}) || !slices.Equal(got.Sizes, status.Sizes) {
				t.Fatalf("%+v: map %d came back wrong", shape, i)
			}
		}
		if addresses, err := c.Addresses(ctx, id); err != nil || len(addresses) != shape.executors || !slices.IsSorted(addresses) {
			t.Fatalf("%d addresses, %v", len(addresses), err)
		}
		if totals, _, err := c.Totals(ctx, id); err != nil || len(totals) != shape.partitions {
			t.Fatalf("%d totals, %v", len(totals), err)
		}
	}

	var want, got []shuffle.ID
	for number := range 9000 {
		want = append(want, shuffle.ID{App: "many", Shuffle: number})
		must(t, r.registry.Client().Register(ctx, want[number], 1, 1))
	}
	infos, err := c.Shuffles(ctx, "many")
	for _, info := range infos {
		got = append(got, info.ID)
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%d shuffles, %v", len(got), err)
	}
}
