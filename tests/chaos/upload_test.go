//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	fillDisk     = "disk: filled under uploads"
	wipeService  = "kill -9: service, and its disk wiped"
	drainService = "service: drained, and replaced by an empty one"

	uploadRefused = "commits rightly refused for a full disk"
	repaired      = "shuffles whose copies were restored"
)

var uploadActions = []faultproxy.Action{faultproxy.Cut, faultproxy.Reset, faultproxy.Stall, faultproxy.Flip}

// newUploadCluster starts services that take uploads. If the test may mount, the
// first has a small disk, and no floor to keep it from filling.
func (r *run) newUploadCluster() *cluster {
	c := r.newCluster("the tracker for uploads", sideTombstoneTTL, "--dir", r.t.TempDir())
	c.route = toUploads
	for i := range serviceCount {
		flags := []string{"--uploads", "--min-free", "0"}
		if i == 1 {
			flags = append(flags, "--portable")
		}
		c.services = append(c.services, r.newService(c, "a service for uploads", flags...))
	}
	small := c.services[0]
	small.kill()
	if err := unix.Mount("tmpfs", small.dir, "tmpfs", 0, "size=96m"); err != nil {
		r.t.Logf("no disk will fill, since the test cannot mount one: %v", err)
	} else {
		c.smallDisk = small.dir
		r.t.Cleanup(func() { testenv.Must(r.t, unix.Unmount(small.dir, unix.MNT_DETACH)) })
	}
	small.start()
	return c
}

func (r *run) lackingUploads() []string {
	faults, events := []string{wipeService, drainService}, []string{repaired}
	for _, action := range uploadActions {
		faults = append(faults, networkFault(toUploads, faultproxy.Fault{Action: action, Direction: faultproxy.Up}))
	}
	if slices.ContainsFunc(r.sides, func(s side) bool { return s.smallDisk != "" }) {
		faults, events = append(faults, fillDisk), append(events, uploadRefused)
	}
	return slices.Concat(r.faults.lacks(faults...), r.events.lacks(events...))
}

// needsSmallDisk picks the outputs whose commit a full disk must fail. A later
// attempt of their maps does not need that disk.
func needsSmallDisk(id shuffle.OutputID) bool { return id.Map%2 == 0 && id.Attempt%2 == 1 }

// uploadScene uploads a shuffle through faults. Under readers, it then loses one
// service with its disk, and drains another. No map may have to run again.
func (d *driver) uploadScene() []step {
	d.uploads = true
	first := d.rng.IntN(serviceCount)
	lost, leaving := d.services[first], d.services[(first+1)%serviceCount]
	return []step{
		d.register, d.uploadThroughFaults, d.checkUploads, d.awaitCopies, d.publish, d.linger,
		d.wipe(lost, wipeService), d.audit, d.declareLost(lost), d.replace(lost), d.awaitCopies, d.count(repaired),
		d.drainUnderReaders(leaving), d.wipe(leaving, drainService), d.replace(leaving), d.audit, d.remove, d.awaitCleared,
	}
}

// uploadThroughFaults runs the maps while connections break at any byte, and a disk fills and empties.
func (d *driver) uploadThroughFaults(ctx context.Context) error {
	for _, s := range d.services {
		defer s.proxy.Disarm()
		for _, i := range d.rng.Perm(len(uploadActions)) {
			within := []int{300, 20 << 10, 1 << 20}[d.rng.IntN(3)] // the handshake, the index or the body
			s.proxy.Arm(faultproxy.Fault{
				Action: uploadActions[i], Direction: faultproxy.Up, After: d.rng.IntN(within), For: time.Duration(1+d.rng.IntN(300)) * time.Millisecond,
			})
		}
		s.proxy.Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: faultproxy.Down, After: d.rng.IntN(600)})
	}
	if d.smallDisk == "" {
		return d.complete(ctx)
	}
	filling, stop := context.WithCancel(ctx)
	var filler sync.WaitGroup
	var fillErr error
	rng := rand.New(rand.NewPCG(d.rng.Uint64(), 0))
	filler.Go(func() { fillErr = d.fillAgainAndAgain(filling, rng) })
	err := d.complete(ctx)
	stop()
	filler.Wait()
	return errors.Join(fillErr, err)
}

// fillAgainAndAgain takes nearly all of the small disk, at moments that fall before and within uploads.
func (d *driver) fillAgainAndAgain(ctx context.Context, rng *rand.Rand) error {
	file, err := os.CreateTemp(d.smallDisk, ".filler")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	for ctx.Err() == nil {
		var disk unix.Statfs_t
		if err := unix.Statfs(d.smallDisk, &disk); err != nil {
			return err
		}
		if unix.Fallocate(int(file.Fd()), 0, 0, int64(disk.Bavail)*disk.Bsize-rng.Int64N(256<<10)) == nil {
			d.faults.add(fillDisk)
		}
		time.Sleep(time.Duration(rng.IntN(1000)) * time.Millisecond)
		if err := file.Truncate(0); err != nil {
			return err
		}
		time.Sleep(time.Duration(rng.IntN(50)) * time.Millisecond)
	}
	return nil
}

// checkUploads looks on the disks: each commit that succeeded has its copies, and no
// broken upload has left a file.
func (d *driver) checkUploads(context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id := range d.acked {
		found := 0
		for _, s := range d.services {
			if _, err := os.Stat(filepath.Join(s.dir, relativePath(id, "index"))); err == nil {
				found++
			}
		}
		if found < 2 {
			return violated("output %v was committed with %d copies of 2", id, found)
		}
	}
	for _, s := range d.services {
		if left, _ := filepath.Glob(filepath.Join(s.dir, ".sluice", "tmp", "*")); len(left) > 0 {
			return pending{fmt.Errorf("uploads have left %v", left)}
		}
	}
	return nil
}

// awaitCopies waits until the tracker has two copies of every map.
func (d *driver) awaitCopies(ctx context.Context) error {
	found, err := d.node.Tracker().Lookup(ctx, tracker.Query{Shuffle: d.id, Partitions: shuffle.Partition(0)})
	if err != nil {
		return err
	}
	for _, source := range found.Sources {
		if len(source.Locations) < 2 {
			return pending{fmt.Errorf("map %d is only at %v", source.Map, source.Locations)}
		}
	}
	return nil
}

// wipe kills a service and deletes all that it stores.
func (d *driver) wipe(s *server, fault string) step {
	return func(context.Context) error {
		s.kill()
		d.faults.add(fault)
		entries, err := os.ReadDir(s.dir)
		for _, entry := range entries {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
		return err
	}
}

func (d *driver) declareLost(s *server) step {
	return func(ctx context.Context) error {
		_, err := d.node.Tracker().RemoveHost(ctx, "", s.proxy.Addr())
		return err
	}
}

func (d *driver) replace(s *server) step {
	return func(context.Context) error {
		s.start()
		d.awaitJoined(s)
		return nil
	}
}

func (d *driver) drainUnderReaders(s *server) step {
	return func(ctx context.Context) error {
		return replica.DrainAt(ctx, s.Addr, mux.Config{Key: key}, func(wire.DrainProgress) {})
	}
}

func (d *driver) count(event string) step {
	return func(context.Context) error {
		d.events.add(event)
		return nil
	}
}
