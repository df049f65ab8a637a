package status

import (
	"errors"
	"net/http"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestTrackerThatCannotWriteIsNotReady(t *testing.T) {
	const partitions = shuffle.MaxPartitions
	node, id := startNode(t, sluice.Options{Registry: tracker.Options{Dir: t.TempDir()}}), sluice.ID{App: "app"}
	w := serve(t, partsOf(node))
	must(t, node.Register(t.Context(), id, 1, partitions))

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: partitions, Max: limit.Max}))
	mend := func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }
	defer mend()
	status := shuffle.MapStatus{Content: 1, Location: node.Location()}
	for _, b := range testenv.Bytes(1, partitions) {
		status.Sizes = append(status.Sizes, shuffle.Size(b))
	}
	if _, err := node.Tracker().Add(t.Context(), id, status); !errors.Is(err, shuffle.ErrIO) {
		t.Fatalf("an add past the limit on file sizes: %v", err)
	}

	w.want("/readyz", http.StatusServiceUnavailable, "not ready: the tracker cannot store its state: ")
	if list := w.shuffles(""); list.Total != 1 || list.Shown[0].Picture != nil {
		t.Errorf("%+v", list)
	}
	// Looking has added no error to the one above.
	w.want("/metrics", http.StatusOK, "sluice_tracker_disk_failing 1", `sluice_tracker_errors_total{kind="io"} 1`+"\n")

	mend()
	_, err := node.Tracker().Add(t.Context(), id, status)
	must(t, err)
	w.want("/readyz", http.StatusOK)
}
