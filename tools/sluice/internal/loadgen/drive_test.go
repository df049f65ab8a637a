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
)

func each(r request) func() request { return func() request { return r } }

func near(got, want float64) bool { return math.Abs(got-want) <= want*0.011 }

func TestAStallCountsAgainstTheRequestsItDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := Load{Concurrency: 1, Rate: 100, Duration: 10 * time.Second}
		got, err := load.drive(t.Context(), 0, 1000, each(func(_ context.Context, p int) error {
			if p == 100 {
				time.Sleep(2 * time.Second)
			}
			return nil
		}))
		testenv.Must(t, err)
		// Of 1,000 requests, 200 waited from 2 s down to nothing.
		if p90 := got.latency.quantile(0.9); got.latency.count != 1000 || got.missed != 0 || !near(p90, 1) {
			t.Errorf("%d requests, %d missed, p90 %f s; want 1000, 0, 1 s", got.latency.count, got.missed, p90)
		}
	})
}

func TestAnImpossibleRateEndsOnTimeAndSaysWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := Load{Concurrency: 2, Rate: 1000, Duration: time.Second}
		got, err := load.drive(t.Context(), 0, 4, each(func(context.Context, int) error {
			time.Sleep(100 * time.Millisecond)
			return nil
		}))
		testenv.Must(t, err)
		if got.latency.count != 20 || got.missed != 980 || !near(got.elapsed.Seconds(), 1) {
			t.Errorf("%d requests and %d missed in %v", got.latency.count, got.missed, got.elapsed)
		}
	})
}

func TestNoRequestFallsDueAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := Load{Concurrency: 1, Rate: 100, Duration: 1100 * time.Millisecond}
		got, err := load.drive(t.Context(), 0, 4, each(func(context.Context, int) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		}))
		if testenv.Must(t, err); got.latency.count != 110 || got.missed != 0 {
			t.Errorf("%d requests and %d missed; want 110 and 0", got.latency.count, got.missed)
		}
	})
}

func TestNoDurationReadsEachPartitionOnce(t *testing.T) {
	var mu sync.Mutex
	var read []int
	_, err := Load{Concurrency: 3}.drive(t.Context(), 2, 7, each(func(_ context.Context, p int) error {
		mu.Lock()
		defer mu.Unlock()
		read = append(read, p)
		return nil
	}))
	if slices.Sort(read); err != nil || !slices.Equal(read, []int{2, 3, 4, 5, 6}) {
		t.Errorf("read %v, %v", read, err)
	}
}

func TestTheFirstFailureEndsTheRun(t *testing.T) {
	broke := errors.New("broke")
	_, err := Load{Concurrency: 4, Duration: time.Hour}.drive(t.Context(), 0, 9, each(func(_ context.Context, p int) error {
		if p == 5 {
			return broke
		}
		return nil
	}))
	if !errors.Is(err, broke) {
		t.Errorf("got %v", err)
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
