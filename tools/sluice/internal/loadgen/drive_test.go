package loadgen

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func drive(t *testing.T, load Load, limit int, request task) (*timing, error) {
	got := new(timing)
	return got, load.drive(t.Context(), got, limit, shared(request))
}

func near(got, want float64) bool { return math.Abs(got-want) <= want*0.011 }

func TestAStallCountsAgainstTheRequestsItDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := Load{Concurrency: 1, Rate: 100, Duration: 10 * time.Second}
		got, err := drive(t, load, math.MaxInt, func(_ context.Context, p int) error {
			if p == 100 {
				time.Sleep(2 * time.Second)
			}
			return nil
		})
		testenv.Must(t, err)
		// Of 1,000 requests, 200 waited from 2 s down to nothing.
		if p90 := got.latency.quantile(0.9); got.latency.count != 1000 || !near(p90, 1) {
			t.Errorf("%d requests, p90 %f s; want 1000, 1 s", got.latency.count, p90)
		}
	})
}

func TestAnImpossibleRateEndsOnTimeAndSaysWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := Load{Concurrency: 2, Rate: 1000, Duration: time.Second}
		got, err := drive(t, load, math.MaxInt, func(context.Context, int) error {
			time.Sleep(100 * time.Millisecond)
			return nil
		})
		testenv.Must(t, err)
		if got.latency.count != 20 || load.scheduled()-got.ended() != 980 || !near(got.elapsed.Seconds(), 1) {
			t.Errorf("%d requests and %d missed in %v", got.latency.count, load.scheduled()-got.ended(), got.elapsed)
		}
	})
}

func TestNoRequestFallsDueAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := Load{Concurrency: 1, Rate: 100, Duration: 1100 * time.Millisecond}
		got, err := drive(t, load, math.MaxInt, func(context.Context, int) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		})
		if testenv.Must(t, err); got.latency.count != 110 || load.scheduled()-got.ended() != 0 {
			t.Errorf("%d requests and %d missed; want 110 and 0", got.latency.count, load.scheduled()-got.ended())
		}
	})
}

func TestNoDurationMakesEachRequestOnce(t *testing.T) {
	var mu sync.Mutex
	var read []int
	_, err := drive(t, Load{Concurrency: 3}, 5, func(_ context.Context, p int) error {
		mu.Lock()
		defer mu.Unlock()
		read = append(read, p)
		return nil
	})
	if slices.Sort(read); err != nil || !slices.Equal(read, []int{0, 1, 2, 3, 4}) {
		t.Errorf("read %v, %v", read, err)
	}
}

func TestWrongBytesEndTheRun(t *testing.T) {
	k := newContent(testID, Workload{Maps: 1, Partitions: 1, BlockSize: 4}).newChecker()
	for _, wrong := range []error{k.end(), k.next(0, []byte("else"))} {
		_, err := drive(t, Load{Concurrency: 4, Duration: time.Hour}, math.MaxInt, func(_ context.Context, i int) error {
			if i == 5 {
				return wrong
			}
			return nil
		})
		if err == nil || !errors.Is(err, wrong) {
			t.Errorf("got %v; want %v", err, wrong)
		}
	}
}

func TestFailuresAreCountedUpToALimit(t *testing.T) {
	for requests, want := range map[int]int64{50: 10, math.MaxInt: maxFailures} {
		got, err := drive(t, Load{Concurrency: 1}, requests, func(_ context.Context, i int) error {
			if i%5 == 4 {
				return shuffle.ErrLost
			}
			return nil
		})
		if err != nil || got.failed != want || got.latency.count != 4*want || !errors.Is(got.failure(), shuffle.ErrLost) {
			t.Errorf("%d failed and %d succeeded, with %v and %v; want %d failures", got.failed, got.latency.count, err, got.failure(), want)
		}
	}
}

func TestQuantiles(t *testing.T) {
	var h histogram
	for ms := range 1000 {
		h.add(time.Duration(ms+1) * time.Millisecond)
	}
	for _, q := range []float64{0.001, 0.5, 0.99, 1} {
		if got := h.quantile(q); !near(got, q) {
			t.Errorf("quantile %v is %v s", q, got)
		}
	}
}
