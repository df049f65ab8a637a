package fetcher_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A fetcher needs no tracker: only the status that each map returned.
func Example() {
	ctx, id := context.Background(), shuffle.ID{App: "demo"}
	node, err := sluice.Start(ctx, sluice.Options{})
	check(err)
	defer node.Close()
	check(node.Register(ctx, id, 1, 4))
	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{})
	check(err)
	check(w.Append(2, []byte("some bytes")))
	commit, err := w.Commit(ctx)
	check(err)

	f, err := fetcher.New(fetcher.Options{})
	check(err)
	defer f.Close()
	source, err := commit.Status.Source(shuffle.Partition(2))
	check(err)
	read, err := f.Fetch(ctx, fetcher.Request{Shuffle: id, Partitions: shuffle.Partition(2), Sources: []shuffle.Source{source}})
	check(err)
	for block, err := range read.All(ctx) {
		check(err)
		data, err := block.Bytes(ctx)
		check(err)
		fmt.Printf("%v: %s\n", block.ID(), data)
	}
	fmt.Println(read.Metrics().RemoteBytes, "remote bytes")
	// Output:
	// demo/0/0.0/2: some bytes
	// 10 remote bytes
}
