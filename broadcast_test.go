package sluice_test

import (
	"errors"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The first copy is in memory, as the nodes have no Dirs.
func TestABroadcastAndItsMetadataComeFromEveryCopy(t *testing.T) {
	ctx := testenv.Context(t)
	var nodes []*sluice.Node
	for i := range 4 {
		var options sluice.Options
		if i > 0 {
			options.Tracker = nodes[0].Addr()
		}
		node, err := sluice.Start(ctx, options)
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		nodes = append(nodes, node)
	}
	must(t, nodes[0].Register(ctx, id, 1, 1))
	writer := begin(t, worker{Node: nodes[0]}, id.Output(0, 0), "table")
	must(t, writer.SetMetadata([]byte("schema")))
	_, err := writer.Commit(ctx)
	must(t, err)
	for _, holder := range nodes[1:3] {
		_, err := holder.Copy(ctx, nodes[0].Addr(), shuffle.Scope{})
		must(t, err)
	}

	for i, reader := range nodes {
		served := map[string]int{}
		for n := range 100 {
			r, err := reader.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{PrefetchMetadata: n%2 == 0})
			must(t, err)
			block, err := r.Next(ctx)
			must(t, err)
			served[block.Location().Addr]++
			metadata, err := block.Metadata(ctx)
			if err := errors.Join(err, r.Close()); err != nil || string(metadata) != "schema" {
				t.Fatalf("node %d got metadata %q: %v", i, metadata, err)
			}
		}
		if hasCopy := i < 3; hasCopy && served[reader.Addr()] != 100 || !hasCopy && len(served) != 3 {
			t.Errorf("node %d, at %s, read from %v", i, reader.Addr(), served)
		}
	}
}
