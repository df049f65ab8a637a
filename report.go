package sluice

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// reportTimeout ends a report. The next read of those copies makes it again.
	reportTimeout = 30 * time.Second
	// reportPatience is how long a failed read waits for its reports.
	reportPatience = 2 * time.Second
	// reportAgainAfter is the pause before a following read repeats a report that failed.
	reportAgainAfter = time.Second
)

// A reporter tells the tracker, in the background, of the copies that one read
// finds lost.
type reporter struct {
	node *Node
	id   ID

	mu     sync.Mutex
	retry  bool // the read waits for lost maps to run again, so its reports must arrive
	queued []*shuffle.BlockError
	idle   chan struct{} // closed when nothing is left to send; nil while that is so
}

// report queues lost copies, and does not block.
func (r *reporter) report(lost []*shuffle.BlockError) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queued = append(r.queued, lost...)
	if r.idle == nil && r.node.background(r.send) {
		r.idle = make(chan struct{})
	}
}

func (r *reporter) send(life context.Context) {
	for lost := r.take(); lost != nil; lost = r.take() {
		ctx, cancel := context.WithTimeout(life, reportTimeout)
		_, err := r.node.tracker.ReportLost(ctx, r.id, lost)
		cancel()
		if err != nil && life.Err() == nil {
			r.node.log.Warn("cannot report lost outputs to the tracker", "shuffle", r.id.String(), "outputs", len(lost), "error", err)
			r.retryLater(life, lost)
		}
	}
}

// retryLater queues a report again after a pause, if the read still depends on it.
func (r *reporter) retryLater(life context.Context, lost []*shuffle.BlockError) {
	r.mu.Lock()
	retry := r.retry
	r.mu.Unlock()
	if !retry {
		return
	}
	select {
	case <-time.After(reportAgainAfter):
		r.report(lost)
	case <-life.Done():
	}
}

func (r *reporter) stopRetrying() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retry = false
}

func (r *reporter) take() []*shuffle.BlockError {
	r.mu.Lock()
	defer r.mu.Unlock()
	lost := r.queued
	r.queued = nil
	if lost == nil {
		close(r.idle)
		r.idle = nil
	}
	return lost
}

// flush waits a moment for the reports to arrive, so that the tracker lists the
// lost maps by the time that the read's error reaches the driver.
func (r *reporter) flush(ctx context.Context) {
	r.mu.Lock()
	idle := r.idle
	r.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(reportPatience):
	case <-ctx.Done():
	}
}
