package disk

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Queue is the jobs of one connection or read on one disk. They start in order.
type Queue struct {
	device *device
	app    string
	group  *sync.WaitGroup

	// Guarded by device.mu.
	jobs    list.List     // of *Job that have not started
	element *list.Element // in appShare.queues, if there are any
}

// A Job is one piece of work that was submitted.
type Job struct {
	queue *Queue
	run   func()

	// Guarded by device.mu.
	element                *list.Element // in Queue.jobs, until it starts or is cancelled
	submittedAt, startedAt time.Time
	done                   bool
}

// Submit has a worker call run. It fails with ErrBusy if the disk's queue is full,
// or if every worker has been held for longer than timeout with no job finished.
func (q *Queue) Submit(run func(), timeout time.Duration) (*Job, error) {
	d, now := q.device, time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.queued >= maxQueued {
		return nil, shuffle.ErrBusy.Errorf("disk %q is at its limit of %d queued operations", d.name, maxQueued)
	}
	if d.workers == d.maxWorkers && now.Sub(later(d.progressAt, d.spawnedAt)) > timeout {
		return nil, d.stuckError(timeout)
	}
	j := &Job{queue: q, run: run, submittedAt: now}
	q.group.Add(1)
	d.addLocked(j, now)
	return j, nil
}

// Do runs op on a worker and waits for it. The end of ctx cancels op only if it has
// not started, so op never outlives the call.
func (q *Queue) Do(ctx context.Context, op func() error, timeout time.Duration) error {
	result := make(chan error, 1)
	j, err := q.Submit(func() { result <- op() }, timeout)
	if err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	if j.Cancel() {
		return ctx.Err()
	}
	return <-result
}

// Start calls start, within a job, to start reads without waiting for them. That takes
// processor time, since the kernel allocates their pages. Only a few of a disk's workers
// do so at once, or they would crowd out the goroutines that serve blocks from memory.
func (q *Queue) Start(start func()) {
	q.device.starting <- struct{}{}
	defer func() { <-q.device.starting }()
	start()
}

// Shared reports whether more than one app has used the disk in the last second.
func (q *Queue) Shared() bool {
	d := q.device
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.apps) > 1 || time.Since(d.sharedAt) < time.Second
}

// Cancel withdraws a job that has not started, and reports whether it did.
func (j *Job) Cancel() bool {
	d := j.queue.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if j.element == nil {
		return false
	}
	d.removeLocked(j)
	j.done = true
	j.queue.group.Done()
	return true
}

// Stuck returns ErrBusy if the job should be given up: while it waited, its disk
// finished nothing for longer than timeout, or it finished a job that started that
// much later than this one. A long queue alone never makes a job stuck.
func (j *Job) Stuck(timeout time.Duration) error {
	d := j.queue.device
	d.mu.Lock()
	defer d.mu.Unlock()
	idle := time.Since(later(d.progressAt, j.submittedAt)) > timeout
	overtaken := !j.startedAt.IsZero() && d.latestStart.Sub(j.startedAt) > timeout
	if !j.done && (idle || overtaken) {
		return d.stuckError(timeout)
	}
	return nil
}

func (d *device) stuckError(timeout time.Duration) error {
	return shuffle.ErrBusy.Errorf("disk %q has not answered for %v", d.name, timeout)
}
