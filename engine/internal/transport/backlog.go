package transport

import (
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// maxActive bounds one connection's requests with one disk's workers, each of
	// which may hold a descriptor and have had its bytes read.
	maxActive       = 64
	lowMemoryActive = 4
	maxPending      = 4096 // requests of one connection that wait for disks
	pendingCost     = 384  // the memory that one of those takes
	// maxWarmings is how often a request's bytes are read by a worker, and found
	// evicted again, before the connection reads them itself.
	maxWarmings = 3
)

// A backlog holds the requests of one connection that wait for disks.
type backlog[R any] struct {
	sender  *Sender[R]
	timeout time.Duration
	disks   []*diskBacklog[R]
	ready   []*diskRead[R] // back from workers, or given up on
	count   int
}

// A diskBacklog is the part of a backlog that is for one disk and one app.
type diskBacklog[R any] struct {
	disk, app string
	queue     *disk.Queue
	waiting   []*diskRead[R]
	active    []*diskRead[R] // with the disk's scheduler, or ready
}

// A diskRead is one request that waits for a disk.
type diskRead[R any] struct {
	backlog  *backlog[R]
	part     *diskBacklog[R]
	want     outputs.Want
	request  R
	opener   outputs.Opener
	purpose  purpose
	check    Check[R]
	askedAt  time.Duration
	job      *disk.Job
	warmings int
	ready    bool  // it is in backlog.ready
	failure  error // why it was given up; whatever its worker finds is then discarded

	result readResult[R] // the worker's until it is delivered
}

// A readResult is what a worker has found for a request.
type readResult[R any] struct {
	request R // a copy, in which Locate may note things
	file    *outputs.File
	table   outputs.Table
	extent  shuffle.Extent
	err     error
}

func (b *backlog[R]) pending() int { return b.count }

func (b *backlog[R]) full() bool {
	return b.count >= maxPending || b.count >= 4*lowMemoryActive && b.sender.conn.server.lowOnMemory()
}

func (b *backlog[R]) activeLimit() int {
	if b.sender.conn.server.lowOnMemory() {
		return lowMemoryActive
	}
	return maxActive
}

func (b *backlog[R]) add(want *outputs.Want, request R, p purpose, check Check[R]) {
	c := b.sender.conn
	r := &diskRead[R]{backlog: b, want: *want, request: request, purpose: p, check: check, askedAt: c.readAt}
	r.opener = b.sender.handler.Opener(&r.request)
	name, cached := c.server.Cache.Disk(want)
	if !cached {
		name = r.opener.Disk()
	}
	r.part = b.partFor(name, want.Key.Owner.Value().App)
	b.count++
	if len(r.part.waiting) == 0 && len(r.part.active) < b.activeLimit() {
		b.submit(r)
	} else {
		r.part.waiting = append(r.part.waiting, r)
	}
}

func (b *backlog[R]) partFor(name, app string) *diskBacklog[R] {
	// Parts that are empty go, so that the list is no longer than the requests are many.
	b.disks = slices.DeleteFunc(b.disks, func(part *diskBacklog[R]) bool {
		return len(part.active) == 0 && len(part.waiting) == 0
	})
	for _, part := range b.disks {
		if part.disk == name && part.app == app {
			return part
		}
	}
	part := &diskBacklog[R]{disk: name, app: app, queue: b.sender.conn.server.diskQueue(name, app)}
	b.disks = append(b.disks, part)
	return part
}

// submit hands a request to its disk, or fails it if the disk is stuck.
func (b *backlog[R]) submit(r *diskRead[R]) {
	r.ready = false
	r.warmings++
	job, err := r.part.queue.Submit(r.load, b.timeout)
	if err != nil {
		b.count--
		b.sender.handler.Fail(&r.request, err)
		return
	}
	r.job = job
	r.part.active = append(r.part.active, r)
}

// load runs on a worker.
func (r *diskRead[R]) load() {
	c, l := r.backlog.sender.conn, &r.result
	l.request = r.request
	l.file, l.err = c.server.Cache.Load(c.server.untilClose, &r.want, r.opener, &l.table)
	if l.err == nil {
		l.extent, l.err = r.backlog.sender.handler.Locate(&l.request, &l.table)
	}
	if l.err == nil && !r.purpose.measure {
		l.err = l.file.Warm(shuffle.Extent{Offset: l.extent.Offset, Length: min(l.extent.Length, warmBytes)}, r.part.queue)
	}
	if l.err == nil && r.check != nil {
		l.err = r.check(&l.request, l.file, &l.table)
	}
	c.post(r)
}

func (r *diskRead[R]) discard() {
	if r.result.file != nil {
		r.result.file.Release()
		r.result.file = nil
	}
}

func (r *diskRead[R]) deliver() {
	if r.failure != nil {
		r.discard()
		return
	}
	r.ready = true
	r.backlog.ready = append(r.backlog.ready, r)
}

// resume answers the requests that are ready, submits those that wait, and reports
// whether it did any of that.
func (b *backlog[R]) resume() (progressed bool) {
	c := b.sender.conn
	canQueue := func() bool { return !c.out.full() && c.state < stateClosing }
	for len(b.ready) > 0 && canQueue() {
		progressed = true
		r := b.ready[0]
		b.ready[0], b.ready = nil, b.ready[1:]
		i := slices.Index(r.part.active, r)
		r.part.active = slices.Delete(r.part.active, i, i+1)
		c.counters.oldest = min(c.counters.oldest, r.askedAt-c.readAt)
		if b.answer(r) {
			b.count--
		} else {
			b.submit(r)
		}
	}
	for _, part := range b.disks {
		for len(part.waiting) > 0 && len(part.active) < b.activeLimit() && canQueue() {
			progressed = true
			r := part.waiting[0]
			part.waiting[0], part.waiting = nil, part.waiting[1:]
			// Another request's read may have brought its bytes while it waited.
			if r.check == nil && b.sender.sendNow(&r.want, &r.request, r.purpose) {
				b.count--
			} else {
				b.submit(r)
			}
		}
	}
	if b.count == 0 {
		b.disks, b.ready = nil, nil
	}
	return progressed
}

// answer ends a request that is ready, unless its bytes have been evicted again.
func (b *backlog[R]) answer(r *diskRead[R]) bool {
	if r.failure != nil {
		b.sender.handler.Fail(&r.request, r.failure)
		return true
	}
	defer r.discard()
	l := &r.result
	if l.err != nil {
		b.sender.handler.Fail(&l.request, l.err)
		return true
	}
	return b.sender.finish(&r.want, &l.request, r.purpose, l.file, &l.table, l.extent, l.file.Blocking() || r.warmings >= maxWarmings)
}

// expire gives up on the requests that are stuck, and reports whether there were any.
func (b *backlog[R]) expire() bool {
	before := len(b.ready)
	for _, part := range b.disks {
		for _, r := range part.active {
			if r.ready {
				continue
			}
			r.failure = r.job.Stuck(b.timeout)
			if r.failure != nil {
				r.job.Cancel()
				r.ready = true
				b.ready = append(b.ready, r)
			}
		}
	}
	return len(b.ready) > before
}

// close releases what has been delivered. What is with a worker is discarded when
// the worker posts it.
func (b *backlog[R]) close() {
	for _, part := range b.disks {
		for _, r := range part.active {
			r.job.Cancel()
			if r.ready && r.failure == nil {
				r.discard()
			}
		}
	}
}
