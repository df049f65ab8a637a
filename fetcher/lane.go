package fetcher

import (
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// busyPause is how long a span waits after a server has answered "busy".
const busyPause = 100 * time.Millisecond

// A lane is one read's traffic with one address, or with the local disk.
type lane struct {
	read *Read
	peer *peer // nil for the local disk

	// Under read.mu.
	staged  []*span
	suspect bool           // it has failed, so other copies are preferred
	metrics AddressMetrics // what the consumer has taken

	// Under peer.mu; for the local disk, under mu.
	mu       sync.Mutex
	queue    queue
	listed   bool // it takes turns at the peer, or has a local goroutine
	closed   bool
	down     error       // it has given up
	round    int         // failures of requests from an earlier round are not counted again
	failures int         // since a span last arrived
	redials  int         // likewise, of those that were not counted
	pause    *time.Timer // set while it waits to retry
	cause    error       // of that wait
	busy     []*span
	busyWait *time.Timer
	inFlight int64
	traffic  AddressMetrics // what the peer has seen
}

func (l *lane) close() {
	if l.peer == nil {
		return
	}
	p := l.peer
	p.mu.Lock()
	l.closed, l.queue, l.busy = true, queue{}, nil
	for _, timer := range []*time.Timer{l.pause, l.busyWait} {
		if timer != nil {
			timer.Stop()
		}
	}
	p.pumpLocked()
	p.mu.Unlock()
	p.fetcher.release(p)
}

// fail returns spans to the read with an error.
func (l *lane) fail(err error, moveOn bool, spans ...*span) {
	for _, s := range spans {
		s.err, s.moveOn = err, moveOn
	}
	l.read.inbox.put(spans...)
}

func (l *lane) retriedLocked() {
	l.traffic.Retries++
	l.peer.total.Retries++
	l.peer.fetcher.totals.retries.Add(1)
}

// againLocked has spans asked for once more, before any others.
func (l *lane) againLocked(spans ...*span) {
	switch {
	case l.closed:
	case l.down != nil || l.cause != nil:
		l.addLocked(spans)
	default:
		l.queue.pushFront(spans)
		l.peer.listLocked(l)
	}
}

// brokeLocked handles the failure of a request of the given round. worked says
// that its connection had carried answers, and so may just have gone stale.
func (l *lane) brokeLocked(err error, round int, worked bool, unanswered []*span) {
	l.againLocked(unanswered...)
	if l.closed || l.down != nil || round != l.round {
		return
	}
	l.round++
	options := &l.peer.fetcher.options
	switch {
	case !mux.Passing(err):
		l.down = err
	case worked && l.redials < options.ConnectionsPerAddress:
		l.redials++
		l.retriedLocked()
		return
	case l.failures < options.Retries:
		l.failures++
		l.retriedLocked()
		l.pauseLocked(err)
		return
	case shuffle.KindOf(err) == shuffle.ErrUnavailable:
		l.down = shuffle.ErrLost.Errorf("its node is out of reach after %d retries: %w", l.failures, err)
	default:
		l.down = err
	}
	l.fail(l.down, false, l.queue.all()...)
	l.queue = queue{}
}

// pauseLocked waits before the next try. Spans with another copy go there now.
func (l *lane) pauseLocked(err error) {
	p := l.peer
	options := &p.fetcher.options
	if time.Since(p.warned) > time.Second {
		p.warned = time.Now()
		options.Logger.Warn("fetch failed, and will be retried", "addr", p.addr, "retry", l.failures, "wait", options.RetryWait, "error", err)
	}
	l.cause = err
	waiting := l.queue.all()
	l.queue = queue{}
	l.addLocked(waiting)
	l.pause = time.AfterFunc(options.RetryWait, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		l.pause, l.cause = nil, nil
		p.listLocked(l)
		p.pumpLocked()
	})
}

// addLocked queues spans, but for those that should not wait for this lane.
func (l *lane) addLocked(spans []*span) {
	switch {
	case l.down != nil:
		l.fail(l.down, false, spans...)
	case l.cause == nil:
		l.queue.push(spans...)
	default:
		for _, s := range spans {
			if s.impatient {
				l.fail(l.cause, true, s)
			} else {
				l.queue.push(s)
			}
		}
	}
}

// busyLocked has a span wait a moment, while the lane goes on with others.
func (l *lane) busyLocked(s *span) {
	p := l.peer
	options := &p.fetcher.options
	if s.busySince.IsZero() {
		s.busySince = time.Now()
	}
	if s.impatient || time.Since(s.busySince) > options.Timeout+time.Duration(options.Retries)*options.RetryWait {
		l.fail(s.err, s.impatient, s)
		return
	}
	s.err = nil
	if l.busy = append(l.busy, s); l.busyWait != nil || l.closed {
		return
	}
	l.retriedLocked()
	l.busyWait = time.AfterFunc(busyPause, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		l.againLocked(l.busy...)
		l.busy, l.busyWait = nil, nil
		p.pumpLocked()
	})
}
