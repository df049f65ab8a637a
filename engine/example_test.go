package engine_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
)

// An engine over a block store serves whatever any process commits there.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{dir}})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server, err := engine.Start(listener, engine.Options{Resolver: store})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("serving:", server.Serving())
	fmt.Println("stopped with:", server.Shutdown(ctx))
	// Output:
	// serving: true
	// stopped with: <nil>
}
