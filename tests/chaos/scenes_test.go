//go:build linux

package chaos

import (
	"context"
	"slices"
)

// A step is one action of a driver. It is repeated after an error that a fault explains.
type step func(context.Context) error

// A scene is the life of one shuffle's name.
type scene func(*driver) []step

// mainScenes take turns on the main cluster.
var mainScenes = []scene{
	(*driver).leasedRestartScene, (*driver).damageScene, (*driver).retireScene, (*driver).standbyScene, (*driver).followScene,
	(*driver).abandonScene, (*driver).retireScene, (*driver).restartScene, (*driver).damageScene, (*driver).retireScene,
}

// opening writes a shuffle and shows it to the readers.
func (d *driver) opening() []step { return []step{d.register, d.complete, d.publish} }

// closing checks that all of a shuffle is still there.
func (d *driver) closing() []step { return []step{d.linger, d.audit, d.checkKept} }

// rerun starts a new run under the old name, and has the stragglers of the dead
// run commit while the new one writes.
func (d *driver) rerun() []step {
	return []step{d.register, d.releaseHeld, d.complete, d.publish, d.checkRefused(straggler)}
}

func (d *driver) damageScene() []step {
	d.lossy = true
	return slices.Concat(d.opening(), []step{d.damage(flipOnDisk), d.linger, d.audit, d.damage(deleteFile)}, d.closing(), []step{d.remove})
}

// retirement copies a service and retires it, under readers and writers.
func (d *driver) retirement() []step {
	return []step{d.copy, d.linger, d.holdWriter, d.retire, d.releaseHeld, d.checkRefused(retiredWriter)}
}

func (d *driver) retireScene() []step {
	return slices.Concat(d.opening(), d.retirement(), d.closing(), []step{d.remove})
}

func (d *driver) standbyScene() []step {
	return slices.Concat(d.opening(), []step{d.writeStandbys, d.linger, d.loseSilentService}, d.closing(), []step{d.remove})
}

// restartScene has a new driver remove what a dead one left, and use its name.
func (d *driver) restartScene() []step {
	return slices.Concat(d.opening(), []step{d.holdWriter}, d.closing(),
		[]step{d.remove, d.restart(restartStored)}, d.rerun(), d.closing(), []step{d.remove})
}

func (d *driver) leasedRestartScene() []step {
	return slices.Concat([]step{d.lease}, d.opening(), []step{d.holdWriter}, d.closing(),
		[]step{d.die, d.removeApp, d.restart(restartStored), d.lease}, d.rerun(), d.closing(), []step{d.die})
}

// abandonScene leaves the removal to the lease.
func (d *driver) abandonScene() []step {
	return slices.Concat([]step{d.lease}, d.opening(), d.closing(), []step{d.die})
}

// absenceScene removes a shuffle while a retired service is down. The service has
// to delete the files by itself, on the word of a tracker that has restarted since.
func (d *driver) absenceScene() []step {
	return slices.Concat(d.opening(), d.retirement(), []step{d.holdWriter, d.killHome}, d.closing(),
		[]step{d.remove, d.restartTracker(removedWhileDown, 0), d.startHome, d.awaitCleared, d.restart(restartStored)},
		d.rerun(), d.closing(), []step{d.remove, d.awaitCleared})
}

// amnesiaScene has a tracker without stored state forget a shuffle twice. The first
// time, the driver restarts too. The second time, it announces its outputs again.
func (d *driver) amnesiaScene() []step {
	return slices.Concat(d.opening(), []step{d.holdWriter}, d.closing(),
		[]step{d.forget, d.restart(restartUnstored)}, d.rerun(), d.closing(),
		[]step{d.noteOutputs, d.forget, d.register, d.announce}, d.closing(), []step{d.remove, d.awaitCleared})
}

// idleScene leaves a leased app unused for longer than the lease's term and the
// tracker's expiry, both while the tracker is down and while it is up.
func (d *driver) idleScene() []step {
	return slices.Concat([]step{d.lease, d.register, d.complete, d.restartTracker(downPastLease, leaseTerm), d.idle, d.publish},
		d.closing(), []step{d.die, d.awaitCleared})
}
