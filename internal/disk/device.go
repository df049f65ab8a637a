package disk

import (
	"container/list"
	"sync"
	"time"
)

// A device is one disk: the jobs that wait for it, and the workers that run them.
type device struct {
	name       string
	maxWorkers int
	starting   chan struct{} // a semaphore; see Queue.Start

	mu       sync.Mutex
	apps     map[string]*appShare // that have jobs queued or running
	waiting  list.List            // of *appShare with jobs queued, the next in turn first
	queued   int
	workers  int
	finished int64

	progressAt  time.Time // when a job last finished, or the idle disk got one
	spawnedAt   time.Time // when the last worker was added
	latestStart time.Time // the latest start of any job that has finished
	lastApp     string    // of the job that was submitted last
	sharedAt    time.Time // when a job last followed one of another app
}

// An appShare is one app's jobs on one disk.
type appShare struct {
	name    string
	running int
	queues  list.List     // of *Queue with jobs, the one being served first
	served  int           // jobs that the first queue has had in this turn
	element *list.Element // in device.waiting, if it has jobs queued
}

func (d *device) addLocked(j *Job, now time.Time) {
	q := j.queue
	app := d.apps[q.app]
	if app == nil {
		app = &appShare{name: q.app}
		d.apps[q.app] = app
	}
	if app.element == nil {
		app.element = d.waiting.PushBack(app)
	}
	if q.element == nil {
		q.element = app.queues.PushBack(q)
	}
	j.element = q.jobs.PushBack(j)
	d.queued++

	if d.lastApp != q.app && d.lastApp != "" {
		d.sharedAt = now
	}
	d.lastApp = q.app
	if d.workers == 0 {
		d.progressAt = now
	}
	if d.workers < d.maxWorkers {
		d.workers++
		d.spawnedAt = now
		go d.work()
	}
}

// removeLocked takes a job that has not started out of its queue.
func (d *device) removeLocked(j *Job) {
	q := j.queue
	app := d.apps[q.app]
	q.jobs.Remove(j.element)
	j.element = nil
	d.queued--
	if q.jobs.Len() == 0 {
		app.queues.Remove(q.element)
		q.element = nil
		app.served = 0
	}
	if app.queues.Len() == 0 {
		d.waiting.Remove(app.element)
		app.element = nil
	}
	d.forgetIfIdleLocked(app)
}

func (d *device) forgetIfIdleLocked(app *appShare) {
	if app.running == 0 && app.element == nil {
		delete(d.apps, app.name)
	}
}

// nextLocked starts a job of the app that has the fewest running, so that apps
// get equal shares of the workers however long their jobs are.
func (d *device) nextLocked() (*Job, *appShare) {
	app := d.waiting.Front().Value.(*appShare)
	for e := d.waiting.Front().Next(); e != nil && app.running > 0; e = e.Next() {
		if other := e.Value.(*appShare); other.running < app.running {
			app = other
		}
	}
	d.waiting.MoveToBack(app.element)
	app.running++

	// Reducers ask for the same files in the same order. If their queues took turns
	// job by job, all the workers would wait for the same few reads.
	q := app.queues.Front().Value.(*Queue)
	app.served++
	if app.served*app.queues.Len() >= 8*d.maxWorkers {
		app.queues.MoveToBack(q.element)
		app.served = 0
	}
	j := q.jobs.Front().Value.(*Job)
	d.removeLocked(j)
	j.startedAt = time.Now()
	return j, app
}

// work runs jobs until none is left.
func (d *device) work() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.queued > 0 {
		j, app := d.nextLocked()
		d.mu.Unlock()
		j.run()
		d.mu.Lock()
		j.done = true
		app.running--
		d.forgetIfIdleLocked(app)
		d.finished++
		d.progressAt = time.Now()
		d.latestStart = later(d.latestStart, j.startedAt)
		j.queue.group.Done()
	}
	d.workers--
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (d *device) state() State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return State{
		Name: d.name, Queued: d.queued, Workers: d.workers, Finished: d.finished,
		Stuck: d.workers > 0 && time.Since(d.progressAt) > StuckAfter,
	}
}
