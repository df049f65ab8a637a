package spark_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/engine/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func Example() {
	root, err := os.MkdirTemp("", "spark-local")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)

	store, err := sparkstore.Open(context.Background(), sparkstore.Options{Roots: []string{root}, Dir: root})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	protocol, err := spark.New(spark.Options{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0") // spark.shuffle.service.port
	if err != nil {
		log.Fatal(err)
	}
	server, err := engine.Start(listener, engine.Options{Protocols: []engine.Protocol{protocol}, Catalogs: []shuffle.Catalog{store}})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	for _, p := range server.Stats().Protocols {
		fmt.Println(p.Name)
	}
	// Output:
	// native
	// spark
}
