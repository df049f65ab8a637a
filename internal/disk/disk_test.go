package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// In these tests time is synctest's, so a job's sleep is the disk's latency exactly.

func submit(t *testing.T, q *Queue, run func()) *Job {
	t.Helper()
	j, err := q.Submit(run, StuckAfter)
	testenv.Must(t, err)
	return j
}

func takes(d time.Duration) func() { return func() { time.Sleep(d) } }

// timeOf returns how long n jobs of 10 ms take on a queue.
func timeOf(t *testing.T, s *Scheduler, app string, n int) time.Duration {
	var group sync.WaitGroup
	q, start := s.Queue("disk", app, &group), time.Now()
	for range n {
		submit(t, q, takes(10*time.Millisecond))
	}
	group.Wait()
	return time.Since(start)
}

func TestASmallAppGetsItsShareBesideALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(4)
		alone := timeOf(t, s, "small", 16)
		var large sync.WaitGroup
		for range 50 {
			q := s.Queue("disk", "large", &large)
			for range 64 {
				submit(t, q, takes(30*time.Millisecond))
			}
		}
		if beside := timeOf(t, s, "small", 16); beside > 3*alone {
			t.Errorf("%v beside the large app, and %v alone", beside, alone)
		}
		if newcomer := timeOf(t, s, "large", 1); newcomer > time.Second {
			t.Errorf("a new queue of the large app waited %v", newcomer)
		}
		large.Wait()
	})
}

func TestASlowDiskIsNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group sync.WaitGroup
		s := NewScheduler(1)
		q := s.Queue("disk", "app", &group)
		var last *Job
		for range 100 {
			last = submit(t, q, takes(time.Second))
		}
		for range 100 {
			if err := last.Stuck(StuckAfter); err != nil || s.States()[0].Stuck {
				t.Fatalf("%v; %+v", err, s.States())
			}
			time.Sleep(time.Second)
		}
		group.Wait()
	})
}

func TestAHungDiskIsStuckAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group sync.WaitGroup
		s, mended := NewScheduler(2), make(chan struct{})
		q := s.Queue("hung", "app", &group)
		var jobs []*Job
		for range 5 {
			jobs = append(jobs, submit(t, q, func() { <-mended }))
		}
		time.Sleep(StuckAfter + time.Millisecond)
		for i, j := range jobs {
			if err := j.Stuck(StuckAfter); !errors.Is(err, shuffle.ErrBusy) || j.Cancel() != (i >= 2) {
				t.Errorf("job %d: %v", i, err)
			}
		}
		if _, err := q.Submit(func() {}, StuckAfter); !errors.Is(err, shuffle.ErrBusy) {
			t.Errorf("a new job got %v", err)
		}
		if took := timeOf(t, s, "app", 1); took != 10*time.Millisecond || s.States()[0].Stuck || !s.States()[1].Stuck {
			t.Errorf("the other disk took %v; %+v", took, s.States())
		}
		close(mended)
		group.Wait()
		testenv.Must(t, q.Do(t.Context(), func() error { return nil }, StuckAfter))
	})
}

func TestAFullQueueRefuses(t *testing.T) {
	var group sync.WaitGroup
	q, mended := NewScheduler(1).Queue("disk", "app", &group), make(chan struct{})
	var err error
	for n := 0; err == nil && n <= maxQueued+1; n++ {
		_, err = q.Submit(func() { <-mended }, time.Hour)
	}
	close(mended)
	group.Wait()
	if !errors.Is(err, shuffle.ErrBusy) {
		t.Errorf("got %v", err)
	}
}

func TestDoNeverLeavesItsOperationRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group, callers sync.WaitGroup
		q := NewScheduler(1).Queue("disk", "app", &group)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, starts := range []bool{true, false} {
			callers.Go(func() {
				ran := false
				err := q.Do(ctx, func() error { time.Sleep(time.Minute); ran = true; return nil }, time.Hour)
				if ran != starts || (err == nil) != starts {
					t.Errorf("ran %v, and got %v", ran, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
	})
}

func TestAFileInAStoreSharesThatDisk(t *testing.T) {
	s, store := NewScheduler(0), t.TempDir()
	s.Queue(store, "app", nil)
	for dir, inStore := range map[string]bool{store: true, t.TempDir(): false} {
		file, err := os.Create(filepath.Join(dir, "file"))
		testenv.Must(t, err)
		defer file.Close()
		if name := s.NameOf(file); name == "" || strings.HasPrefix(name, store) != inStore {
			t.Errorf("a file in %s is on disk %q", dir, name)
		}
	}
}
