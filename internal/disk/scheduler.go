// Package disk schedules work that may wait for a disk: the server's reads, a
// fetcher's local reads, and writes of fetched bytes.
//
// Each disk has its own queue and workers, so a disk that hangs stalls only its
// own jobs. On one disk, apps take turns, and within an app its queues do, so
// neither a large app nor a greedy connection starves the others.
package disk

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// DefaultWorkers is how many jobs run at once on one disk.
	DefaultWorkers = 16
	// StuckAfter is how long a disk with work may finish none before it counts as
	// stuck. A disk that finishes anything is slow, not stuck.
	StuckAfter = 2 * time.Second

	maxDisks  = 256 // further ones share one queue
	maxQueued = 1 << 15
)

// A Scheduler runs jobs on the disks that they name. It has goroutines only while
// it has jobs, so it needs no closing. It is safe for concurrent use.
type Scheduler struct {
	workers int

	mu      sync.Mutex
	devices map[string]*device
}

// NewScheduler returns a Scheduler with up to this many workers for each disk.
// Zero means DefaultWorkers.
func NewScheduler(workers int) *Scheduler {
	return &Scheduler{workers: cmp.Or(workers, DefaultWorkers), devices: map[string]*device{}}
}

// A Handle lets one exported package pass a Scheduler to another, without making
// the Scheduler's methods part of the exported API.
type Handle struct{ scheduler *Scheduler }

// Share returns a Handle on s.
func Share(s *Scheduler) Handle { return Handle{s} }

// Shared returns the Scheduler of a Handle, or a new one for the zero Handle.
func Shared(h Handle) *Scheduler {
	if h.scheduler == nil {
		return NewScheduler(0)
	}
	return h.scheduler
}

// Queue returns a new, empty queue for one app's jobs on one disk. Its jobs count
// in group until they have run or are cancelled.
func (s *Scheduler) Queue(diskName, app string, group *sync.WaitGroup) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices[diskName] == nil && len(s.devices) >= maxDisks {
		diskName = ""
	}
	if s.devices[diskName] == nil {
		s.devices[diskName] = &device{
			name: diskName, maxWorkers: s.workers, apps: map[string]*appShare{},
			starting: make(chan struct{}, max(runtime.NumCPU()/2, 1)),
		}
	}
	return &Queue{device: s.devices[diskName], app: app, group: group}
}

// State is a disk's work at one moment.
type State struct {
	Name            string
	Queued, Workers int
	Finished        int64
	Stuck           bool
}

// States returns the state of each disk that has had work, by name.
func (s *Scheduler) States() []State {
	s.mu.Lock()
	devices := slices.Collect(maps.Values(s.devices))
	s.mu.Unlock()
	states := make([]State, len(devices))
	for i, d := range devices {
		states[i] = d.state()
	}
	slices.SortFunc(states, func(a, b State) int { return strings.Compare(a.Name, b.Name) })
	return states
}

// CloseWait is how long a Close waits for disk operations that do not end.
const CloseWait = 5 * time.Second

// Await runs wait, and reports whether it returned within CloseWait. If not, it
// goes on in the background.
func Await(wait func()) bool {
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(CloseWait):
		return false
	}
}
