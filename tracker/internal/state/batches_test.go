package state

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Shuffles are removed and registered at random, far past exactRemovals, beside a
// plain list of what happened to each.
func TestBatchedRemovalsKeepTheirPromises(t *testing.T) {
	const ttl, numbers = 20 * time.Second, 3000
	type history struct {
		removed time.Time
		live    bool
		epoch   uint64 // one that the last registration showed
		before  uint64 // one that the registration before it showed
	}
	config := Config{Incarnation: 1, Epoch: 1, MaxBytes: 1 << 30, MaxMarks: 1 << 18, TombstoneTTL: ttl, Record: true}
	random, s, stored, clock := rand.New(rand.NewPCG(1, 2)), New(config), records{}, now
	var all [numbers]history
	keep := func() {
		for _, c := range s.TakeChanges() {
			if c.Value == nil {
				delete(stored, string(c.Key)) // The shuffles have no stored maps.
			} else if len(c.Key) == 1 || c.Key[0] == recordMark || len(c.Key) == len(tableKey(recordTable, shuffle.ID{App: "a"})) {
				stored[string(c.Key)] = c.Value
			}
		}
	}
	add := func(id shuffle.ID, epoch uint64) (ignored bool) {
		status := shuffle.MapStatus{Location: shuffle.Location{Addr: "x:1"}, Sizes: []shuffle.Size{1}, Epoch: epoch}
		reply, err := s.Add(&wire.TrackerAdd{Shuffle: id, Statuses: []shuffle.MapStatus{status}}, clock)
		testenv.Must(t, err)
		return reply.Results[0].Ignored
	}
	mostBatched := 0
	for step := range 60_000 {
		clock = clock.Add(time.Millisecond)
		id := shuffle.ID{App: "a", Shuffle: random.IntN(numbers)}
		h := &all[id.Shuffle]
		if h.live {
			if add(id, h.epoch) || h.before != 0 && !add(id, h.before) {
				t.Fatalf("step %d: %v takes the wrong registration's outputs", step, id)
			}
			testenv.Must(t, s.RemoveShuffle(id, clock))
			h.live, h.removed, h.before = false, clock, h.epoch
		} else {
			if fate := s.Fate(id, clock); fate.Removed == h.removed.IsZero() {
				t.Fatalf("step %d: %v has the fate %+v", step, id, fate)
			}
			err := s.Register(&wire.TrackerRegister{Shuffle: id, Maps: 1, Partitions: 1}, clock)
			if age := clock.Sub(h.removed); err == nil && age < ttl || err != nil && (age > ttl+ttl/20 || !errors.Is(err, shuffle.ErrRemoved)) {
				t.Fatalf("step %d: %v, %v after its removal: %v", step, id, age, err)
			}
			if err == nil {
				h.live, h.epoch = true, s.epoch
			}
		}
		keep()
		mostBatched = max(mostBatched, s.batched)
		if step%25_000 == 24_999 {
			var err error
			s, err = Restore(config, clock, stored.each)
			testenv.Must(t, err)
		}
	}
	if mostBatched < numbers/2 {
		t.Errorf("only %d removals were in batches", mostBatched)
	}
	testenv.Must(t, s.RemoveApp("a", clock))
	s.Forget(clock.Add(1))
	keep()
	if len(stored) != 1 || len(s.batches)+s.batched+len(s.marks)+s.markOrder.Len() != 0 {
		t.Errorf("%d records, %d batches and %d marks are left", len(stored), len(s.batches), s.markOrder.Len())
	}
}

func TestBatchedRemovalsCountTowardsTheLimit(t *testing.T) {
	const limit = 3 * exactRemovals
	s := New(Config{Incarnation: 1, Epoch: 1, MaxMarks: limit})
	for n := range 2 * limit {
		testenv.Must(t, s.RemoveShuffle(shuffle.ID{App: "a", Shuffle: n}, now))
	}
	for n := range 2 * limit {
		if removed := s.Fate(shuffle.ID{App: "a", Shuffle: n}, now).Removed; removed != (n >= limit) {
			t.Fatalf("shuffle %d of %d: removed is %v", n, 2*limit, removed)
		}
	}
}
