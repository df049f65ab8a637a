package service_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
)

func Example() {
	ctx := context.Background()
	registry, err := tracker.Open(ctx, tracker.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer registry.Close()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server, err := engine.Start(ln, engine.Options{Services: []engine.Service{service.New(registry)}})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	client, err := tracker.NewClient(server.Addr().String(), tracker.ClientOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	id := shuffle.ID{App: "words", Shuffle: 0}
	if err := client.Register(ctx, id, 3, 8); err != nil {
		log.Fatal(err)
	}
	fmt.Println(client.Missing(ctx, id))
	// Output: [0 1 2] <nil>
}
