package blockstore

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A model is what a store should hold.
type model struct {
	outputs map[shuffle.OutputID]uint64 // the seed of each one's bytes
	buried  map[shuffle.Scope]bool
}

func (m model) removed(id shuffle.OutputID) bool {
	return m.buried[shuffle.AppScope(id.App)] || m.buried[shuffle.ShuffleScope(id.ID)]
}

func TestStoreMatchesModel(t *testing.T) {
	ids := rapid.Custom(func(t *rapid.T) shuffle.OutputID {
		id := shuffle.ID{App: rapid.SampledFrom([]string{"a", "A", "a.1"}).Draw(t, "app"), Shuffle: rapid.SampledFrom([]int{1, 10, 2}).Draw(t, "shuffle")}
		return id.Output(rapid.SampledFrom([]int{9, 10}).Draw(t, "map"), rapid.Int64Range(0, 1).Draw(t, "attempt"))
	})
	scopes := rapid.Custom(func(t *rapid.T) shuffle.Scope {
		id := ids.Draw(t, "id")
		return rapid.SampledFrom([]shuffle.Scope{shuffle.OutputScope(id), shuffle.ShuffleScope(id.ID), shuffle.AppScope(id.App)}).Draw(t, "scope")
	})
	rapid.Check(t, func(rt *rapid.T) {
		ctx, dirs := t.Context(), tempDirs(t, rapid.IntRange(1, 3).Draw(rt, "disks"))
		// One budget has room for a few outputs, so the others go to disk.
		opts := Options{Dirs: dirs, Private: rapid.Bool().Draw(rt, "private"), MemoryBytes: rapid.SampledFrom([]int64{0, 50_000, 8 << 20}).Draw(rt, "memory")}
		first, _ := quietStore(t, opts)
		stores := []*Store{first, first}
		if !opts.Private && opts.MemoryBytes == 0 {
			stores[1] = storeIn(t, dirs...)
		}
		m, seed := model{map[shuffle.OutputID]uint64{}, map[shuffle.Scope]bool{}}, uint64(0)
		expect := func(ok bool, what ...any) {
			if !ok {
				rt.Fatal(what...)
			}
		}
		pick := func() *Store { return stores[rapid.IntRange(0, 1).Draw(rt, "store")] }
		write := func(rt *rapid.T) {
			id := ids.Draw(rt, "id")
			seed++
			commit, err := tryPut(ctx, pick(), id, WriterOptions{}, seededBlocks(seed))
			if m.removed(id) {
				expect(errors.Is(err, shuffle.ErrRemoved), err)
				return
			}
			if m.outputs[id] == 0 {
				m.outputs[id] = seed
			}
			expect(err == nil && commit.First == (m.outputs[id] == seed), commit, err)
			expect(commit.Lengths[0] == int64(len(seededBlocks(m.outputs[id])[0])), commit)
		}
		rt.Repeat(map[string]func(*rapid.T){
			"write": write, "write more": write, "write yet more": write,
			"read": func(rt *rapid.T) {
				id := ids.Draw(rt, "id")
				switch err := holds(ctx, pick(), id, seededBlocks(m.outputs[id])); {
				case m.removed(id):
					expect(errors.Is(err, shuffle.ErrRemoved), err)
				case m.outputs[id] == 0:
					expect(errors.Is(err, shuffle.ErrLost), err)
				default:
					expect(err == nil, err)
				}
			},
			"resolve": func(rt *rapid.T) {
				id := ids.Draw(rt, "id")
				_, err := pick().Resolve(ctx, id, shuffle.Partition(0))
				expect((err == nil) == (m.outputs[id] != 0), err)
			},
			"remove": func(rt *rapid.T) {
				scope, before := scopes.Draw(rt, "scope"), len(m.outputs)
				maps.DeleteFunc(m.outputs, func(id shuffle.OutputID, _ uint64) bool { return scope.Contains(id) })
				m.buried[scope] = true
				n, err := pick().Remove(ctx, scope)
				expect(err == nil && n == before-len(m.outputs), n, err)
			},
			"outlive the tombstones": func(*rapid.T) {
				age(t, stores[0])
				clear(m.buried)
			},
			"sweep": func(*rapid.T) { expect(pick().Sweep(ctx) == nil) },
			"list": func(rt *rapid.T) {
				scope := rapid.OneOf(rapid.Just(shuffle.Scope{}), scopes).Draw(rt, "scope")
				want := slices.SortedFunc(maps.Keys(m.outputs), shuffle.OutputID.Compare)
				want = slices.DeleteFunc(want, func(id shuffle.OutputID) bool { return !scope.Contains(id) })
				var after shuffle.OutputID
				for limit, more := rapid.IntRange(1, 4).Draw(rt, "limit"), true; more; {
					page, err := pick().List(ctx, scope, after, limit)
					expect(err == nil && len(page) == min(limit, len(want)), page, want, err)
					for _, info := range page {
						expect(info.ID == want[0] && info.Partitions == 4, info, want)
						after, want = info.ID, want[1:]
					}
					more = len(page) > 0
				}
			},
		})
		expect(len(files(t, dirs...)) == 2*(len(m.outputs)-int(first.Stats().MemoryOutputs)), files(t, dirs...))
	})
}
