package tracker_test

import (
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestFailedWriteIsNeverAcknowledged(t *testing.T) {
	const partitions = shuffle.MaxPartitions
	r := newRig(t, false, tracker.Options{Dir: t.TempDir()})
	ctx, c, other := t.Context(), r.client(""), shuffle.ID{App: "other"}
	must(t, c.Register(ctx, id, 1, partitions))
	must(t, c.Register(ctx, other, 0, 1))

	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: partitions, Max: limit.Max}))
	mend := func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }
	defer mend()

	// Neither the call, nor its repeat, nor a reader is told that the output is there.
	status, query := statusOf(0, 0, "a", partitions), tracker.Query{Shuffle: id, Partitions: shuffle.Partition(0)}
	for range 2 {
		_, err := c.Add(ctx, id, status)
		wantKind(t, err, shuffle.ErrIO)
	}
	_, err := c.Lookup(ctx, query)
	wantKind(t, err, shuffle.ErrIO)
	wantKind(t, c.Wait(ctx, id), shuffle.ErrIO)
	wantKind(t, c.RemoveShuffle(ctx, other), shuffle.ErrIO)
	wantKind(t, r.registry.Stats().DiskError, shuffle.ErrIO)
	// What was stored before stays readable.
	_, err = c.Lookup(ctx, tracker.Query{Shuffle: other, Partitions: shuffle.Partition(0)})
	must(t, err)

	mend()
	add(t, c, status)
	must(t, r.registry.Stats().DiskError)
	r.restart()
	_, err = r.client("").Lookup(ctx, query)
	must(t, err)
}
