package sluice_test

import (
	"io"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestAStreamNamesAStandbyAttemptThatIsEmpty(t *testing.T) {
	ctx, c := testenv.Context(t), newCluster(t, tracker.Options{}, false)
	silent, proxy := c.behindProxy()
	standby, reader := c.workers(1)[0], c.patient()
	fill(t, id, 1, "run", silent)
	must(t, put(t, standby, id.Output(0, 1), ""))
	silence(proxy)
	merge, err := reader.Streams(ctx, id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	defer merge.Close()
	_, err = standby.Tracker().RemoveHost(ctx, id.App, proxy.Addr())
	must(t, err)

	s := merge.Streams[0]
	if got, err := io.ReadAll(s); err != nil || len(got) > 0 || s.Attempt != 1 {
		t.Errorf("the stream gave %q, %v, and names attempt %d", got, err, s.Attempt)
	}
}
