package records

import (
	"iter"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The reducers begin before any map, and share a small budget with the writers.
func TestEveryWayOfReadingFollowsTheMaps(t *testing.T) {
	const maps, perMap = 6, 4000
	budget := shuffle.NewBudget(3 << 20)
	node, err := sluice.Start(t.Context(), sluice.Options{Budget: budget})
	must(t, err)
	defer node.Close()
	must(t, node.Register(t.Context(), testID, maps, 1))
	group, ctx := errgroup.WithContext(testenv.Context(t))
	schema, opts := textSchema(1, LZ4), Options{Budget: budget, SpillDir: t.TempDir()}
	sum := ReduceByKey(schema, concat)

	type reducer func(read *fetcher.Read, yield func(key, value string) error) error
	reducers := map[string]reducer{
		"plain": func(r *fetcher.Read, yield func(string, string) error) error { return schema.Read(ctx, r)(yield) },
		"sorted": func(r *fetcher.Read, yield func(string, string) error) error {
			return schema.ReadSorted(ctx, r, opts)(yield)
		},
		"combined": func(r *fetcher.Read, yield func(string, string) error) error { return sum.Read(ctx, r, opts)(yield) },
		"grouped": func(r *fetcher.Read, yield func(string, string) error) error {
			return GroupByKey(schema).Read(ctx, r, opts)(func(key string, values iter.Seq2[string, error]) error {
				for value, err := range values {
					if err != nil {
						return err
					}
					_ = yield(key, value)
				}
				return nil
			})
		},
	}
	var inputs [][]pair
	want := map[string]string{}
	for m := range maps {
		inputs = append(inputs, randomPairs(uint64(m), perMap, 50_000))
		for _, r := range inputs[m] {
			want[r.Key] += r.Value
		}
	}
	for name, reduce := range reducers {
		id := testID
		if name == "combined" {
			id.Shuffle++
			must(t, node.Register(ctx, id, maps, 1))
		}
		read, err := node.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{Follow: true, InOrder: true})
		must(t, err)
		group.Go(func() error {
			got, keys := map[string]string{}, []string{}
			err := reduce(read, func(key, value string) error {
				got[key] += value
				keys = append(keys, key)
				return nil
			})
			wrong := slices.ContainsFunc(keys, func(key string) bool { return got[key] != want[key] })
			if wrong || len(got) != len(want) || name == "sorted" && !slices.IsSortedFunc(keys, strings.Compare) {
				t.Errorf("%s: got %d keys of %d, or wrong values or order: %v", name, len(got), len(want), err)
			}
			return err
		})
	}
	for m, input := range inputs {
		for i, write := range []writeFunc{schema.Write, sum.Write} {
			w, err := node.Create(ctx, sluice.ID{App: testID.App, Shuffle: i}.Output(m, 0), sluice.WriteOptions{})
			must(t, err)
			must(t, write(ctx, w, streamOf(input), Options{Budget: budget}))
			_, err = w.Commit(ctx)
			must(t, err)
		}
	}
	must(t, group.Wait())
}
