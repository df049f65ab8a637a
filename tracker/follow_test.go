package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

func follow(tb testing.TB, c *tracker.Client, partitions shuffle.Range) *tracker.Follower {
	tb.Helper()
	f, err := c.Follow(tb.Context(), tracker.Query{Shuffle: id, Partitions: partitions})
	must(tb, err)
	return f
}

// Each commit waits until every follower has it, so that no answer carries two.
func TestFollowersCostOneMessageForEachCommit(t *testing.T) {
	onEachTransport(t, func(t *testing.T, remote bool) {
		const maps, reducers = 200, 16
		r := newRig(t, remote, tracker.Options{})
		must(t, r.client("driver").Register(t.Context(), id, maps, reducers))
		add(t, r.client("driver"), statusOf(0, 0, "a", reducers))
		group, ctx := errgroup.WithContext(t.Context())
		heard := make(chan struct{}, maps*reducers)
		for p := range reducers {
			f := follow(t, r.client(string(rune('a'+p%4))), shuffle.Partition(p))
			group.Go(func() error {
				for index := 0; f.Pending() > 0; index++ {
					got, err := f.Next(ctx)
					if err != nil {
						return err
					}
					want := statusOf(index, 0, "a", reducers)
					if len(got) != 1 || got[0].Map != index || got[0].Content != want.Content || got[0].Sizes[0] != want.Sizes[p] {
						t.Errorf("partition %d, map %d: got %+v", p, index, got)
					}
					heard <- struct{}{}
				}
				return nil
			})
		}
		for index := 1; index < maps; index++ {
			for range reducers {
				select {
				case <-heard:
				case <-ctx.Done():
					t.Fatal(group.Wait())
				}
			}
			add(t, r.client("driver"), statusOf(index, 0, "a", reducers))
		}
		must(t, group.Wait())
		if calls := r.registry.Stats().Calls["follow"]; calls != maps*reducers {
			t.Errorf("%d messages for %d commits and %d followers", calls, maps, reducers)
		}
	})
}

// wantNext checks the next sources, as "MAP.ATTEMPT@EXECUTOR ...".
func wantNext(t *testing.T, f *tracker.Follower, want string) {
	t.Helper()
	sources, err := f.Next(t.Context())
	must(t, err)
	var got []string
	for _, s := range sources {
		got = append(got, fmt.Sprintf("%d.%d@%s", s.Map, s.Attempt, s.Locations[0].Executor))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}

func startNext(ctx context.Context, f *tracker.Follower) func() error {
	return start(func() error {
		_, err := f.Next(ctx)
		return err
	})
}

func TestAFollowerHearsOnlyOfItsOwnMaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, registry := t.Context(), open(t, tracker.Options{Expiry: time.Second})
		c, began := registry.Client(), time.Now()
		must(t, c.Register(ctx, id, 6, 1))
		add(t, c, statusOf(2, 0, "a", 1))
		f, err := c.Follow(ctx, tracker.Query{Shuffle: id, Partitions: shuffle.Partition(0), Maps: &shuffle.Range{Start: 2, End: 5}, Pinned: map[int]int64{4: 1}})
		must(t, err)
		wantNext(t, f, "2.0@a")

		next := start(func() error { wantNext(t, f, "4.1@b"); return nil })
		add(t, c, statusOf(0, 0, "a", 1), statusOf(2, 1, "b", 1), statusOf(2, 0, "c", 1), statusOf(4, 0, "a", 1))
		time.Sleep(5 * time.Second) // The follower keeps the shuffle from expiring.
		if stats := registry.Stats(); stats.Following != 1 {
			t.Fatalf("%+v", stats)
		}
		add(t, c, statusOf(4, 1, "b", 1))
		must(t, next())
		if calls := registry.Stats().Calls["follow"]; calls != 2 || time.Since(began) != 5*time.Second || f.Pending() != 1 {
			t.Errorf("%d calls in %v, with %d maps to come", calls, time.Since(began), f.Pending())
		}

		brief, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if _, err := f.Next(brief); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		add(t, c, statusOf(3, 0, "a", 1))
		wantNext(t, f, "3.0@a")
		next = startNext(ctx, f)
		must(t, c.RemoveShuffle(ctx, id))
		wantKind(t, next(), shuffle.ErrRemoved)
		time.Sleep(time.Hour)
		must(t, c.Register(ctx, id, 6, 1))
		add(t, c, statusOf(3, 7, "a", 1))
		wantKind(t, startNext(ctx, f)(), shuffle.ErrRemoved)
	})
}

func TestAFollowerLivesThroughLossesAndRestarts(t *testing.T) {
	r := newRig(t, true, tracker.Options{Dir: t.TempDir()})
	ctx, c := t.Context(), r.client("")
	_, err := c.Follow(ctx, first)
	wantKind(t, err, shuffle.ErrNotRegistered)
	must(t, c.Register(ctx, id, 4, 1))
	f := follow(t, c, shuffle.Partition(0))
	add(t, c, statusOf(1, 0, "a", 1), statusOf(0, 0, "a", 1), statusOf(0, 1, "b", 1))
	wantNext(t, f, "0.0@a 1.0@a")
	_, err = c.RemoveHost(ctx, "", "a")
	must(t, err)
	wantNext(t, f, "0.1@b")
	add(t, c, statusOf(1, 1, "b", 1))
	wantNext(t, f, "1.1@b")

	add(t, c, statusOf(2, 0, "b", 1))
	r.restart()
	wantNext(t, f, "0.1@b 1.1@b 2.0@b")
	if f.Pending() != 1 {
		t.Errorf("%d maps are pending", f.Pending())
	}

	// A tracker that has forgotten gives the follower nothing of the next run.
	r.options.Dir = ""
	r.restart()
	must(t, c.Register(ctx, id, 4, 1))
	add(t, c, statusOf(3, 0, "a", 1))
	_, err = f.Next(ctx)
	wantKind(t, err, shuffle.ErrLost)
}

// Long names fill a frame with few maps, both at the start and among arrivals.
func TestAFollowerGetsMoreMapsThanFitInAFrame(t *testing.T) {
	const maps, partitions = 8000, 700
	r := newRig(t, true, tracker.Options{})
	c := r.client("")
	must(t, c.Register(t.Context(), id, maps, partitions))
	all := shuffle.Range{End: partitions}
	statuses := make([]shuffle.MapStatus, maps)
	for index := range statuses {
		statuses[index] = statusOf(index, 0, fmt.Sprintf("%0250d", index), partitions)
	}
	early := follow(t, c, all)
	add(t, c, statuses...)
	for name, f := range map[string]*tracker.Follower{"early": early, "late": follow(t, c, all)} {
		heard, calls := 0, 0
		for ; f.Pending() > 0; calls++ {
			sources, err := f.Next(t.Context())
			must(t, err)
			for _, s := range sources {
				if want := statuses[heard]; s.Map != heard || s.Locations[0] != want.Location || string(s.Sizes) != string(want.Sizes) {
					t.Fatalf("%s: got map %d at %v in place of map %d", name, s.Map, s.Locations, heard)
				}
				heard++
			}
		}
		if heard != maps || (calls == 1) != (name == "late") {
			t.Errorf("%s: %d maps in %d calls", name, heard, calls)
		}
	}
}

func TestSenselessAnswersToAFollowerAreErrors(t *testing.T) {
	for name, spoil := range map[string]func(*wire.TrackerFollowReply){
		"map":    func(page *wire.TrackerFollowReply) { page.Maps[1] = 2 },
		"sizes":  func(page *wire.TrackerFollowReply) { page.Sizes = page.Sizes[1:] },
		"cursor": func(page *wire.TrackerFollowReply) { page.Cursor, page.More = wire.TrackerCursor{}, true },
	} {
		c := filled(t, 2, 1).HookedClient(tracker.ClientOptions{}, func(_ context.Context, _, reply wire.Message, pass func() error) error {
			defer spoil(reply.(*wire.TrackerFollowReply))
			return pass()
		})
		if _, err := c.Follow(t.Context(), first); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
