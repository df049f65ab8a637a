package plan

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func (r *rig) wantStalled(losses int) {
	r.t.Helper()
	r.wantSent("")
	if got := len(r.TakeLosses()); !r.Stalled() || r.Done() || r.Err() != nil || got != losses {
		r.t.Fatalf("stalled %v, done %v, %d losses, error %v", r.Stalled(), r.Done(), got, r.Err())
	}
}

// wantServed answers what is sent, and checks that and what the consumer then gets.
func (r *rig) wantServed(sent, ready string) {
	r.t.Helper()
	r.wantSent(sent)
	r.returnAll(r.serveAll)
	r.wantReady(ready)
}

func TestMapsAreFetchedAsTheyComeAndOnlyOnce(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{}, 4, 1)
	r.wantStalled(0)
	r.add(r.source(3, 0, "a", 100), r.source(1, 0, "a", 100))
	r.wantServed("a:3,1", "3.0 1.0")
	r.add(r.source(3, 0, "a", 100), r.source(1, 1, "b", 100), r.source(2, 0, "b", 0))
	r.wantStalled(0)
	r.add(r.source(0, 0, "b", 100))
	r.wantServed("b:0", "0.0")
	if !r.Done() || r.AwaitsMaps() || len(r.Attempts()) != 4 || r.Attempts()[1] != 0 {
		t.Errorf("done %v, with attempts %v", r.Done(), r.Attempts())
	}
}

func TestAMapThatIsNotFollowedEndsTheRead(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{}, 2, 1)
	r.add(r.source(0, 0, "a", 1), r.source(2, 0, "a", 1))
	if !errors.Is(r.Err(), shuffle.ErrInvalid) {
		t.Errorf("got %v", r.Err())
	}
}

func TestAReadInOrderStopsAtALostMap(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{InOrder: true}, 4, 1)
	r.add(r.source(1, 0, "dead", 100), r.source(3, 0, "dead", 100))
	r.wantStalled(0)
	r.add(r.source(0, 0, "a", 100))
	r.wantSent("a:0 dead:1")
	r.returnAll(func(b *Batch) {
		if b.Node.Addr == "dead" {
			outOfReach(b)
		} else {
			r.serveAll(b)
		}
	})
	r.wantReady("0.0")
	r.wantStalled(2) // Map 3 is reported too, though its turn has not come.
	r.add(r.source(2, 0, "a", 100), r.source(3, 1, "a", 100))
	r.wantStalled(0)
	r.add(r.source(1, 1, "dead", 100)) // Its node has been restarted.
	r.wantServed("dead:1 a:2,3", "1.1 2.0 3.1")
}

func TestALookupThatIsOlderThanARerunDoesNotHideIt(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{CanLocate: true}, 2, 1)
	r.add(r.source(0, 0, "a", 100))
	r.wantSent("a:0")
	r.RequestLocate()
	r.TakeLocate()
	r.add(r.source(0, 1, "b", 100), r.source(1, 0, "b", 100))
	r.Relocate(nil, nil, r.now)
	r.returnAll(failing(shuffle.ErrLost))
	r.wantServed("b:0,1", "0.1 1.0")
}

func TestANewCopyDoesAsWellAsARerun(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{CanLocate: true}, 1, 1)
	r.add(r.source(0, 0, "a", 100))
	r.wantSent("a:0")
	r.returnAll(failing(shuffle.ErrCorrupt))
	r.wantStalled(1)
	r.relocate(r.source(0, 0, "a", 100)) // The report is still on its way.
	r.wantStalled(0)
	r.RequestLocate()
	r.relocate(r.source(0, 0, "a b", 100))
	r.wantServed("b:0", "0.0")
}

func TestOnlyALossOfAMapThatHasNotYieldedIsWaitedFor(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{}, 2, 2)
	r.add(r.source(0, 0, "a", 600<<10, 600<<10))
	r.wantServed("a:0", "0.0")
	r.add(r.source(0, 1, "b", 5, 5))
	r.wantSent("a:0")
	r.returnAll(failing(shuffle.ErrLost))
	r.wantSent("")
	r.wantFailure(shuffle.ErrLost, 0)

	r.follow(Config{}, 1, 1)
	r.add(r.source(0, 0, "a", 100))
	r.wantSent("a:0")
	r.returnAll(failing(shuffle.ErrUnauthorized))
	r.wantSent("")
	r.wantFailure(shuffle.ErrUnauthorized, 0)
}

func TestReadsSpreadOverCopiesInWholeBatches(t *testing.T) {
	const reads = 600
	counts := map[string]int{}
	for seed := range uint64(reads) {
		r := newRig(t, piece)
		sources := []shuffle.Source{r.source(0, 0, "a b c", 100), r.source(1, 0, "c b a", 100), r.source(2, 0, "b a c", 100)}
		r.start(Config{Spread: true, Seed: seed}, sources...)
		counts[r.schedule()]++
		r.start(Config{Spread: true, Seed: seed, LocalAddr: "b"}, sources...)
		r.wantSent("b:0,1,2")
	}
	for _, batch := range []string{"a:0,1,2", "b:0,1,2", "c:0,1,2"} {
		if len(counts) != 3 || counts[batch] < reads/4 {
			t.Fatalf("the reads sent %v", counts)
		}
	}
}

func TestASilentNodeIsLeftForAnotherCopyOnce(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{}, r.sources(2, "a b", 200<<10)...)
	r.wantSent("a:0 a:1")
	r.now += time.Second
	r.out = r.out[:1]
	r.returnAll(r.serveAll)
	served := r.now
	for r.schedule() == "" {
		r.now, _ = r.Deadline()
	}
	if r.now != served+maxSilence || r.out[0].Node.Addr != "b" {
		t.Fatalf("it went to %s after %v of silence", r.out[0].Node.Addr, r.now-served)
	}
	r.now += 10 * maxSilence
	r.wantSent("")
	r.returnAll(r.serveAll)
	r.wantReady("0.0 1.0")
	if losses := r.TakeLosses(); !r.Done() || len(losses) > 0 {
		t.Errorf("done %v, and lost %v", r.Done(), losses)
	}
}

// The tracker tells of an output once, so the read must remember that while it fails.
func TestAnOutputThatIsRegisteredAgainWhileItFailsIsTriedAgain(t *testing.T) {
	r := newRig(t, piece)
	r.follow(Config{}, 2, 1)
	r.add(r.source(0, 0, "a", 100))
	r.wantSent("a:0")
	r.add(r.source(0, 0, "a", 100))
	r.returnAll(failing(shuffle.ErrLost))
	r.wantServed("a:0", "0.0")
}

func TestALateAnswerDoesNotMakeADeadNodeLookSound(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{}, r.sources(2, "a b", 200<<10)...)
	r.wantSent("a:0 a:1")
	answered := r.out[1:]
	r.out = r.out[:1]
	r.returnAll(refused)
	r.out = answered
	r.returnAll(r.serveAll)
	r.wantSent("b:0")
}
