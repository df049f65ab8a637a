package uploader_test

import (
	"context"
	"log"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/uploader"
)

// Any output of a store can be copied to a server that takes uploads.
func Example() {
	ctx, id := context.Background(), shuffle.ID{App: "demo"}.Output(0, 0)
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{"/var/lib/sluice"}})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	file, index, err := store.Open(ctx, id)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()

	u, err := uploader.New(uploader.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer u.Close()
	if err := u.Upload(ctx, "127.0.0.1:7337", id, file, index); err != nil {
		log.Fatal(err)
	}
}
