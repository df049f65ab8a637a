package sluice_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sluice-shuffle/sluice"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx, id := context.Background(), sluice.ID{App: "demo", Shuffle: 0}
	node, err := sluice.Start(ctx, sluice.Options{})
	check(err)
	defer node.Close()
	check(node.Register(ctx, id, 1, 2)) // one map, two partitions

	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{})
	check(err)
	fmt.Fprintln(w.Partition(1), "hello, reducer")
	_, err = w.Commit(ctx)
	check(err)

	read, err := node.Read(ctx, id, sluice.Partition(1), sluice.ReadOptions{})
	check(err)
	for block, err := range read.All(ctx) {
		check(err)
		_, err = block.WriteTo(os.Stdout)
		check(err)
	}
	// Output: hello, reducer
}
