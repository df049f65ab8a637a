package records_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"strings"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/records"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	sum := records.ReduceByKey(records.Schema[string, int]{
		Keys: records.String(), Values: records.Int[int](),
		Partitioner: records.ByRange(records.String(), []string{"o"}), Compression: records.LZ4,
	}, func(a, b int) int { return a + b })
	sum.Sorted = true

	ctx, id := context.Background(), sluice.ID{App: "demo"}
	node, err := sluice.Start(ctx, sluice.Options{})
	check(err)
	defer node.Close()
	check(node.Register(ctx, id, 2, 2))

	for m, text := range []string{"to be or", "not to be"} {
		words := func(yield func(string, int) bool) {
			for word := range strings.FieldsSeq(text) {
				if !yield(word, 1) {
					return
				}
			}
		}
		w, err := node.Create(ctx, id.Output(m, 0), sluice.WriteOptions{})
		check(err)
		check(sum.Write(ctx, w, records.From(words), records.Options{}))
		_, err = w.Commit(ctx)
		check(err)
	}
	for p := range 2 {
		read, err := node.Read(ctx, id, sluice.Partition(p), sluice.ReadOptions{})
		check(err)
		for total, err := range sum.Read(ctx, read, records.Options{}).All() {
			check(err)
			fmt.Println(p, total.Key, total.Value)
		}
	}
	// Output:
	// 0 be 2
	// 0 not 1
	// 1 or 1
	// 1 to 2
}

// A combiner may have another type than the values, and a codec of the caller's.
func ExampleAggregation_InPlace() {
	type mean struct{ sum, count int }
	means := records.Aggregation[string, int, mean]{
		Schema: records.Schema[string, int]{Keys: records.String(), Values: records.Int[int](), Partitioner: records.ByHash[string](1)},
		Create: func(v int) mean { return mean{v, 1} },
		Add:    func(m mean, v int) mean { return mean{m.sum + v, m.count + 1} },
		Merge:  func(m, n mean) mean { return mean{m.sum + n.sum, m.count + n.count} },
		Combiners: records.Codec[mean]{
			Name:   "mean/1",
			Append: func(dst []byte, m mean) ([]byte, error) { return fmt.Append(dst, m.sum, m.count), nil },
			Decode: func(src []byte) (m mean, err error) {
				_, err = fmt.Sscan(string(src), &m.sum, &m.count)
				return m, err
			},
		},
	}
	readings := records.From(func(yield func(string, int) bool) { _ = yield("Oslo", 4) && yield("Oslo", 8) })
	for city, err := range means.InPlace(context.Background(), 0, readings, records.Options{}).All() {
		check(err)
		fmt.Println(city.Key, city.Value.sum/city.Value.count)
	}
	// Output: Oslo 6
}

func ExampleGroupByKey() {
	groups := records.GroupByKey(records.Schema[int, string]{
		Keys: records.Int[int](), Values: records.String(), Partitioner: records.ByHash[int](1),
	})
	input := records.From(maps.All(map[int]string{10: "ten", -1: "minus one"}))
	for group, err := range groups.InPlace(context.Background(), 0, input, records.Options{}).All() {
		check(err)
		for value, err := range group.Value {
			check(err)
			fmt.Println(group.Key, value)
		}
	}
	// Output:
	// -1 minus one
	// 10 ten
}
