package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

var first = tracker.Query{Shuffle: id, Partitions: shuffle.Partition(0)}

// filled returns a registry with one complete shuffle, all on executor "a".
func filled(t *testing.T, maps, partitions int) *tracker.Registry {
	registry := open(t, tracker.Options{})
	must(t, registry.Client().Register(t.Context(), id, maps, partitions))
	for index := range maps {
		add(t, registry.Client(), statusOf(index, 0, "a", partitions))
	}
	return registry
}

// gated returns a client whose reads are answered at once, but delivered only
// after release.
func gated(registry *tracker.Registry) (c *tracker.Client, release func()) {
	gate := make(chan struct{})
	return registry.HookedClient(tracker.ClientOptions{}, func(ctx context.Context, request, _ wire.Message, pass func() error) error {
		err := pass()
		if _, ok := request.(*wire.TrackerLookup); !ok {
			return err
		}
		select {
		case <-gate:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}), func() { close(gate) }
}

// start runs f until it blocks, and returns a function that waits for its error.
func start(f func() error) func() error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return func() error { return <-done }
}

func startLookup(ctx context.Context, c *tracker.Client) func() error {
	return start(func() error {
		_, err := c.Lookup(ctx, first)
		return err
	})
}

func TestConcurrentLookupsShareOneRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := filled(t, 3, 2)
		c, release := gated(registry)
		ctx, cancel := context.WithCancel(t.Context())
		starter := startLookup(ctx, c)
		var others []func() error
		for range 50 {
			others = append(others, startLookup(t.Context(), c))
		}
		cancel()
		if err := starter(); !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled caller got %v", err)
		}
		synctest.Wait()
		release()
		for _, other := range others {
			must(t, other())
		}
		// One request was the cancelled caller's, and the other served all the rest.
		if n := registry.Stats().Calls["lookup"]; n != 2 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestAbandonedLookupEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails if a goroutine stays
		c, _ := gated(filled(t, 1, 1))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := c.Lookup(ctx, first); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestSharedRequestHidesNoEarlierChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, registry := t.Context(), filled(t, 1, 1)
		c, release := gated(registry)
		before := startLookup(ctx, c)
		_, err := c.RemoveExecutor(ctx, "", "a")
		must(t, err)
		after := startLookup(ctx, c)
		release()
		must(t, before())
		wantKind(t, after(), shuffle.ErrLost)

		c, release = gated(registry)
		before = startLookup(ctx, c)
		add(t, registry.Client(), statusOf(0, 1, "b", 1))
		after = startLookup(ctx, c)
		release()
		wantKind(t, before(), shuffle.ErrLost)
		must(t, after())
	})
}

func TestCloseEndsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, registry := t.Context(), filled(t, 1, 1)
		c, _ := gated(registry)
		lookup, wait := startLookup(ctx, c), start(func() error { return c.Wait(ctx, shuffle.ID{App: "later"}) })
		must(t, c.Close())
		wantKind(t, lookup(), shuffle.ErrClosed)
		wantKind(t, wait(), shuffle.ErrClosed)
		wantKind(t, c.RemoveApp(ctx, "app"), shuffle.ErrClosed)

		wait = start(func() error { return registry.Client().Wait(ctx, shuffle.ID{App: "later"}) })
		must(t, registry.Close())
		wantKind(t, wait(), shuffle.ErrClosed)
	})
}

func TestRetries(t *testing.T) {
	for _, c := range []struct {
		options tracker.ClientOptions
		fault   shuffle.Kind
		tries   int
		took    time.Duration
	}{
		{tracker.ClientOptions{}, shuffle.ErrUnavailable, 4, 15 * time.Second},
		{tracker.ClientOptions{}, shuffle.ErrGarbled, 4, 15 * time.Second},
		{tracker.ClientOptions{Retries: 1, RetryWait: time.Second}, shuffle.ErrBusy, 2, time.Second},
		{tracker.ClientOptions{Retries: -1}, shuffle.ErrBusy, 1, 0},
		{tracker.ClientOptions{}, shuffle.ErrUnauthorized, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries, began := 0, time.Now()
			client := open(t, tracker.Options{}).HookedClient(c.options, func(context.Context, wire.Message, wire.Message, func() error) error {
				tries++
				return c.fault
			})
			wantKind(t, client.Register(t.Context(), id, 1, 1), c.fault)
			if tries != c.tries || time.Since(began) != c.took {
				t.Errorf("%+v: %d tries in %v", c, tries, time.Since(began))
			}
		})
	}
}

func TestCacheSendsLocationsOnce(t *testing.T) {
	ctx, registry := t.Context(), filled(t, 4, 2)
	var sent string
	c := registry.HookedClient(tracker.ClientOptions{}, func(_ context.Context, _, reply wire.Message, pass func() error) error {
		err := pass()
		page := reply.(*wire.TrackerLookupReply)
		sent = fmt.Sprint("table ", page.Table != nil, ", sizes ", len(page.Sizes))
		return err
	})
	var epoch uint64
	lookup := func(partition int, maps *shuffle.Range, want string) {
		t.Helper()
		result, err := c.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: shuffle.Partition(partition), Maps: maps})
		must(t, err)
		if epoch = result.Epoch; sent != want {
			t.Fatalf("the tracker sent %s; want %s", sent, want)
		}
	}
	all, half := (*shuffle.Range)(nil), &shuffle.Range{End: 2}
	lookup(0, all, "table true, sizes 4")
	lookup(1, all, "table false, sizes 4")
	lookup(0, all, "table false, sizes 0")
	lookup(0, half, "table true, sizes 2")

	// A loss elsewhere raises the epoch, and spoils nothing.
	before := epoch
	_, err := registry.Client().RemoveExecutor(ctx, "", "z")
	must(t, err)
	if lookup(0, all, "table false, sizes 0"); epoch <= before {
		t.Errorf("the epoch went from %d to %d", before, epoch)
	}

	add(t, registry.Client(), statusOf(3, 0, "b", 2))
	lookup(0, half, "table false, sizes 0")
	lookup(0, all, "table true, sizes 4")
	lookup(1, all, "table false, sizes 4")
}

func TestCacheIsBounded(t *testing.T) {
	registry := filled(t, 100, 200)
	for _, limit := range []int64{-1, 1000, 10_000} {
		c := registry.HookedClient(tracker.ClientOptions{CacheBytes: limit}, func(_ context.Context, _, _ wire.Message, pass func() error) error { return pass() })
		for p := range 400 {
			partitions := shuffle.Partition(p / 2)
			result, err := c.Lookup(t.Context(), tracker.Query{Shuffle: id, Partitions: partitions})
			must(t, err)
			if want, _ := statusOf(99, 0, "a", 200).Source(partitions); !reflect.DeepEqual(result.Sources[99], want) {
				t.Fatalf("got %+v, want %+v", result.Sources[99], want)
			}
			if held := c.CachedBytes(); held > max(limit, 0) || limit > 0 && held == 0 {
				t.Fatalf("%d bytes cached of %d", held, limit)
			}
		}
		must(t, c.RemoveShuffle(t.Context(), shuffle.ID{App: "other"}))
		if must(t, c.Close()); c.CachedBytes() != 0 {
			t.Errorf("%d bytes cached after Close", c.CachedBytes())
		}
	}
}

// The second tracker goes through the same versions as the first.
func TestCacheIsNotTrustedAfterRestart(t *testing.T) {
	r := newRig(t, true, tracker.Options{})
	ctx, c := t.Context(), r.client("")
	var epoch uint64
	for _, executor := range []string{"a", "b"} {
		_, err := c.Lookup(ctx, first)
		wantKind(t, err, shuffle.ErrNotRegistered)
		must(t, c.Register(ctx, id, 1, 1))
		add(t, c, statusOf(0, 0, executor, 1))
		result, err := c.Lookup(ctx, first)
		must(t, err)
		if groups := result.ByAddress(); len(groups[executor+":1"]) != 1 || len(groups) != 1 || result.Epoch <= epoch {
			t.Fatalf("got %+v after epoch %d", result, epoch)
		}
		epoch = result.Epoch
		r.restart()
	}
}

func TestPagedLookupIsOneSnapshot(t *testing.T) {
	const maps, partitions = 70, 1 << 16
	ctx, registry := t.Context(), filled(t, maps, partitions)
	var pages int
	var between func()
	c := registry.HookedClient(tracker.ClientOptions{}, func(_ context.Context, _, reply wire.Message, pass func() error) error {
		err := pass()
		_, tooLong := wire.AppendFrame(nil, wire.KindReply, 1, reply)
		pages++
		between()
		return errors.Join(err, tooLong)
	})
	// The first and the last map run again, after the first was sent.
	between = sync.OnceFunc(func() {
		for _, index := range []int{0, maps - 1} {
			add(t, registry.Client(), statusOf(index, 1, "b", partitions))
			_, err := registry.Client().RemoveOutput(ctx, id.Output(index, 0), at("a"), 0)
			must(t, err)
		}
	})
	for _, wide := range []shuffle.Range{{End: partitions}, {Start: 1, End: partitions}} {
		pages = 0
		result, err := c.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: wide})
		must(t, err)
		for index, got := range result.Sources {
			status := statusOf(index, 0, "a", partitions)
			if index == 0 || index == maps-1 {
				status = statusOf(index, 1, "b", partitions)
			}
			if want, _ := status.Source(wide); !reflect.DeepEqual(got, want) {
				t.Fatalf("map %d is attempt %d at %v, or has the wrong sizes", index, got.Attempt, got.Locations)
			}
		}
		if len(result.Sources) != maps || pages < 2 {
			t.Fatalf("%d sources in %d pages", len(result.Sources), pages)
		}
	}

	if testing.Short() {
		return
	}
	// Under endless change it gives up, and mixes no snapshots.
	between = func() {
		add(t, registry.Client(), statusOf(1, 0, "c", partitions))
		_, _ = registry.Client().RemoveOutput(ctx, id.Output(1, 0), at("c"), 0)
	}
	_, err := c.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: shuffle.Range{End: partitions - 1}})
	wantKind(t, err, shuffle.ErrBusy)
}

func TestSenselessAnswersAreErrors(t *testing.T) {
	registry := filled(t, 3, 1)
	for name, spoil := range map[string]func(*wire.TrackerLookupReply){
		"no table":     func(page *wire.TrackerLookupReply) { page.Table = nil },
		"few sizes":    func(page *wire.TrackerLookupReply) { page.Sizes = page.Sizes[1:] },
		"long page":    func(page *wire.TrackerLookupReply) { page.Total-- },
		"other maps":   func(page *wire.TrackerLookupReply) { page.Total++ },
		"no progress":  func(page *wire.TrackerLookupReply) { page.Count, page.Sizes = 0, nil },
		"blank answer": func(page *wire.TrackerLookupReply) { *page = wire.TrackerLookupReply{} },
	} {
		c := registry.HookedClient(tracker.ClientOptions{}, func(_ context.Context, _, reply wire.Message, pass func() error) error {
			defer spoil(reply.(*wire.TrackerLookupReply))
			return pass()
		})
		if _, err := c.Lookup(t.Context(), first); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for _, addr := range []string{"", "no-port"} {
		_, err := tracker.NewClient(addr, tracker.ClientOptions{})
		wantKind(t, err, shuffle.ErrInvalid)
	}
	_, err := tracker.NewClient("127.0.0.1:1", tracker.ClientOptions{RetryWait: -1})
	wantKind(t, err, shuffle.ErrInvalid)
	_, err = tracker.Open(t.Context(), tracker.Options{MaxBytes: -1})
	wantKind(t, err, shuffle.ErrInvalid)
	_, err = tracker.Open(t.Context(), tracker.Options{Dir: "client_test.go"})
	wantKind(t, err, shuffle.ErrIO)
}
