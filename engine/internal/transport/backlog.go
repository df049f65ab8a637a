package transport

import (
	"context"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// maxActive bounds one connection's requests with one disk's workers, each of
	// which holds a descriptor and has had its bytes read ahead.
	maxActive     = 64
	maxPending    = 4096 // requests of one connection that wait for disks
	crowdedActive = 4
	jobCost       = 384
)

// cold is the part of a Sender that holds the requests that wait for disks.
type cold[R any] struct {
	lanes   []*lane[R]
	ready   []*job[R] // back from workers, or given up on
	pending int
}

// A lane is one connection's requests to one disk.
type lane[R any] struct {
	name    string
	disk    *disk
	waiting []*job[R]
	active  []*job[R] // with workers, or ready
	batch   []task    // active, and not yet handed over
	moved   time.Duration
	latest  time.Duration // the latest start of a job that has come back
}

// A job belongs to a worker from submit until it is delivered, but for taken.
type job[R any] struct {
	sender  *Sender[R]
	lane    *lane[R]
	want    outputs.Want
	request R
	check   func(*R, *outputs.File, shuffle.Extent) error
	asked   time.Duration
	started time.Duration // when it became active
	retry   bool          // others' reads may have warmed it while it waited

	original R           // the request, for Fail while a worker has the other
	dropped  atomic.Bool // answered or forgotten without its worker
	back     bool
	file     *outputs.File
	extent   shuffle.Extent
	err      error
}

// Pending returns how many requests are not yet answered.
func (s *Sender[R]) Pending() int { return s.pending }

func (s *Sender[R]) room() bool {
	return s.pending < maxPending && (s.pending < 4*crowdedActive || !s.conn.Crowded())
}

func (s *Sender[R]) postpone(want *outputs.Want, r R, check func(*R, *outputs.File, shuffle.Extent) error) {
	c := s.conn
	j := &job[R]{sender: s, want: *want, request: r, original: r, check: check, asked: c.readAt}
	name, cached := c.server.Cache.Disk(want)
	if !cached {
		name = s.handler.Disk(&j.request)
	}
	i := slices.IndexFunc(s.lanes, func(l *lane[R]) bool { return l.name == name })
	if i < 0 {
		i, s.lanes = len(s.lanes), append(s.lanes, &lane[R]{name: name, disk: c.server.disk(name), moved: c.now})
	}
	j.lane = s.lanes[i]
	s.pending++
	if len(j.lane.waiting) == 0 && len(j.lane.active) < s.window() {
		s.activate(j)
	} else {
		j.retry = check == nil
		j.lane.waiting = append(j.lane.waiting, j)
	}
}

func (s *Sender[R]) window() int {
	if s.conn.Crowded() {
		return crowdedActive
	}
	return maxActive
}

func (s *Sender[R]) activate(j *job[R]) {
	if j.lane.disk.hopeless(s.conn.now, s.patience) {
		s.pending--
		s.handler.Fail(&j.original, busy(j.lane.name))
		return
	}
	j.started = s.conn.now
	j.lane.active, j.lane.batch = append(j.lane.active, j), append(j.lane.batch, j)
}

func busy(disk string) error {
	return shuffle.ErrBusy.Errorf("disk %q is not keeping up", disk)
}

// submit hands the new jobs to their disks together.
func (s *Sender[R]) submit() {
	if s.pending == 0 {
		s.lanes, s.ready = nil, nil
	}
	for _, l := range s.lanes {
		if len(l.batch) > 0 {
			l.disk.add(l.batch...)
			clear(l.batch)
			l.batch = l.batch[:0]
		}
	}
}

func (j *job[R]) begin() {
	if j.dropped.Load() {
		return
	}
	server, handler := j.sender.conn.server, j.sender.handler
	j.file, j.err = server.Cache.Load(server.life, &j.want, j.lane.name, func(ctx context.Context) (*os.File, *shuffle.Index, error) {
		return handler.Open(ctx, &j.request)
	})
	if j.err == nil {
		j.extent, j.err = handler.Locate(&j.request, j.file.Table)
	}
	if j.err == nil {
		j.file.ReadAhead(j.first())
	}
}

func (j *job[R]) first() shuffle.Extent {
	return shuffle.Extent{Offset: j.extent.Offset, Length: min(j.extent.Length, warmBytes)}
}

func (j *job[R]) finish() {
	if j.dropped.Load() {
		j.discard()
		return
	}
	if j.err == nil {
		j.err = j.file.Warm(j.first())
	}
	if j.err == nil && j.check != nil {
		j.err = j.check(&j.request, j.file, j.extent)
	}
	j.sender.conn.post(j)
}

func (j *job[R]) discard() {
	if j.file != nil {
		j.file.Release()
		j.file = nil
	}
}

func (j *job[R]) deliver() {
	if j.dropped.Load() {
		j.discard()
		return
	}
	j.back, j.lane.moved, j.lane.latest = true, j.sender.conn.now, max(j.lane.latest, j.started)
	j.sender.ready = append(j.sender.ready, j)
}

// resume answers the requests that are ready, starts those that wait, and
// reports whether it did any of that.
func (s *Sender[R]) resume() (progressed bool) {
	c := s.conn
	room := func() bool { return c.out.room() && c.state < stateClosing }
	for ; len(s.ready) > 0 && room(); progressed = true {
		j := s.ready[0]
		s.ready[0], s.ready = nil, s.ready[1:]
		s.pending--
		if i := slices.Index(j.lane.active, j); i >= 0 {
			j.lane.active = slices.Delete(j.lane.active, i, i+1)
		}
		c.usage.oldest = min(c.usage.oldest, j.asked-c.readAt)
		switch {
		case !j.back:
			s.handler.Fail(&j.original, busy(j.lane.name))
			continue
		case j.err != nil:
			s.handler.Fail(&j.request, j.err)
		default:
			s.emit(&j.want, &j.request, j.file, j.extent, true)
		}
		j.discard()
	}
	for _, l := range s.lanes {
		for ; len(l.waiting) > 0 && len(l.active) < s.window() && room(); progressed = true {
			j := l.waiting[0]
			l.waiting[0], l.waiting = nil, l.waiting[1:]
			s.pending--
			if !j.retry || !s.sendNow(&j.want, &j.request) {
				s.pending++
				s.activate(j)
			}
		}
	}
	return progressed
}

// expire gives up on the lanes whose disks have returned nothing for too long,
// and on the jobs that much later ones have overtaken. It reports whether there
// were any.
func (s *Sender[R]) expire() bool {
	before := len(s.ready)
	for _, l := range s.lanes {
		for _, j := range l.active {
			if l.latest-j.started > s.patience {
				s.giveUp(j)
			}
		}
		if !slices.ContainsFunc(l.active, func(j *job[R]) bool { return !j.back }) {
			l.moved = s.conn.now
		}
		if s.conn.now-l.moved <= s.patience {
			continue
		}
		for _, j := range slices.Concat(l.active, l.waiting) {
			s.giveUp(j)
		}
		l.waiting, l.moved = nil, s.conn.now
	}
	return len(s.ready) > before
}

func (s *Sender[R]) giveUp(j *job[R]) {
	if !j.back && !j.dropped.Swap(true) {
		s.ready = append(s.ready, j)
	}
}

func (s *Sender[R]) close() {
	for _, l := range s.lanes {
		for _, j := range l.active {
			if j.dropped.Store(true); j.back {
				j.discard()
			}
		}
	}
}
