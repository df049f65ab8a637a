package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// These tests run on synctest's clock, where sleeping takes no time.

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, registry := t.Context(), open(t, tracker.Options{})
		c, began := registry.Client(), time.Now()
		var took time.Duration
		wait := start(func() error {
			defer func() { took = time.Since(began) }()
			return registry.Client().Wait(ctx, id)
		})
		time.Sleep(time.Minute)
		must(t, c.Register(ctx, id, 2, 1))
		add(t, c, statusOf(0, 0, "a", 1))
		time.Sleep(3 * time.Second)
		add(t, c, statusOf(1, 0, "a", 1))
		must(t, wait())
		if stats := registry.Stats(); took != 63*time.Second || stats.Calls["wait"] != 7 || stats.Waiting != 0 {
			t.Errorf("the wait took %v; %+v", took, stats)
		}

		wait = start(func() error { return c.Wait(ctx, shuffle.ID{App: "app", Shuffle: 1}) })
		must(t, c.RemoveApp(ctx, "app"))
		if wantKind(t, wait(), shuffle.ErrRemoved); time.Since(began) != took {
			t.Error("the removal did not wake the waiter")
		}
	})
}

func TestPollsEndWellWithinTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, tracker.Options{})
		c := registry.HookedClient(tracker.ClientOptions{Timeout: 3 * time.Second}, func(_ context.Context, _, _ wire.Message, pass func() error) error {
			return pass()
		})
		ctx, cancel := context.WithTimeout(t.Context(), 9500*time.Millisecond)
		defer cancel()
		if err := c.Wait(ctx, id); !errors.Is(err, context.DeadlineExceeded) || registry.Stats().Calls["wait"] != 10 {
			t.Errorf("%v after %d polls", err, registry.Stats().Calls["wait"])
		}
	})
}

func TestHeldWaitsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, tracker.Options{})
		body := (&wire.TrackerWait{Shuffle: id, Millis: 1 << 62}).Append(nil)
		for peer := range 20 {
			for range 150 {
				go registry.Answer(t.Context(), tracker.Request{Kind: wire.KindTrackerWait, Body: body, Peer: fmt.Sprint(peer)}) //nolint:errcheck // only the count matters
			}
			synctest.Wait()
			if got, want := registry.Stats().Waiting, min(128*(peer+1), 2048); got != want {
				t.Fatalf("%d waits are held, want %d", got, want)
			}
		}
		time.Sleep(11 * time.Second)
		if got := registry.Stats().Waiting; got != 0 {
			t.Errorf("%d waits are still held", got)
		}
	})
}

func TestExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, never := t.Context(), filled(t, 1, 1).Client()
		c := open(t, tracker.Options{Expiry: 4 * time.Second}).Client()
		idle, awaited := shuffle.ID{App: "idle"}, shuffle.ID{App: "awaited"}
		for _, id := range []shuffle.ID{id, idle, awaited} {
			must(t, c.Register(ctx, id, 1, 1))
		}
		wait := start(func() error { return c.Wait(ctx, awaited) })
		add(t, c, statusOf(0, 0, "a", 1))
		for range 10 {
			time.Sleep(3 * time.Second)
			_, err := c.Lookup(ctx, first)
			must(t, err)
			_, _, _ = c.Totals(ctx, idle) // a status page keeps nothing alive
		}
		_, err := c.Describe(ctx, idle)
		wantKind(t, err, shuffle.ErrRemoved)
		_, err = c.Add(ctx, awaited, statusOf(0, 0, "a", 1))
		must(t, err)
		must(t, wait())

		time.Sleep(5 * time.Second)
		_, err = c.Lookup(ctx, first)
		wantKind(t, err, shuffle.ErrRemoved)
		_, err = never.Lookup(ctx, first)
		must(t, err)
	})
}

func TestReuseOfAnID(t *testing.T) {
	for name, remove := range map[string]func(*testing.T, *tracker.Client) error{
		"shuffle": func(t *testing.T, c *tracker.Client) error { return c.RemoveShuffle(t.Context(), id) },
		"app":     func(t *testing.T, c *tracker.Client) error { return c.RemoveApp(t.Context(), id.App) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, registry := t.Context(), filled(t, 1, 1)
				c, reader := registry.Client(), registry.Client().CachingSmallAnswers()
				old, err := reader.Lookup(ctx, first)
				must(t, err)
				must(t, remove(t, c))
				time.Sleep(10*time.Minute - 1)
				wantKind(t, c.Register(ctx, id, 1, 1), shuffle.ErrRemoved)
				time.Sleep(time.Hour)
				_, err = c.Lookup(ctx, first)
				wantKind(t, err, shuffle.ErrRemoved)

				// Nothing of the first shuffle reaches the second.
				must(t, c.Register(ctx, id, 1, 1))
				late := statusOf(0, 0, "a", 1)
				late.Epoch = old.Epoch
				if added, err := c.Add(ctx, id, late); err != nil || !added.Ignored {
					t.Fatalf("a completion of the first shuffle: %+v, %v", added, err)
				}
				add(t, c, statusOf(0, 0, "b", 1))
				if result, err := reader.Lookup(ctx, first); err != nil || result.Sources[0].Locations[0] != at("b") {
					t.Fatalf("got %+v, %v", result, err)
				}

				must(t, remove(t, c))
				time.Sleep(24 * time.Hour)
				_, err = c.Lookup(ctx, first)
				wantKind(t, err, shuffle.ErrRemoved)
				time.Sleep(time.Hour)
				_, err = c.Lookup(ctx, first)
				wantKind(t, err, shuffle.ErrNotRegistered)
			})
		})
	}
}
