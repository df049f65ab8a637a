//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// These steps end drivers and trackers, and start them again.

const leaseTerm = 4 * time.Second

// errStopped ends a scene early, once the run is over and nothing is left to remove.
var errStopped = errors.New("the run is over")

// restart begins a new run of the job. It has the old name and the old attempt
// numbers, and other bytes.
func (d *driver) restart(fault string) step {
	return func(context.Context) error {
		if !d.going() && fault == restartStored {
			return errStopped
		}
		d.with(func() { d.superseded = true })
		if fault == restartUnstored {
			d.undeleted = d.model // No removal was asked for, so its files have to stay.
		}
		d.model, d.attempts, d.restarted = d.nextRun(), 0, fault
		return nil
	}
}

// holdWriter starts a writer on the first home, which stops just before it commits.
func (d *driver) holdWriter(ctx context.Context) (err error) {
	j := d.newJob(d.rng.Perm(mapCount)[:3], d.nextAttemptAt(0))
	j.Role = heldRole
	d.held, err = d.startChild(ctx, j)
	return err
}

func (d *driver) releaseHeld(context.Context) error { return d.held.release() }

// checkRefused fails unless every commit of the held writer was refused.
func (d *driver) checkRefused(who string) step {
	return func(ctx context.Context) error {
		outcomes, err := d.held.wait(ctx)
		d.held = nil
		if err != nil {
			return err
		}
		allowed := []string{shuffle.ErrLost.Name()}
		if who == straggler {
			allowed = append(allowed, shuffle.ErrRemoved.Name(), shuffle.ErrExists.Name())
		}
		for _, outcome := range outcomes {
			if !slices.Contains(allowed, outcome) {
				return violated("the commit of a %s ended as: %s", who, outcome)
			}
			d.events.add(commitRefused(who, outcome))
		}
		if who == straggler {
			d.faults.add(d.restarted)
		}
		return nil
	}
}

func commitRefused(who, kind string) string {
	return fmt.Sprintf("commits of a %s refused as %s", who, kind)
}

// restartTracker keeps the tracker of a side cluster down for a time, and then waits
// for the running services to join it.
func (d *driver) restartTracker(fault string, down time.Duration) step {
	return func(context.Context) error {
		d.tracker.kill()
		d.pause(down)
		d.tracker.start()
		d.awaitJoined(slices.DeleteFunc(slices.Clone(d.services), (*server).Exited)...)
		d.faults.add(fault)
		return nil
	}
}

// forget restarts a tracker that stores nothing.
func (d *driver) forget(ctx context.Context) error {
	d.with(func() { d.forgotten = true })
	return d.restartTracker(killUnstored, 0)(ctx)
}

// noteOutputs remembers the current outputs, to vouch for them later.
func (d *driver) noteOutputs(ctx context.Context) error {
	found, err := d.node.Tracker().Lookup(ctx, tracker.Query{Shuffle: d.id, Partitions: shuffle.Partition(0)})
	if err == nil {
		d.noted = found.Sources
	}
	return err
}

// announce has to restore every map, although the services also hold a dead run's outputs.
func (d *driver) announce(ctx context.Context) error {
	_, err := d.node.Announce(ctx, d.id, func(info shuffle.OutputInfo) bool { return info.Content == d.noted[info.ID.Map].Content })
	if err != nil {
		return err
	}
	missing, err := d.node.Tracker().Missing(ctx, d.id)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		return pending{fmt.Errorf("maps %v were not announced", missing)}
	}
	d.events.add(announced)
	return nil
}

// lease starts the process that holds the app's lease. Its connection is spared the
// network's faults, since enough of them in a row would rightly end the lease.
func (d *driver) lease(ctx context.Context) (err error) {
	d.holder, err = d.startChild(ctx, job{Role: leaseRole, App: d.id.App, Tracker: d.tracker.leaseProxy.Addr()})
	return err
}

// die kills the holder of the lease.
func (d *driver) die(context.Context) error {
	d.beginRemoval()
	d.holder.kill()
	d.holder = nil
	d.faults.add(killDriver)
	return nil
}

func (d *driver) idle(ctx context.Context) error {
	d.pause(leaseTerm + leaseTerm/8)
	err := d.checkKept(ctx)
	if err == nil && d.going() {
		d.events.add(idledPastLease)
	}
	return err
}
