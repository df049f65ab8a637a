package blockstore_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "store")
	check(err)
	defer os.RemoveAll(dir)
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{dir}})
	check(err)
	defer store.Close()

	id := shuffle.ID{App: "orchard", Shuffle: 0}.Output(7, 0)
	w, err := store.Create(ctx, id, blockstore.WriterOptions{Partitions: 3})
	check(err)
	defer w.Abort() //nolint:errcheck // it does nothing after Commit
	check(w.Append(2, []byte("pear ")))
	check(w.Append(0, []byte("apple")))
	check(w.Append(2, []byte("plum")))
	commit, err := w.Commit(ctx)
	check(err)
	fmt.Println(commit.Lengths)

	data, index, err := store.Open(ctx, id)
	check(err)
	defer data.Close()
	block, err := io.ReadAll(io.NewSectionReader(data, index.Blocks[2].Offset, index.Blocks[2].Length))
	check(err)
	fmt.Println(string(block))

	infos, err := store.List(ctx, shuffle.AppScope("orchard"), shuffle.OutputID{}, 100)
	check(err)
	removed, err := store.Remove(ctx, shuffle.ShuffleScope(id.ID))
	check(err)
	fmt.Println(infos[0].ID, removed)
	// Output:
	// [5 0 9]
	// pear plum
	// orchard/0/7.0 1
}
