package parts_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"net"
	"os"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// An engine that knows where its maps ran needs a store, a server and a fetcher.
func Example_ownTracker() {
	ctx, id := context.Background(), shuffle.ID{App: "demo"}
	schema := records.Schema[string, int]{Keys: records.String(), Values: records.Int[int](), Partitioner: records.ByHash[string](1)}
	dir, err := os.MkdirTemp("", "sluice-example-")
	check(err)
	defer os.RemoveAll(dir)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)

	// Each executor serves its store.
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{dir}})
	check(err)
	defer store.Close()
	server, err := engine.Start(listener, engine.Options{Resolver: store})
	check(err)
	defer server.Close()

	// A map commits an output, and sends its status to the driver.
	here := shuffle.Location{Addr: listener.Addr().String()}
	w, err := store.Create(ctx, id.Output(0, 0), blockstore.WriterOptions{Partitions: 1, Location: here})
	check(err)
	check(schema.Write(ctx, w, records.From(maps.All(map[string]int{"pears": 2, "apples": 3})), records.Options{}))
	commit, err := w.Commit(ctx)
	check(err)
	message, err := commit.Status.MarshalBinary()
	check(err)

	// A reducer gets one status for each map from the driver.
	var status shuffle.MapStatus
	check(status.UnmarshalBinary(message))
	source, err := status.Source(shuffle.Partition(0))
	check(err)
	f, err := fetcher.New(fetcher.Options{})
	check(err)
	defer f.Close()
	read, err := f.Fetch(ctx, fetcher.Request{Shuffle: id, Partitions: shuffle.Partition(0), Sources: []shuffle.Source{source}})
	check(err)
	defer read.Close()
	for record, err := range schema.ReadSorted(ctx, read, records.Options{}).All() {
		check(err)
		fmt.Println(record.Key, record.Value)
	}
	// Output:
	// apples 3
	// pears 2
}
