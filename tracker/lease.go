package tracker

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	minLeaseTerm = time.Second
	// leaseTick is how often the tracker looks for leases that have run out.
	leaseTick = 200 * time.Millisecond
	// leaseStall is a gap between two ticks which shows that the tracker itself
	// stood still, and so could hear no renewals.
	leaseStall = 3 * leaseTick
)

// A Lease keeps an app alive for as long as its holder lives.
type Lease struct {
	client  *Client
	request wire.TrackerLease
	stop    context.CancelFunc
	done    chan struct{}
	err     error // set before done is closed
}

// Lease puts an app under a lease, and renews it in the background until the
// client is closed. Once the tracker has heard no renewal for term, it removes
// the app as [Client.RemoveApp] does. Until then, Options.Expiry spares the app's
// shuffles. The context covers only this call.
//
// The term is at least a second; make it longer than any pause or network fault
// that the holder should survive. A restart of the tracker starts it afresh. A
// driver that restarts within the term keeps its app by taking the lease again.
func (c *Client) Lease(ctx context.Context, app string, term time.Duration) (*Lease, error) {
	if err := shuffle.ValidateApp(app); err != nil {
		return nil, err
	}
	if term < minLeaseTerm {
		return nil, shuffle.ErrInvalid.Errorf("a lease of %v; the shortest is %v", term, minLeaseTerm)
	}
	l := &Lease{client: c, request: wire.TrackerLease{App: app, Millis: term.Milliseconds()}, done: make(chan struct{})}
	var reply wire.TrackerLeaseReply
	if err := c.call(ctx, wire.KindTrackerLease, &l.request, &reply); err != nil {
		return nil, err
	}
	l.request.Epoch = reply.Epoch
	renewing, stop := context.WithCancel(c.life)
	l.stop = stop
	c.leasesMu.Lock()
	defer c.leasesMu.Unlock()
	if c.life.Err() != nil {
		return nil, errClientClosed()
	}
	c.leases.Go(func() {
		defer close(l.done)
		defer stop()
		l.err = l.renew(renewing, min(term/5, maxHold))
	})
	return l, nil
}

// renew goes on through every fault, until ctx ends or the app is removed.
func (l *Lease) renew(ctx context.Context, every time.Duration) error {
	for l.client.pause(ctx, every) == nil {
		// A renewal under way is not cancelled, or it could arrive after a release.
		var reply wire.TrackerLeaseReply
		err := l.client.Call(l.client.life, wire.KindTrackerLease, &l.request, &reply)
		if errors.Is(err, shuffle.ErrRemoved) {
			return err
		}
	}
	return shuffle.ErrClosed.Errorf("the lease on app %s is no longer renewed", l.request.App)
}

// Done is closed when the lease is no longer renewed.
func (l *Lease) Done() <-chan struct{} { return l.done }

// Err is nil until Done is closed. Then it is [shuffle.ErrRemoved] if the app was
// removed or the lease ran out, and otherwise [shuffle.ErrClosed].
func (l *Lease) Err() error {
	select {
	case <-l.done:
		return l.err
	default:
		return nil
	}
}

// Release ends the lease and keeps the app, which then stays until it is removed.
func (l *Lease) Release(ctx context.Context) error {
	l.stop()
	select {
	case <-l.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	return l.client.call(ctx, wire.KindTrackerLease, &wire.TrackerLease{App: l.request.App, Epoch: l.request.Epoch}, nil)
}

// endLeasesUntilClosed removes the apps whose leases run out. It sleeps while
// there are no leases.
func (r *Registry) endLeasesUntilClosed() {
	var tick <-chan time.Time
	last := time.Now()
	for {
		select {
		case <-r.closing:
			return
		case <-r.leased:
			if tick == nil {
				last, tick = time.Now(), time.After(leaseTick)
			}
			continue
		case <-tick:
		}
		var ended []string
		tick = nil
		stalled := !r.diskKeepsUp()
		_, _ = r.apply(func(now time.Time) error { // It fails only after Close.
			if stalled || now.Sub(last) > leaseStall {
				r.state.RestartLeases(now)
			}
			last, ended = now, r.state.EndLeases(now)
			if r.state.Leases() > 0 {
				tick = time.After(leaseTick)
			}
			return nil
		})
		for _, app := range ended {
			r.log.Info("removed an app whose lease ran out", "app", app)
		}
	}
}

// noteLease starts the ticks of endLeasesUntilClosed.
func (r *Registry) noteLease() {
	select {
	case r.leased <- struct{}{}:
	default:
	}
}

// diskKeepsUp reports whether the changes so far are stored, or soon. Renewals wait
// for that like any change, so a disk that hangs or fails holds them up.
func (r *Registry) diskKeepsUp() bool {
	ctx, cancel := context.WithTimeout(context.Background(), leaseStall)
	defer cancel()
	return r.awaitStored(ctx, math.MaxUint64) == nil
}
