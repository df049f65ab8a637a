package recipes_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

var id = sluice.ID{App: "recipes"}

// start returns three nodes that take uploads, with the shuffle registered.
func start(t *testing.T, maps, partitions int) *sluicetest.Cluster {
	cluster := sluicetest.Start(t, sluicetest.Options{Node: func(_ int, o *sluice.Options) { o.Uploads = true }})
	must(t, cluster.Node(sluicetest.Tracker).Register(t.Context(), id, maps, partitions))
	return cluster
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runMap commits a map whose blocks say "MAP/PARTITION".
func runMap(t *testing.T, node *sluice.Node, m int, options sluice.WriteOptions) {
	t.Helper()
	w, err := node.Create(t.Context(), id.Output(m, 0), options)
	must(t, err)
	for p := range w.Partitions() {
		_, err := fmt.Fprintf(w.Partition(p), "%d/%d", m, p)
		must(t, err)
	}
	_, err = w.Commit(t.Context())
	must(t, err)
}

// collect returns the blocks of a read, sorted.
func collect(ctx context.Context, read *fetcher.Read) (blocks []string, _ error) {
	for block, err := range read.All(ctx) {
		if err != nil {
			return nil, err
		}
		data, err := block.Bytes(ctx)
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, string(data))
	}
	slices.Sort(blocks)
	return blocks, nil
}

func wantBlocks(t *testing.T, read *fetcher.Read, want ...string) {
	t.Helper()
	if got, err := collect(t.Context(), read); err != nil || !slices.Equal(got, want) {
		t.Fatalf("got blocks %q and %v, want %q", got, err, want)
	}
}

// wantPartition reads partition 0 on a node.
func wantPartition(t *testing.T, node *sluice.Node, want ...string) {
	t.Helper()
	read, err := node.Read(t.Context(), id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	wantBlocks(t, read, want...)
}
