package transport

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxDisks     = 256 // further ones share one queue
	maxDiskQueue = 1 << 15
	diskBatch    = 16
	// StuckAfter is how long a disk with work may finish none before it counts
	// as stuck.
	StuckAfter = 2 * time.Second
)

// A task is disk work in two steps, so that a worker can start the reads of
// many before it waits for the first.
type task interface {
	begin()
	finish()
}

// A disk has its own queue and workers, so that a sick one stalls only its own
// blocks. Workers exist while there is work.
type disk struct {
	server   *Server
	name     string
	finished atomic.Int64
	progress atomic.Int64 // when a task last ended, or an idle disk got one

	mu      sync.Mutex
	queue   []task
	head    int
	workers int
}

func (s *Server) disk(name string) *disk {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disks[name] == nil && len(s.disks) >= maxDisks {
		name = ""
	}
	if s.disks[name] == nil {
		s.disks[name] = &disk{server: s, name: name}
	}
	return s.disks[name]
}

func (d *disk) add(tasks ...task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.workers == 0 {
		d.progress.Store(int64(d.server.Cache.Now()))
	}
	if d.head > len(d.queue)/2 {
		d.queue, d.head = slices.Delete(d.queue, 0, d.head), 0
	}
	d.queue = append(d.queue, tasks...)
	for n := len(tasks); n > 0 && d.workers < d.server.DiskWorkers; n -= diskBatch {
		d.workers++
		d.server.tasks.Go(d.work)
	}
}

func (d *disk) work() {
	var room [diskBatch]task
	for {
		d.mu.Lock()
		batch := room[:copy(room[:], d.queue[d.head:])]
		clear(d.queue[d.head : d.head+len(batch)])
		if d.head += len(batch); len(batch) == 0 {
			d.workers--
			d.mu.Unlock()
			return
		}
		d.mu.Unlock()
		for _, t := range batch {
			t.begin()
		}
		for _, t := range batch {
			t.finish()
			d.finished.Add(1)
			d.progress.Store(int64(d.server.Cache.Now()))
		}
	}
}

// DiskState is a disk's work at one moment.
type DiskState struct {
	Name            string
	Queued, Workers int
	Finished        int64
	Stuck           bool
}

func (d *disk) state(now time.Duration) DiskState {
	d.mu.Lock()
	defer d.mu.Unlock()
	return DiskState{
		Name: d.name, Queued: len(d.queue) - d.head, Workers: d.workers, Finished: d.finished.Load(),
		Stuck: d.workers > 0 && now-time.Duration(d.progress.Load()) > StuckAfter,
	}
}

// hopeless reports whether new work would wait for longer than patience.
func (d *disk) hopeless(now, patience time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.queue)-d.head >= maxDiskQueue ||
		d.workers == d.server.DiskWorkers && now-time.Duration(d.progress.Load()) > patience
}

// Disks returns the state of each disk that has had work, by name.
func (s *Server) Disks() []DiskState {
	s.mu.Lock()
	disks := slices.Collect(maps.Values(s.disks))
	s.mu.Unlock()
	states := make([]DiskState, len(disks))
	for i, d := range disks {
		states[i] = d.state(s.Cache.Now())
	}
	slices.SortFunc(states, func(a, b DiskState) int { return strings.Compare(a.Name, b.Name) })
	return states
}
