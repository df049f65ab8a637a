package tracker_test

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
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
