//go:build linux

package chaos

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

var (
	seed        = flag.Uint64("chaos.seed", 1, "seed of the data, the reads and the faults; 0 picks one")
	duration    = flag.Duration("chaos.duration", 15*time.Second, "least time under faults")
	faultCount  = flag.Int("chaos.faults", 150, "least number of faults that must strike")
	connections = flag.Int("chaos.connections", 1000, "least number of connections that must be open at once")
)

func TestMain(m *testing.M) {
	if text := os.Getenv(jobVariable); text != "" {
		if err := runJob(text); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

func TestChaos(t *testing.T) {
	if testing.Short() {
		t.Skip("the chaos run takes half a minute")
	}
	if *faultCount < 1 || *connections < 1 || *duration < time.Duration(*faultCount) {
		t.Fatal("-chaos.duration, -chaos.faults and -chaos.connections must be positive")
	}
	r := newRun(t, cmp.Or(*seed, rand.Uint64()))
	t.Logf("seed %d", r.seed)
	r.main.measureFresh()
	for _, c := range r.clusters() {
		c.awaitJoined(c.services...)
		c.awaitIdle()
	}
	before := ownUsage(t)

	started := time.Now()
	r.storm()
	t.Logf("%v, %d MB read; connections to services: at most %d, on average %d",
		time.Since(started).Round(time.Second), r.bytes.Load()/1e6, r.peak, r.openSum/max(r.samples, 1))
	t.Logf("faults: %v", &r.faults)
	t.Logf("exact reads: %v", &r.exact)
	t.Logf("reads that faults ended with a typed error: %v", &r.failed)
	t.Logf("other events: %v", &r.events)
	if t.Failed() {
		return
	}
	if r.failed.total() > r.exact.total()/4 {
		t.Error("too few reads succeeded")
	}

	r.checkNothingIsStored()
	logs := 0
	for _, c := range r.clusters() {
		c.awaitIdle()
		for _, s := range c.servers() {
			s.mustLive()
			logs += s.logged + len(s.Stderr())
		}
	}
	testenv.Until(t, "the test's goroutines have ended", func() bool { return runtime.NumGoroutine() <= before.goroutines })
	after := ownUsage(t)
	for _, s := range r.main.servers() { // The tracker comes last, and so has no client left.
		const slackMiB = 2
		limit := usage{descriptors: s.fresh.descriptors, heapMiB: s.fresh.heapMiB + slackMiB}
		compare(t, s.name, s.fresh, s.autopsy(limit), slackMiB)
	}
	compare(t, "the test", before, after, 12+2*logs>>20) // the runtime keeps a record of each goroutine and socket
}

// storm runs the clients under every fault, and then for a quarter of the time
// under the network's alone, so that each server has lived through some.
func (r *run) storm() {
	defer r.startClients()()
	rng, started := r.random(faultStream, 0), time.Now()
	network := r.networkCards()
	all := slices.Concat(network, r.killCards(), r.silenceCards())
	var awaited []string
	r.deal(rng, all, func() bool {
		lacking := r.lacking(all)
		if len(lacking) > 0 {
			awaited = lacking
		}
		if len(lacking) > 0 && time.Since(started) > *duration+hang {
			r.fail("the run proves too little, for it never saw: %q", lacking)
		}
		return len(lacking) == 0 && time.Since(started) >= *duration*3/4
	})
	r.t.Logf("last to happen: %q", awaited)
	calmer := time.Now()
	r.deal(rng, network, func() bool { return time.Since(calmer) >= *duration/4 && r.faults.total() >= *faultCount })
}

// lacking lists what has yet to happen for the run to mean something.
func (r *run) lacking(cards []card) []string {
	faults, reads := slices.Clone(driverFaults), []string{sparkWay, followingWay}
	for _, c := range cards {
		faults = append(faults, c.name)
	}
	for _, way := range ways {
		reads = append(reads, way.name)
	}
	lacking := slices.Concat(r.faults.lacks(faults...), r.exact.lacks(reads...), r.events.lacks(
		retried, failedOver, readLocally, spilled, cancelled, copiedNode, ranAgain, refused+"removed", refused+"lost", refused+"corrupt",
		followedEarly, tookStandby, gatheredShared, retainedBlocks, leftSilentService, returnedWithFiles, announced, idledPastLease,
		commitRefused(straggler, shuffle.ErrLost.Name()), commitRefused(retiredWriter, shuffle.ErrLost.Name())))
	lacking = append(lacking, r.lackingUploads()...)
	if r.peak < *connections {
		lacking = append(lacking, fmt.Sprintf("%d connections at once, only %d", *connections, r.peak))
	}
	return lacking
}

func ownUsage(t *testing.T) usage {
	var stats runtime.MemStats
	descriptors := testenv.Descriptors(t) // before a finalizer can hide a leak
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return usage{descriptors, runtime.NumGoroutine(), int(stats.HeapAlloc >> 20)}
}

func compare(t *testing.T, who string, before, after usage, slackMiB int) {
	t.Helper()
	t.Logf("%s: before, %v; after, %v; the heap may grow by %d MiB", who, before, after, slackMiB)
	if after.descriptors > before.descriptors || after.goroutines > before.goroutines || after.heapMiB > before.heapMiB+slackMiB {
		t.Errorf("%s is not back at its baseline", who)
	}
}
