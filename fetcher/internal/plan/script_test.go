package plan

import (
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestSmallBlocksShareABatchForEachAddress(t *testing.T) {
	r := newRig(t, 8*piece)
	r.start(Config{InOrder: true},
		r.source(0, 0, "a", 100), r.source(1, 0, "b", 100), r.source(2, 0, "a", 100), r.source(3, 0, "a", 0),
		r.source(4, 0, "a", 200<<10), r.source(5, 0, "a", 100<<10), r.source(6, 0, "b", piece+piece/2))
	r.wantSent("a:0,2,4 b:1 a:5 b:6 b:6")
	late := r.out[1]
	r.out = append(r.out[:1], r.out[2:]...)
	r.returnAll(r.serveAll)
	r.wantReady("0.0")
	r.out = []*Batch{late}
	r.returnAll(r.serveAll)
	r.wantReady("1.0 2.0 4.0 5.0 6.0")
	if !r.Done() || r.memory.held != 0 {
		t.Errorf("done %v, with %d bytes held", r.Done(), r.memory.held)
	}
}

func TestOnlyWhatDidNotArriveIsAskedForAgain(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{}, r.sources(4, "a", 100)...)
	r.wantSent("a:0,1,2,3")
	r.returnAll(func(b *Batch) {
		r.serve(b, 2)
		r.serve(b, 0)
		b.Broken, b.Reused = shuffle.ErrUnavailable, true
	})
	r.wantReady("0.0 2.0")
	r.wantSent("a:1,3")
}

func TestANodeOutOfReachLosesAllItsMapsAtOnce(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{InOrder: true}, append(r.sources(3, "a", 600<<10), r.source(3, 0, "a b", 1), r.source(4, 0, "b", 1))...)
	for range 3 {
		r.wantSent("a:0")
		r.returnAll(refused)
		r.wantSent("")
		r.now += 5 * time.Second
	}
	r.wantFailure(shuffle.ErrLost, 0, 1, 2)
	if losses := r.TakeLosses(); len(losses) != 4 || r.retries != 2 {
		t.Errorf("%d retries; lost %v", r.retries, losses)
	}
}

func TestANodeThatLostOneMapIsAskedAboutTheOthers(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{InOrder: true}, r.sources(4, "a", 600<<10)...)
	r.wantSent("a:0")
	r.returnAll(failing(shuffle.ErrLost))
	r.wantSent("a:1,2,3")
	r.returnAll(func(b *Batch) {
		r.serve(b, 1)
		b.FailRest(shuffle.ErrLost)
	})
	r.wantFailure(shuffle.ErrLost, 0, 1, 3)
}

func TestBusyIsRetriedForAsLongAsTheNodeServesAnything(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{}, r.sources(40, "a", 100)...)
	for range 39 {
		r.schedule()
		r.returnAll(func(b *Batch) {
			r.serve(b, 0)
			b.FailRest(shuffle.ErrBusy)
		})
		r.wantSent("")
		r.now += 500 * time.Millisecond
	}
	for start := r.now; r.Err() == nil; r.now += busyPause {
		if r.now-start > 2*time.Second {
			t.Fatal("it is still retried")
		}
		r.schedule()
		r.returnAll(failing(shuffle.ErrBusy))
	}
	r.wantFailure(shuffle.ErrBusy, 39)
}

func TestAnEvictedSpanHasItsSecondTryAgain(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{}, r.source(0, 0, "a", 100))
	for range 2 {
		for _, verify := range []bool{false, true} {
			r.wantSent("a:0")
			if r.out[0].Verify != verify {
				t.Fatalf("Verify is not %v", verify)
			}
			r.returnAll(func(b *Batch) {
				r.serveAll(b)
				if !verify {
					b.Reject(0, ErrMismatch)
				}
			})
		}
		if !r.Evict() || r.memory.held != 0 {
			t.Fatalf("after eviction, %d bytes are held", r.memory.held)
		}
	}
}

func TestARetryMovesToACopyThatHasJustBeenMade(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{CanLocate: true}, r.sources(2, "a", 100)...)
	r.wantSent("a:0,1")
	r.returnAll(refused)
	r.wantSent("")
	r.relocate(r.source(0, 0, "a b", 100), r.source(1, 0, "a", 100), r.source(1, 1, "c", 100))
	r.wantSent("b:0") // a standby is not taken while a copy may still come back
}

func TestASilentNodeThatIsDeclaredLostIsLeftAtOnce(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{CanLocate: true}, r.sources(2, "a", 100)...)
	r.wantSent("a:0,1")
	silent := r.out[0]
	r.out = nil
	r.RequestLocate()
	r.relocate(r.source(0, 0, "b", 100), r.source(1, 1, "c", 200))
	r.wantSent("b:0 c:1")
	r.returnAll(r.serveAll)
	if !silent.Cancelled() {
		t.Error("the batch at the silent node is still wanted")
	}
	r.serveAll(silent) // too late to count
	r.Return(silent, r.now)
	r.wantReady("0.0 1.1")
	if !r.Done() || r.Attempts()[1] != 1 || r.memory.held != 0 {
		t.Errorf("done %v, attempts %v, %d bytes held", r.Done(), r.Attempts(), r.memory.held)
	}
}

func TestAMapThatHasYieldedNeverChangesItsAttempt(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{CanLocate: true}, r.source(0, 0, "a", 600<<10, 600<<10))
	r.wantSent("a:0")
	r.returnAll(r.serveAll)
	r.wantReady("0.0")
	r.wantSent("a:0")
	r.RequestLocate()
	standby := r.source(0, 1, "b", 5, 5)
	r.relocate(standby)
	r.wantSent("")
	r.now, _ = r.Deadline()
	r.wantSent("")
	r.relocate(standby)
	r.wantSent("")
	r.wantFailure(shuffle.ErrLost, 0)
	if r.now > gracePeriod+time.Second {
		t.Errorf("it waited for %v", r.now)
	}
}

func TestADroppedCopyServesWhileItsNodeAnswers(t *testing.T) {
	r := newRig(t, piece)
	r.start(Config{CanLocate: true}, r.sources(5, "a", 600<<10)...)
	r.RequestLocate()
	r.relocate()
	for range 5 {
		r.schedule()
		r.now += gracePeriod / 2
		r.wantSent("")
		r.returnAll(r.serveAll)
		r.ready()
	}
	if !r.Done() || r.Err() != nil {
		t.Errorf("done %v: %v", r.Done(), r.Err())
	}
}
