package tracker_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestRegistrationsDifferThoughTheClockStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var epochs []uint64
		for range 5 {
			c := open(t, tracker.Options{}).Client()
			must(t, c.Register(t.Context(), id, 1, 1))
			info, err := c.Describe(t.Context(), id)
			must(t, err)
			// The last is from a tracker whose clock was an hour ahead.
			for _, epoch := range append(epochs, info.Epoch+uint64(time.Hour)) {
				late := statusOf(0, 0, "a", 1)
				late.Epoch = epoch
				if added, err := c.Add(t.Context(), id, late); !errors.Is(err, shuffle.ErrLost) {
					t.Fatalf("epoch %d under %d: %+v, %v", epoch, info.Epoch, added, err)
				}
			}
			epochs = append(epochs, info.Epoch)
		}
	})
}

func TestAnEpochFromBeforeRegisterCountsUnlessAnEarlierRunCanHaveIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c, later := t.Context(), open(t, tracker.Options{}).Client(), shuffle.ID{App: "later"}
		must(t, c.Register(ctx, id, 1, 1))
		info, err := c.Describe(ctx, id)
		must(t, errors.Join(err, c.Register(ctx, later, 1, 1)))
		status := statusOf(0, 0, "a", 1)
		status.Epoch = info.Epoch
		if added, err := c.Add(ctx, later, status); err != nil || added.Ignored {
			t.Fatalf("%+v, %v", added, err)
		}
		must(t, c.RemoveShuffle(ctx, later))
		time.Sleep(25 * time.Hour) // The tracker forgets the removal.
		must(t, c.Register(ctx, later, 1, 1))
		_, err = c.Add(ctx, later, status)
		wantKind(t, err, shuffle.ErrLost)
	})
}

func TestALookupKeepsItsSnapshotWhileCopiesAreAdded(t *testing.T) {
	const maps, partitions = 20_000, 250
	ctx, registry := t.Context(), filled(t, maps, partitions)
	query := tracker.Query{Shuffle: id, Partitions: shuffle.Range{End: partitions}}
	copier, copies, pages := registry.Client(), 0, 0
	c := registry.HookedClient(tracker.ClientOptions{}, func(_ context.Context, _, _ wire.Message, pass func() error) error {
		err := pass()
		pages++
		for range 125 {
			index := maps - 1 - copies%100*199
			status := statusOf(index, 0, fmt.Sprint("copy", copies/100), partitions)
			add(t, copier, status)
			copies++
		}
		return err
	})
	for range 3 {
		want, err := copier.Lookup(ctx, query)
		must(t, err)
		pages = 0
		got, err := c.Lookup(ctx, query)
		must(t, err)
		if pages != 2 || !reflect.DeepEqual(got, want) {
			t.Fatalf("after %d pages, the lookup is not the state at its start", pages)
		}
	}
}

func TestRetireRefusesWhileAnOutputHasNoOtherCopy(t *testing.T) {
	ctx, c := t.Context(), open(t, tracker.Options{}).Client()
	must(t, c.Register(ctx, id, 30, 1))
	for m := range 30 {
		add(t, c, statusOf(m, 0, "old", 1))
		_, err := c.Retire(ctx, "", at("old").Addr)
		wantKind(t, err, shuffle.ErrExists)
		add(t, c, statusOf(m, 0, "new", 1))
	}
	info, err := c.Describe(ctx, id)
	must(t, err)
	if n, err := c.Retire(ctx, "", at("old").Addr); n != 30 || err != nil {
		t.Fatalf("forgot %d: %v", n, err)
	}
	late := statusOf(0, 1, "old", 1)
	late.Epoch = info.Epoch
	if added, err := c.Add(ctx, id, late); err != nil || !added.Ignored {
		t.Errorf("a map that was running: %+v, %v", added, err)
	}
}

func TestAddressesThatReadersCannotUseAreRefused(t *testing.T) {
	const elsewhere = "192.0.2.77:5000" // Nothing is sent there.
	registry := filled(t, 1, 1)
	for i, c := range []struct {
		addr, peer string
		refused    bool
	}{
		{"0.0.0.0:1", "127.0.0.1:5000", true}, {"[::]:1", "", true}, {":1", elsewhere, true},
		{"127.0.0.1:1", elsewhere, true}, {"[::1]:1", elsewhere, true}, {"localhost:1", elsewhere, true},
		{"127.0.0.1:1", "127.0.0.1:5000", false}, {"127.0.0.1:1", "", false}, {"worker:1", elsewhere, false},
	} {
		status := statusOf(0, 1, "a", 1)
		status.Location.Addr = c.addr
		request := &wire.TrackerAdd{Shuffle: id, Statuses: []shuffle.MapStatus{status}}
		_, err := registry.Answer(t.Context(), tracker.Request{Kind: wire.KindTrackerAdd, Body: request.Append(nil), Peer: c.peer})
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "--advertise") {
			t.Errorf("%+v: %v", c, err)
		}
		poll := &wire.TrackerPoll{Session: uint64(i), Node: wire.TrackerNode{Location: status.Location}}
		news, err := registry.Answer(t.Context(), tracker.Request{Kind: wire.KindTrackerPoll, Body: poll.Append(nil), Peer: c.peer})
		if err != nil || (news.(*wire.TrackerNews).Refusal != nil) != c.refused {
			t.Errorf("%+v: %+v, %v", c, news, err)
		}
	}
	if nodes := registry.Nodes(); len(nodes) != 2 {
		t.Errorf("listed: %+v", nodes)
	}
}

func TestNodesAreListedInPagesAndFallSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes = 5000
		registry := open(t, tracker.Options{})
		c := registry.Client()
		for i := range nodes {
			node := wire.TrackerNode{Location: at(fmt.Sprintf("n%04d", i)), Free: int64(i), Condition: uint8(i % 3)}
			must(t, c.Call(t.Context(), wire.KindTrackerPoll, &wire.TrackerPoll{Session: uint64(i), Node: node}, new(wire.TrackerNews)))
		}
		listed, err := c.Nodes(t.Context())
		if err != nil || len(listed) != nodes {
			t.Fatalf("%d nodes: %v", len(listed), err)
		}
		for i, node := range listed {
			if node.Free != int64(i) || node.State != []tracker.NodeState{tracker.NodeUp, tracker.NodeFull, tracker.NodeFailing}[i%3] {
				t.Fatalf("node %d is %+v", i, node)
			}
		}
		time.Sleep(6 * time.Second)
		if stats := registry.Stats(); stats.Nodes != 0 || stats.SilentNodes != nodes {
			t.Errorf("%+v", stats)
		}
		time.Sleep(62 * time.Minute)
		if left := len(registry.Nodes()); left != 0 {
			t.Errorf("%d nodes are still listed", left)
		}
	})
}

func TestANameIsFreeInTimeAfterTheClockStepsBack(t *testing.T) {
	// Each bubble's clock starts at the same moment, so the second steps back.
	options := tracker.Options{Dir: t.TempDir()}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour)
		must(t, open(t, options).Client().RemoveShuffle(t.Context(), id))
	})
	synctest.Test(t, func(t *testing.T) {
		registry := open(t, options)
		time.Sleep(9 * time.Minute)
		must(t, registry.Close())
		c := open(t, options).Client()
		wantKind(t, c.Register(t.Context(), id, 1, 1), shuffle.ErrRemoved)
		time.Sleep(time.Minute)
		must(t, c.Register(t.Context(), id, 1, 1))
	})
}
