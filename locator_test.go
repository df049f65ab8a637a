package sluice

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestTheLocatorKeepsToTheRulesOnAttempts(t *testing.T) {
	const maps = 5000 // more than one request holds
	ctx, id := testenv.Context(t), ID{App: "app"}
	node, err := Start(ctx, Options{TombstoneTTL: time.Millisecond})
	testenv.Must(t, err)
	defer node.Close()
	add := func(host string, attempt int64, content shuffle.ContentID) {
		statuses := make([]shuffle.MapStatus, maps)
		for m := range statuses {
			statuses[m] = shuffle.MapStatus{
				Map: m, Attempt: attempt, Content: content, Location: shuffle.Location{Addr: host + ":1"}, Sizes: []shuffle.Size{1, shuffle.Size(content)},
			}
		}
		_, err := node.tracker.AddAll(ctx, id, statuses)
		testenv.Must(t, err)
	}
	testenv.Must(t, node.Register(ctx, id, maps, 2))
	add("first", 0, 10)
	add("copy", 0, 10)
	add("standby", 1, 11)
	add("rewritten", 0, 12)
	query := tracker.Query{Shuffle: id, Partitions: Partition(1), Pinned: map[int]int64{0: 0}}
	found, err := node.tracker.Lookup(ctx, query)
	testenv.Must(t, err)
	l, every := node.newLocator(query, found), make([]int, maps)
	for m := range every {
		every[m] = m
	}
	expect := func(pinned, others []string) {
		t.Helper()
		sources, err := l.Locate(ctx, every)
		testenv.Must(t, err)
		got := make([][]string, maps)
		for _, s := range sources {
			got[s.Map] = append(got[s.Map], fmt.Sprint(s.Attempt, s.Locations, s.Sizes[0] == shuffle.Size(s.Content)))
		}
		if !slices.Equal(got[0], pinned) || slices.ContainsFunc(got[1:], func(g []string) bool { return !slices.Equal(g, others) }) {
			t.Fatalf("got %q and %q; want %q and %q", got[0], got[maps-1], pinned, others)
		}
	}
	lose := func(host string) {
		woken := make(chan error)
		go func() { woken <- l.Wait(ctx) }()
		_, err := node.tracker.RemoveHost(ctx, "", host)
		testenv.Must(t, errors.Join(err, <-woken))
	}
	expect([]string{"0 [first:1 copy:1] true"}, []string{"0 [first:1 copy:1] true"})
	lose("first")
	expect([]string{"0 [copy:1] true"}, []string{"0 [copy:1] true"})
	lose("copy")
	expect(nil, []string{"1 [standby:1] true"})
	add("back", 0, 10)
	expect([]string{"0 [back:1] true"}, []string{"1 [standby:1] true", "0 [back:1] true"})

	testenv.Must(t, node.tracker.RemoveShuffle(ctx, id))
	testenv.Until(t, "the name is free", func() bool { return node.Register(ctx, id, maps, 2) == nil })
	add("later", 0, 10)
	testenv.Must(t, l.Wait(ctx))
	if sources, err := l.Locate(ctx, every); len(sources) > 0 || !errors.Is(err, shuffle.ErrRemoved) {
		t.Errorf("under a later registration: %d sources, %v", len(sources), err)
	}
}
