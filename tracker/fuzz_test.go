package tracker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// FuzzAnswer sends any request as app "app", and checks that the other app's
// shuffle is untouched and that the registry's accounts still balance.
func FuzzAnswer(f *testing.F) {
	for kind, m := range map[wire.Kind]wire.Message{
		wire.KindTrackerRegister:       &wire.TrackerRegister{Shuffle: shuffle.ID{App: "app", Shuffle: 1}, Maps: 9, Partitions: 9},
		wire.KindTrackerShuffles:       &wire.TrackerShuffles{},
		wire.KindTrackerAdd:            &wire.TrackerAdd{Shuffle: id, Statuses: []shuffle.MapStatus{statusOf(0, 1, "b", 2), statusOf(1, 0, "b", 2)}},
		wire.KindTrackerLookup:         &wire.TrackerLookup{Shuffle: id, Partitions: shuffle.Partition(1), Pins: []wire.TrackerPin{{Map: 1}}},
		wire.KindTrackerTotals:         &wire.TrackerShuffle{Shuffle: id},
		wire.KindTrackerWait:           &wire.TrackerWait{Shuffle: id},
		wire.KindTrackerAddresses:      &wire.TrackerAddresses{Shuffle: id},
		wire.KindTrackerRemoveOutput:   &wire.TrackerRemoveOutput{Output: id.Output(0, 0), Location: at("a")},
		wire.KindTrackerRemoveExecutor: &wire.TrackerLoss{Name: "a"},
		wire.KindTrackerRemoveHost:     &wire.TrackerLoss{Name: "a"},
		wire.KindTrackerRemoveApp:      &wire.TrackerApp{},
		wire.KindTrackerPoll:           &wire.TrackerPoll{Node: wire.TrackerNode{Location: at("a")}, Watches: []wire.TrackerWatch{{Shuffle: id, Losses: true}}},
		wire.KindTrackerNodes:          &wire.TrackerNodes{},
		wire.KindTrackerFates:          &wire.TrackerFates{Shuffles: []shuffle.ID{id}},
		wire.KindTrackerClear:          &wire.TrackerClear{Addresses: []string{"a:1"}},
		wire.KindTrackerLocate:         &wire.TrackerLocate{Shuffle: id, Partitions: shuffle.Partition(1), Maps: []int{1, 0}},
		wire.KindTrackerRemoveOutputs:  &wire.TrackerRemoveOutputs{Shuffle: id, Copies: []wire.TrackerCopy{{Location: at("a")}}},
		wire.KindTrackerRetire:         &wire.TrackerLoss{Name: "a:1"},
		wire.KindTrackerLease:          &wire.TrackerLease{Millis: 1},
		wire.KindTrackerFollow:         &wire.TrackerFollow{Shuffle: id, Partitions: shuffle.Partition(1), Pins: []wire.TrackerPin{{Map: 1}}},
		wire.KindTrackerPlace:          &wire.TrackerPlace{Count: 2, Holders: []string{"a:1"}},
		wire.KindTrackerAddCopies:      &wire.TrackerAddCopies{Output: id.Output(0, 1), Content: 7, Want: 3, Locations: []shuffle.Location{at("a"), at("b")}, Sizes: []shuffle.Size{1, 2}},
		wire.KindTrackerRepairs:        &wire.TrackerRepairs{Addr: "a:1", Limit: 9},
		wire.KindTrackerPurge:          &wire.TrackerPurge{Shuffle: id, Except: "a:1"},
	} {
		f.Add(uint8(kind), m.Append(nil))
	}
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		registry, other := open(t, tracker.Options{MaxBytes: 1 << 20}), shuffle.ID{App: "apq"}
		ctx, c := t.Context(), registry.Client()
		fill := func(id shuffle.ID) {
			must(t, c.Register(ctx, id, 2, 2))
			_, err := c.AddAll(ctx, id, []shuffle.MapStatus{statusOf(0, 0, "a", 2), statusOf(1, 0, "a", 2)})
			must(t, err)
		}
		fill(other)
		before := registry.Stats()
		fill(id)

		brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		reply, err := registry.Answer(brief, tracker.Request{Kind: wire.Kind(kind), Body: body, App: "app"})
		if err == nil {
			_, err = wire.AppendFrame(nil, wire.KindReply, 1, reply)
			must(t, err)
		} else if shuffle.KindOf(err) == shuffle.ErrInternal || errors.Is(err, shuffle.ErrClosed) {
			t.Fatal(err)
		}
		must(t, c.RemoveApp(ctx, "app"))
		if after := registry.Stats(); after.Bytes != before.Bytes || after.Outputs != 2 || after.Shuffles != 1 || after.ShortOutputs != 0 {
			t.Fatalf("from %+v to %+v", before, after)
		}
	})
}
