package sluice_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

func TestADrainMovesEverythingAndTakesNothingNew(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers := c.keepers(3)
	leaving, others := keepers[0], keepers[1:]
	single, double, late := sluice.ID{App: "a"}, sluice.ID{App: "b"}, sluice.ID{App: "c"}
	wantSingle := fill(t, single, 300, "one", leaving) // more than one pass takes
	wantStandby := runMaps(t, single, 300, 1, "standby", leaving)
	wantDouble := fillWith(t, leaving, double, 20, sluice.WriteOptions{Copies: 2})
	must(t, leaving.Register(t.Context(), late, 3, 1))
	begunBefore := beginWith(t, leaving, late.Output(0, 0), sluice.WriteOptions{})

	var last sluice.DrainProgress
	must(t, leaving.Drain(testenv.Context(t), sluice.DrainOptions{Progress: func(p sluice.DrainProgress) { last = p }}))
	if !last.Done || last.Outputs != 620 || last.Left != 0 || last.Bytes < int64(len(wantSingle+wantStandby+wantDouble)) {
		t.Errorf("the last progress: %+v", last)
	}
	c.awaitState(leaving, tracker.NodeDraining)

	_, err := begunBefore.Commit(t.Context())
	must(t, err)
	_, err = beginWith(t, leaving, late.Output(1, 0), sluice.WriteOptions{Copies: 2}).Commit(t.Context())
	must(t, err)
	_, err = beginWith(t, c.client(), late.Output(2, 0), sluice.WriteOptions{UploadTo: others[0].Addr() + "," + others[1].Addr() + "," + leaving.Addr()}).Commit(t.Context())
	must(t, err)
	if n := storedOutputs(late.App, leaving); n > 0 {
		t.Errorf("the drained node took %d outputs", n)
	}
	must(t, leaving.Drain(testenv.Context(t), sluice.DrainOptions{}))

	destroy(t, leaving)
	if all := places(t, others[0], double); !onlyOn(all, 2, others...) {
		t.Errorf("copies at %v", all)
	}
	wantRead(t, others[0], single, wantSingle)
	wantRead(t, others[0], double, wantDouble)
	wantRead(t, others[0], late, blockOf(0)+blockOf(1)+blockOf(2))
	standbys := map[int]int64{}
	for m := range 300 {
		standbys[m] = 1
	}
	if got, err := readAll(t, others[0], single, sluice.ReadOptions{Pinned: standbys}); got != wantStandby {
		t.Errorf("the standby attempts: %v", err)
	}
}

func TestAWriterInADrainedServicesDirectoryCopiesItsOutput(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers := c.keepers(2)
	service := keepers[0]
	writer := worker{Node: start(t, sluice.Options{Tracker: c.proxy.Addr(), Dirs: []string{service.dir}, Advertise: service.Addr(), Service: true})}
	must(t, service.Drain(testenv.Context(t), sluice.DrainOptions{}))
	want := fillWith(t, writer, id, 10, sluice.WriteOptions{})
	destroy(t, service)
	wantRead(t, keepers[1], id, want)
	if err := writer.Drain(t.Context(), sluice.DrainOptions{}); !errors.Is(err, shuffle.ErrUnsupported) {
		t.Errorf("draining a node that only writes for a service: %v", err)
	}
}

func TestADrainWithNowhereToGoFailsAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	leaving := c.keepers(1)[0]
	want := fill(t, id, 15, "run", leaving)

	ctx, cancel := context.WithCancel(t.Context())
	if err := leaving.Drain(ctx, sluice.DrainOptions{Progress: func(sluice.DrainProgress) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Fatalf("an interrupted drain: %v", err)
	}
	err := leaving.Drain(testenv.Context(t), sluice.DrainOptions{})
	if !errors.Is(err, shuffle.ErrUnavailable) || !strings.Contains(err.Error(), "15 of them have no other copy") {
		t.Fatalf("with no other node: %v", err)
	}
	wantRead(t, c.client(), id, want)

	c.restartTracker() // The node must say again that it drains.
	c.awaitState(leaving, tracker.NodeDraining)
	must(t, leaving.Register(t.Context(), id, 15, 1))
	_, err = leaving.Announce(t.Context(), id, nil)
	must(t, err)
	other := c.keepers(1)[0]
	must(t, leaving.Drain(testenv.Context(t), sluice.DrainOptions{}))
	destroy(t, leaving)
	wantRead(t, other, id, want)
}

func TestADrainDoesNotRelyOnANodeThatTheTrackerNeverSaw(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers := c.keepers(2)
	must(t, keepers[0].Register(t.Context(), id, 1, 1))
	commit, err := begin(t, keepers[0], id.Output(0, 0), "only").Commit(t.Context())
	must(t, err)
	// A node that was stopped in mid-drain, before the tracker restarted, leaves such an entry.
	commit.Status.Location = shuffle.Location{Executor: "gone", Addr: "gone.invalid:1"}
	_, err = keepers[0].Tracker().Add(t.Context(), id, commit.Status)
	must(t, err)
	must(t, keepers[0].Drain(testenv.Context(t), sluice.DrainOptions{}))
	if storedOutputs(id.App, keepers[1]) != 1 {
		t.Error("the node is said to be safe to stop, and has the only copy")
	}
}

func TestADrainHasNotMovedAllWhileALateOutputIsLeft(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	leaving, proxy := c.behindProxy()
	must(t, leaving.Register(t.Context(), id, 1, 1))
	commit, err := begin(t, leaving, id.Output(0, 0), strings.Repeat("x", 48<<20)).Commit(t.Context())
	must(t, err)
	// A stalled read keeps the drain waiting, and nothing is registered when it begins.
	proxy.Arm(faultproxy.Fault{Action: faultproxy.Stall, Direction: faultproxy.Down, After: 1000})
	r, err := c.client().Read(t.Context(), id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	defer r.Close()
	testenv.Until(t, "the read has stalled", func() bool { return leaving.Engine().Stats().Transfers > 0 && proxy.Armed() == 0 })
	_, err = leaving.Tracker().RemoveOutput(t.Context(), id.Output(0, 0), leaving.Location(), 0)
	must(t, err)

	ctx, cancel := context.WithCancel(testenv.Context(t))
	defer cancel()
	var last sluice.DrainProgress
	err = leaving.Drain(ctx, sluice.DrainOptions{Progress: func(p sluice.DrainProgress) {
		if last = p; p.Left > 0 {
			cancel()
		} else if p.Moved {
			commit.Status.Epoch = 0
			_, err := leaving.Tracker().Add(t.Context(), id, commit.Status)
			must(t, err)
		}
	}})
	if !errors.Is(err, context.Canceled) || last.Left != 1 || last.Moved {
		t.Errorf("with an output that has nowhere to go: %+v, %v", last, err)
	}
}

func TestADrainSaysWhenAnOnlyCopyWasDamaged(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers := c.keepers(2)
	fill(t, id, 10, "run", keepers...)
	damage(t, keepers[0])
	if err := keepers[0].Drain(testenv.Context(t), sluice.DrainOptions{}); !errors.Is(err, shuffle.ErrLost) || !strings.Contains(err.Error(), "5 outputs") {
		t.Errorf("the drain: %v", err)
	}
	if missing, err := keepers[1].Tracker().Missing(t.Context(), id); len(missing) != 5 {
		t.Errorf("missing %v, %v", missing, err)
	}
}

func TestADrainWaitsForTheReadsUnderWay(t *testing.T) {
	t.Parallel()
	const size = 48 << 20 // more than the sockets hold
	c := newCluster(t, tracker.Options{}, false)
	leaving, proxy := c.behindProxy()
	reader := c.client()
	must(t, leaving.Register(t.Context(), id, 1, 1))
	must(t, put(t, leaving, id.Output(0, 0), strings.Repeat("x", size)))
	proxy.Arm(faultproxy.Fault{Action: faultproxy.Stall, Direction: faultproxy.Down, After: 1000})
	r, err := reader.Read(t.Context(), id, sluice.Partition(0), sluice.ReadOptions{})
	must(t, err)
	defer r.Close()
	testenv.Until(t, "the read has stalled", func() bool { return leaving.Engine().Stats().Transfers > 0 && proxy.Armed() == 0 })
	c.keepers(1)

	waits := 0
	must(t, leaving.Drain(testenv.Context(t), sluice.DrainOptions{Progress: func(p sluice.DrainProgress) {
		if p.Moved && p.Transfers > 0 {
			if waits++; waits == 4 {
				proxy.Close()
			}
		}
	}}))
	if waits < 4 {
		t.Error("the drain ended during a transfer")
	}
	destroy(t, leaving)
	block, err := r.Next(t.Context())
	must(t, err)
	if n, err := block.WriteTo(io.Discard); n != size {
		t.Errorf("read %d bytes: %v", n, err)
	}
}

func TestNodesAreDrainedAndReplacedUnderWritersAndReaders(t *testing.T) {
	t.Parallel()
	c := newCluster(t, tracker.Options{}, false)
	keepers, ctx := c.keepers(3), testenv.Context(t)
	var stop atomic.Bool
	var rounds atomic.Int64
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop.Store(true)
	for copies := 1; copies <= 2; copies++ {
		client := c.client()
		clients.Go(func() {
			var ids []sluice.ID
			for n := 0; !stop.Load(); n++ {
				ids = append(ids, sluice.ID{App: "busy", Shuffle: 2*n + copies})
				want := fillWith(t, client, ids[n], 6, sluice.WriteOptions{Remote: true, Copies: copies})
				wantRead(t, client, ids[n], want)
				if n >= 8 {
					wantRead(t, client, ids[n-8], want)
					must(t, client.Remove(ctx, ids[n-8]))
				}
				rounds.Add(1)
			}
		})
	}
	for _, leaving := range keepers {
		goal := rounds.Load() + 20
		testenv.Until(t, "the clients have worked", func() bool { return rounds.Load() >= goal || t.Failed() })
		must(t, leaving.Drain(ctx, sluice.DrainOptions{}))
		destroy(t, leaving)
		c.keepers(1)
	}
	goal := rounds.Load() + 20
	testenv.Until(t, "the clients have worked", func() bool { return rounds.Load() >= goal || t.Failed() })
}
