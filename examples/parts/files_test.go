package parts_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

type output struct {
	path  string
	index *shuffle.Index
}

type ownFiles map[shuffle.OutputID]output

func (files ownFiles) Open(_ context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	out, ok := files[id]
	if !ok {
		return nil, nil, shuffle.ErrLost.Errorf("there is no output %v", id)
	}
	file, err := os.Open(out.path)
	if err != nil {
		return nil, nil, shuffle.ErrLost.Errorf("%w", err)
	}
	return file, out.index, nil
}

// The server sends any runs of bytes in files of any format.
func Example_ownFiles() {
	ctx, id := context.Background(), shuffle.ID{App: "demo"}
	dir, err := os.MkdirTemp("", "sluice-example-")
	check(err)
	defer os.RemoveAll(dir)
	path, data := filepath.Join(dir, "map-0"), "HEADERfirst\nsecond\n"
	check(os.WriteFile(path, []byte(data), 0o600))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)

	index := &shuffle.Index{Blocks: []shuffle.Extent{{Offset: 6, Length: 6}, {Offset: 12, Length: 7}}}
	check(index.ComputeChecksums(strings.NewReader(data)))
	server, err := engine.Start(listener, engine.Options{Resolver: ownFiles{id.Output(0, 0): {path, index}}})
	check(err)
	defer server.Close()

	f, err := fetcher.New(fetcher.Options{})
	check(err)
	defer f.Close()
	source := shuffle.Source{Map: 0, Locations: []shuffle.Location{{Addr: listener.Addr().String()}}}
	read, err := f.Fetch(ctx, fetcher.Request{Shuffle: id, Partitions: shuffle.Partition(1), Sources: []shuffle.Source{source}})
	check(err)
	for block, err := range read.All(ctx) {
		check(err)
		_, err = block.WriteTo(os.Stdout)
		check(err)
	}
	// Output: second
}
