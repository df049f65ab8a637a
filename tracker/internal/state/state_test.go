package state

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

var (
	config = Config{Incarnation: 1, Epoch: 1, MaxBytes: 1 << 20, MaxMarks: 3, Record: true}
	now    = time.Unix(1000, 0)
)

// records is a database in a map.
type records map[string][]byte

func (r records) apply(changes []Change) {
	for _, c := range changes {
		if c.Value != nil {
			r[string(c.Key)] = c.Value
		} else {
			maps.DeleteFunc(r, func(key string, _ []byte) bool { return strings.HasPrefix(key, string(c.Key)) })
		}
	}
}

func (r records) each(record func(key, value []byte) error) error {
	for _, key := range slices.Sorted(maps.Keys(r)) {
		if err := record([]byte(key), r[key]); err != nil {
			return err
		}
	}
	return nil
}

func TestOldestMarksGoFirst(t *testing.T) {
	s, stored := New(config), records{}
	for _, app := range []string{"e", "d", "c", "b", "a"} {
		testenv.Must(t, s.RemoveApp(app, now))
		stored.apply(s.TakeChanges())
		before := s.epoch
		var err error
		if s, err = Restore(config, now, stored.each); err != nil || s.epoch <= before {
			t.Fatalf("%v; the epoch went back from %d", err, before)
		}
	}
	for app, want := range map[string]error{"d": shuffle.ErrNotRegistered, "c": shuffle.ErrRemoved, "a": shuffle.ErrRemoved} {
		if _, err := s.Describe(shuffle.ID{App: app}); !errors.Is(err, want) {
			t.Errorf("app %s: %v", app, err)
		}
	}
	s.Forget(now.Add(1))
	if stored.apply(s.TakeChanges()); len(stored) != 1 {
		t.Errorf("more than the epoch is left: %q", stored)
	}
}

func TestBytesSaturate(t *testing.T) {
	x := newMatrix(200, shuffle.MaxPartitions, 20)
	for m := range 200 {
		x.set(m, []shuffle.Size{shuffle.MaxSize})
	}
	if x.bytes() != 1<<62 {
		t.Errorf("got %d", x.bytes())
	}
	for m := range 199 {
		x.set(m, nil)
	}
	if want := shuffle.MaxSize.Bytes() * shuffle.MaxPartitions; x.bytes() != want {
		t.Errorf("got %d, want %d", x.bytes(), want)
	}
}

// FuzzRestore puts one record into a valid set. It must be refused, or give a
// state that answers and can be emptied.
func FuzzRestore(f *testing.F) {
	s, valid, id := New(config), records{}, shuffle.ID{App: "a"}
	testenv.Must(f, s.Register(&wire.TrackerRegister{Shuffle: id, Maps: 1, Partitions: 2}, now))
	for _, addr := range []string{"x:1", "y:1"} {
		_, err := s.Add(&wire.TrackerAdd{Shuffle: id, Statuses: []shuffle.MapStatus{{Location: shuffle.Location{Addr: addr}, Sizes: []shuffle.Size{1, 2}}}}, now)
		testenv.Must(f, err)
	}
	testenv.Must(f, s.RemoveApp("b", now))
	valid.apply(s.TakeChanges())
	for key, value := range valid {
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		stored := maps.Clone(valid)
		stored[key] = value
		s, err := Restore(config, now, stored.each)
		if err != nil {
			if !errors.Is(err, shuffle.ErrCorrupt) {
				t.Fatal(err)
			}
			return
		}
		if page, err := s.Lookup(&wire.TrackerLookup{Shuffle: id, Partitions: shuffle.Partition(0)}, now); err != nil {
			t.Fatal(err)
		} else if err := new(wire.TrackerLookupReply).Decode(page.Append(nil)); err != nil {
			t.Fatal(err)
		}
		_, err = s.RemoveHost(&wire.TrackerLoss{Name: "x"}, now)
		testenv.Must(t, err)
		s.Expire(now.Add(1), now)
		if shuffles, outputs, bytes := s.Held(); shuffles != 0 || outputs != 0 || bytes != 0 {
			t.Fatalf("%d shuffles, %d outputs and %d bytes are left", shuffles, outputs, bytes)
		}
	})
}
