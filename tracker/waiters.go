package tracker

import (
	"context"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	// maxHold is the longest that a wait's answer is held back.
	maxHold = 10 * time.Second
	// How many waits from the network are held back, in all and for one peer. Each
	// fills one of the engine's places for calls, and the adds that they wait for
	// need those too. Further waits are answered at once, and their clients poll.
	maxParked       = 2048
	maxParkedByPeer = 128
)

// waiters are the calls that wait for one shuffle.
type waiters struct {
	calls int
	news  chan struct{} // closed when the shuffle is complete or removed
}

// wait answers a long poll.
func (r *Registry) wait(ctx context.Context, m *wire.TrackerWait, peer string) (*wire.TrackerWaitReply, error) {
	if w := r.park(m.Shuffle, peer); w != nil {
		hold := time.NewTimer(time.Duration(min(m.Millis, maxHold.Milliseconds())) * time.Millisecond)
		select {
		case <-w.news:
		case <-hold.C:
		case <-r.closing:
		case <-ctx.Done():
		}
		hold.Stop()
		r.unpark(m.Shuffle, w, peer)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	reply := new(wire.TrackerWaitReply)
	return reply, r.view(ctx, m.Shuffle, func() (err error) {
		reply.Complete, err = r.state.Complete(m.Shuffle, time.Now())
		return err
	})
}

// park joins the waiters for a shuffle, or returns nil if the call is not to wait.
func (r *Registry) park(id shuffle.ID, peer string) *waiters {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.settledLocked(id, time.Now()) || peer != "" && (r.parked >= maxParked || r.parkedBy[peer] >= maxParkedByPeer) {
		return nil
	}
	w := r.waiters[id]
	if w == nil {
		w = &waiters{news: make(chan struct{})}
		r.waiters[id] = w
	}
	w.calls++
	r.countLocked(peer, 1)
	return w
}

func (r *Registry) unpark(id shuffle.ID, w *waiters, peer string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.countLocked(peer, -1)
	if w.calls--; w.calls == 0 && r.waiters[id] == w {
		delete(r.waiters, id)
	}
}

func (r *Registry) countLocked(peer string, n int) {
	if peer == "" {
		return
	}
	r.parked += n
	if r.parkedBy[peer] += n; r.parkedBy[peer] == 0 {
		delete(r.parkedBy, peer)
	}
}

func (r *Registry) settledLocked(id shuffle.ID, now time.Time) bool {
	complete, err := r.state.Complete(id, now)
	return complete || err != nil
}

func (r *Registry) wakeLocked(now time.Time) {
	for id, w := range r.waiters {
		if r.settledLocked(id, now) {
			close(w.news)
			delete(r.waiters, id)
		}
	}
}
