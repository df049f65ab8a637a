package tracker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func Example() {
	ctx := context.Background()
	registry, err := tracker.Open(ctx, tracker.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer registry.Close()
	client := registry.Client()

	id := shuffle.ID{App: "words", Shuffle: 0}
	if err := client.Register(ctx, id, 2, 2); err != nil {
		log.Fatal(err)
	}
	for m, executor := range []string{"a", "b"} {
		_, err := client.Add(ctx, id, shuffle.MapStatus{
			Map:      m,
			Location: shuffle.Location{Executor: executor, Addr: executor + ".example:7337"},
			Sizes:    []shuffle.Size{shuffle.SizeOf(0), shuffle.SizeOf(1000)},
		})
		if err != nil {
			log.Fatal(err)
		}
	}

	query := tracker.Query{Shuffle: id, Partitions: shuffle.Partition(1)}
	result, err := client.Lookup(ctx, query)
	if err != nil {
		log.Fatal(err)
	}
	for _, source := range result.Sources {
		fmt.Printf("map %d: at most %d bytes at %v\n", source.Map, source.Sizes[0].Bytes(), source.Locations[0])
	}

	if _, err := client.RemoveExecutor(ctx, id.App, "b"); err != nil {
		log.Fatal(err)
	}
	_, err = client.Lookup(ctx, query)
	fmt.Println(err)
	// Output:
	// map 0: at most 1051 bytes at a@a.example:7337
	// map 1: at most 1051 bytes at b@b.example:7337
	// map output lost: shuffle words/0 has no output for maps [1]
}
