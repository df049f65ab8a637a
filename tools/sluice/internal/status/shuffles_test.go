package status

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestPictureLosesNoPartition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(10, 100_000).Draw(t, "partitions")
		usual, huge := rapid.Int64Range(0, 1<<30).Draw(t, "usual"), rapid.IntRange(0, n-1).Draw(t, "huge")
		totals := slices.Repeat([]int64{usual}, n)
		size := skewFactor*usual + rapid.Int64Range(1, 1<<40).Draw(t, "excess")
		totals[huge] = size

		p := pictureOf(totals)
		bar := huge / p.Width
		if len(p.Peaks) > maxBars || len(p.Peaks) != (n+p.Width-1)/p.Width || p.Peaks[bar] != size || !slices.Equal(p.Hot, []int{bar}) ||
			p.Largest != huge || p.LargestBytes != size || p.Median != usual || p.Ratio < skewFactor {
			t.Fatalf("%+v", p)
		}
		if run := int64(min(p.Width, n-bar*p.Width)); p.Means[bar] != (size+(run-1)*usual)/run {
			t.Fatalf("the mean of %d partitions is %d", run, p.Means[bar])
		}
	})
}

func TestPictureOfSmallShuffles(t *testing.T) {
	if pictureOf(nil) != nil || pictureOf([]int64{0, 0}) != nil {
		t.Error("there is a picture of no bytes")
	}
	for _, c := range []struct {
		totals     []int64
		hot, empty int
	}{
		{[]int64{7}, 0, 0}, {[]int64{10, 49, 11}, 0, 0}, {[]int64{10, 50}, 1, 0}, {[]int64{0, 0, 0, 0, 0, 9}, 1, 5}, {[]int64{0, 9, 9, 9}, 0, 1},
	} {
		if p := pictureOf(slices.Clone(c.totals)); len(p.Hot) != c.hot || p.Empty != c.empty || !slices.Equal(p.Peaks, c.totals) {
			t.Errorf("%v: %+v", c.totals, p)
		}
	}
}

func TestThousandsOfShuffles(t *testing.T) {
	const many = 5000
	node, old := startNode(t, sluice.Options{}), shuffle.ID{App: "Old", Shuffle: 3}
	c := node.Tracker()
	must(t, c.Register(t.Context(), old, 2, 100_000))
	announce(t, c, old, shuffle.Range{End: 1}, 100_000, oneHuge(99_999))
	for n := range many {
		must(t, c.Register(t.Context(), shuffle.ID{App: "etl", Shuffle: n}, 0, 1))
	}

	w := serve(t, partsOf(node))
	if list := w.shuffles(""); len(list.Shown) != shownShuffles || list.Total != many+1 || list.Matches != many+1 || list.Shown[0].Shuffle != many-1 {
		t.Errorf("%+v", list)
	}
	if calls := node.Registry().Stats().Calls["totals"]; calls > shownShuffles {
		t.Errorf("one request asked for the sizes of %d shuffles", calls)
	}
	for _, query := range []string{"order=largest", "order=unfinished", "match=oLD/3"} {
		if first := w.shuffles(query).Shown[0]; first.App != "Old" || first.Done != 1 || first.Picture.Largest != 99_999 {
			t.Errorf("%s: %+v", query, first)
		}
	}
	if body := w.want("/shuffles.json?order=largest", http.StatusOK); len(body) > 16<<10 {
		t.Errorf("the answer has %d bytes", len(body))
	}
	w.want("/shuffles.json?match=%ff"+strings.Repeat("x", 5000), http.StatusOK, `"shown":[],"matches":0`)
	w.want("/shuffles.json?order=best", http.StatusBadRequest, "newest, largest or unfinished")
}

// inBubble runs f on a tracker, with a clock that moves only when all wait.
func inBubble(t *testing.T, f func(t *testing.T, s *shuffles, list func() []shuffleRow)) {
	synctest.Test(t, func(t *testing.T) {
		registry, err := tracker.Open(t.Context(), tracker.Options{TombstoneTTL: time.Millisecond})
		must(t, err)
		defer registry.Close()
		s := newShuffles(registry)
		defer s.client.Close()
		f(t, s, func() []shuffleRow {
			time.Sleep(sampleEvery)
			list, err := s.list(t.Context(), "", newest)
			must(t, err)
			return list.Shown
		})
	})
}

func TestHugeShufflesAreDrawnInTurn(t *testing.T) {
	inBubble(t, func(t *testing.T, s *shuffles, list func() []shuffleRow) {
		const partitions = shuffle.MaxPartitions
		for n := range 2 {
			must(t, s.client.Register(t.Context(), shuffle.ID{App: "app", Shuffle: n}, 2, partitions))
			announce(t, s.client, shuffle.ID{App: "app", Shuffle: n}, shuffle.Range{End: 1}, partitions, oneHuge(n))
		}
		if rows := list(); rows[0].Picture == nil || rows[1].Picture != nil {
			t.Fatalf("the first request drew %+v", rows)
		}
		// The first keeps changing, and must not keep the second waiting.
		announce(t, s.client, shuffle.ID{App: "app", Shuffle: 1}, shuffle.Range{Start: 1, End: 2}, partitions, oneHuge(1))
		if rows := list(); rows[0].Picture == nil || rows[1].Picture == nil {
			t.Fatalf("the second request drew %+v", rows)
		}
		list()
		list()
		if calls := s.registry.Stats().Calls["totals"]; calls != 3 {
			t.Errorf("%d calls for three versions of sizes", calls)
		}
	})
}

func TestReusedIDGetsANewPicture(t *testing.T) {
	inBubble(t, func(t *testing.T, s *shuffles, list func() []shuffleRow) {
		id := shuffle.ID{App: "app"}
		for huge := range 2 {
			must(t, s.client.Register(t.Context(), id, 1, 10))
			announce(t, s.client, id, shuffle.Range{End: 1}, 10, oneHuge(huge))
			if got := list()[0].Picture.Largest; got != huge {
				t.Errorf("the largest is %d, want %d", got, huge)
			}
			must(t, s.client.RemoveShuffle(t.Context(), id))
			time.Sleep(time.Second)
		}
	})
}
