package recipes_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

func TestACrashLosesOutputsInMemory(t *testing.T) {
	cluster := sluicetest.Start(t, sluicetest.Options{Node: func(i int, options *sluice.Options) {
		if i == 1 {
			options.MemoryBytes = 256 << 20
		}
	}})
	ctx := t.Context()
	must(t, cluster.Node(0).Register(ctx, id, 2, 1))
	for i := range 2 {
		runMap(t, cluster.Node(i), i, sluice.WriteOptions{})
	}
	wantPartition(t, cluster.Node(2), "0/0", "1/0")

	cluster.Restart(0)
	wantPartition(t, cluster.Node(2), "0/0", "1/0")
	cluster.Restart(1)
	read, err := cluster.Node(2).Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	if _, err := collect(ctx, read); !errors.Is(err, shuffle.ErrLost) {
		t.Errorf("the read ended with %v", err)
	}
}

func TestCopiesAndUploads(t *testing.T) {
	cluster := start(t, 3, 1)
	addr := cluster.Node(2).Addr()
	for m, options := range []sluice.WriteOptions{
		{Copies: 2},               // here, and on one other node
		{Copies: 2, Remote: true}, // on two other nodes, and not here
		{UploadTo: addr},          // at one of these addresses, separated by commas
	} {
		runMap(t, cluster.Node(0), m, options)
	}
	cluster.Wipe(0)
	wantPartition(t, cluster.Node(1), "0/0", "1/0", "2/0")
}

func TestDraining(t *testing.T) {
	ctx, cluster := t.Context(), start(t, 3, 1)
	node := cluster.Node(0)
	for m := range 3 {
		runMap(t, node, m, sluice.WriteOptions{})
	}
	err := node.Drain(ctx, sluice.DrainOptions{}) // nil means that it is safe to stop
	must(t, err)
	cluster.Wipe(0)
	wantPartition(t, cluster.Node(1), "0/0", "1/0", "2/0")
}

func TestASilentNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := sluicetest.Start(t, sluicetest.Options{Nodes: 3})
		ctx, node := t.Context(), cluster.Node(0)
		must(t, node.Register(ctx, id, 3, 1))
		for m := range 3 {
			runMap(t, cluster.Node(m), m, sluice.WriteOptions{})
		}
		cluster.Silence(1)
		read, err := node.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{})
		must(t, err)
		_, err = collect(ctx, read) // minutes of timeouts and retries pass at once
		if !errors.Is(err, shuffle.ErrLost) {
			t.Errorf("the read ended with %v", err)
		}
	})
}
