package recipes_test

import (
	"fmt"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/sluicetest"
)

func TestPipelining(t *testing.T) {
	ctx, cluster := t.Context(), start(t, 3, 1)
	node := cluster.Node(0)

	read, err := node.Read(ctx, id, sluice.Partition(0), sluice.ReadOptions{Follow: true, ReportLost: true})
	must(t, err)
	for _, m := range []int{2, 0, 1} {
		runMap(t, cluster.Node(m), m, sluice.WriteOptions{})
		block, err := read.Next(ctx) // waits for the next map to commit
		must(t, err)
		if block.ID().Map != m {
			t.Fatalf("after map %d came block %v", m, block.ID())
		}
	}
	wantBlocks(t, read) // no more
}

func TestCoalescingAndSplitting(t *testing.T) {
	ctx, cluster := t.Context(), start(t, 4, 8)
	node := cluster.Node(0)
	for m := range 4 {
		runMap(t, cluster.Node(m%3), m, sluice.WriteOptions{})
	}

	read, err := node.Read(ctx, id, sluice.Range{Start: 2, End: 4}, sluice.ReadOptions{}) // partitions 2 and 3
	must(t, err)
	wantBlocks(t, read, "0/2", "0/3", "1/2", "1/3", "2/2", "2/3", "3/2", "3/3")

	const skewed, maps, splits = 5, 4, 2
	for i := range splits {
		some := sluice.Range{Start: i * maps / splits, End: (i + 1) * maps / splits}
		read, err := node.Read(ctx, id, sluice.Partition(skewed), sluice.ReadOptions{Maps: &some})
		must(t, err)
		wantBlocks(t, read, fmt.Sprint(2*i, "/5"), fmt.Sprint(2*i+1, "/5"))
	}
}

func TestBroadcast(t *testing.T) {
	ctx, cluster := t.Context(), sluicetest.Start(t, sluicetest.Options{Node: func(_ int, o *sluice.Options) { o.Uploads = true }})
	node, reader := cluster.Node(0), cluster.Node(sluicetest.Tracker)

	err := node.Register(ctx, id, 1, 1) // one map, one partition
	must(t, err)
	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{Copies: 3})
	must(t, err)
	must(t, w.Append(0, []byte("a small table")))
	_, err = w.Commit(ctx)
	must(t, err)

	for range 100 {
		wantPartition(t, reader, "a small table")
	}
	if served := reader.Fetcher().Stats().Addresses; len(served) != 3 {
		t.Errorf("the reads went to %v", served)
	}
}

func TestSpeculation(t *testing.T) {
	ctx, cluster := t.Context(), start(t, 1, 1)
	const m = 0
	slow, err := cluster.Node(0).Create(ctx, id.Output(m, 0), sluice.WriteOptions{})
	must(t, err)
	node := cluster.Node(1)
	fast, err := node.Create(ctx, id.Output(m, 1), sluice.WriteOptions{}) // the same map, a new attempt
	must(t, err)
	must(t, slow.Append(0, []byte("slow")))
	must(t, fast.Append(0, []byte("fast")))

	var winners []int64
	for _, w := range []*sluice.Writer{fast, slow} {
		commit, err := w.Commit(ctx)
		must(t, err)
		if commit.Current { // readers get this attempt: count its statistics, and cancel the others
			winners = append(winners, commit.Status.Attempt)
		}
	}
	if len(winners) != 1 || winners[0] != 1 {
		t.Errorf("the current attempts are %v", winners)
	}
	wantPartition(t, cluster.Node(2), "fast")

	_, err = node.Tracker().RemoveExecutor(ctx, id.App, node.Location().Executor)
	must(t, err)
	wantPartition(t, cluster.Node(2), "slow")
}

func TestWritingWithoutAskingTheTracker(t *testing.T) {
	ctx, cluster := t.Context(), start(t, 1, 1)
	driver, node := cluster.Node(sluicetest.Tracker), cluster.Node(0)

	info, err := driver.Tracker().Describe(ctx, id) // send it with the tasks
	must(t, err)
	cluster.Silence(0)
	w, err := node.Create(ctx, id.Output(0, 0), sluice.WriteOptions{Info: &info})
	must(t, err)
	cluster.Hear(0)
	must(t, w.Append(0, []byte("a block")))
	_, err = w.Commit(ctx)
	must(t, err)
	wantPartition(t, driver, "a block")
}
