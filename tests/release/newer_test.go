package release

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The shuffle that the task program writes.
var taskShuffle = sluice.ID{App: "tasks"}

const taskMaps = 60

// checkNewerCalls makes the calls that the release lacks, on a cluster whose service is
// the release's. Each must work, or fail with ErrUnsupported.
func checkNewerCalls(t *testing.T, c *cluster, trackerCanFollow bool) {
	ctx := testenv.Context(t)
	key, err := shuffle.ParseKey(c.secret)
	testenv.Must(t, err)
	node, err := sluice.Start(ctx, sluice.Options{Tracker: c.tracker.Addr, Key: key, Retries: -1})
	testenv.Must(t, err)
	defer node.Close()

	testenv.Must(t, readWithMetadata(t, node, sluice.ReadOptions{}))
	testenv.Must(t, readWithMetadata(t, node, sluice.ReadOptions{PrefetchMetadata: true}))
	err = readWithMetadata(t, node, sluice.ReadOptions{Follow: true})
	if trackerCanFollow && err != nil || !trackerCanFollow && !errors.Is(err, shuffle.ErrUnsupported) {
		t.Errorf("a following read: %v", err)
	}

	id := sluice.ID{App: "uploaded"}
	testenv.Must(t, node.Register(ctx, id, 1, 1))
	for attempt, length := range []int{10, 8 << 20} {
		w, err := node.Create(ctx, id.Output(0, int64(attempt)), sluice.WriteOptions{UploadTo: c.service.Addr})
		testenv.Must(t, err)
		testenv.Must(t, w.Append(0, make([]byte, length)))
		if _, err := w.Commit(ctx); !errors.Is(err, shuffle.ErrUnsupported) {
			t.Errorf("an upload of %d bytes: %v", length, err)
		}
		testenv.Must(t, w.Abort())
	}
	if missing, err := node.Tracker().Missing(ctx, id); err != nil || len(missing) != 1 {
		t.Errorf("after the refused uploads, maps %v are missing: %v", missing, err)
	}
}

// readWithMetadata reads partition 0, in which map m has 1+m bytes, and checks each map's metadata.
func readWithMetadata(t *testing.T, node *sluice.Node, options sluice.ReadOptions) error {
	ctx := testenv.Context(t)
	read, err := node.Read(ctx, taskShuffle, sluice.Partition(0), options)
	if err != nil {
		return err
	}
	blocks := 0
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		metadata, metadataErr := block.Metadata(ctx)
		data, dataErr := io.ReadAll(block)
		if err := errors.Join(metadataErr, dataErr); err != nil {
			return err
		}
		if m := block.ID().Map; string(metadata) != fmt.Sprint("map ", m) || len(data) != 1+m {
			return fmt.Errorf("map %d has %d bytes, and the metadata %q", m, len(data), metadata)
		}
		blocks++
	}
	if blocks != taskMaps {
		return fmt.Errorf("%d blocks came", blocks)
	}
	return nil
}
