//go:build linux

package chaos

import (
	"context"
	"errors"
	"maps"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// These steps take a shuffle's first home away from it.

func (d *driver) home() *server { return d.services[d.homes[0]] }

func (d *driver) copy(ctx context.Context) error {
	node, err := d.startNode(ctx, nodeOptions(), d.services[d.spare])
	if err != nil {
		return err
	}
	copied, err := node.Copy(ctx, d.home().proxy.Addr(), shuffle.ShuffleScope(d.id))
	if err == nil && copied.Outputs > 0 {
		d.events.add(copiedNode)
	}
	return errors.Join(err, node.Close())
}

// retire retires the service while a writer adds standby attempts there, and so
// copies again for as long as the tracker finds an output without a copy.
func (d *driver) retire(ctx context.Context) error {
	d.with(func() { d.withdrawn = true })
	var writer errgroup.Group
	attempt := d.nextAttemptAt(0)
	writer.Go(func() error { return d.spawnWriter(ctx, d.rng, d.model, d.rng.Perm(mapCount)[:mapCount/2], attempt) })
	err := d.persist(func(ctx context.Context) error {
		if err := d.copy(ctx); err != nil {
			return err
		}
		_, err := d.node.Tracker().Retire(ctx, d.id.App, d.home().proxy.Addr())
		if errors.Is(err, shuffle.ErrExists) {
			d.events.add("retirements put off for an output without a copy")
			return pending{err}
		}
		return err
	})
	if err == nil {
		d.faults.add(retireService)
	}
	return errors.Join(err, writer.Wait())
}

// writeStandbys gives every map an attempt on the second home.
func (d *driver) writeStandbys(ctx context.Context) error {
	for {
		var lacking []int
		for i := range mapCount {
			if !d.hasAcked(func(id shuffle.OutputID) bool { return id.Map == i && id.Attempt%2 == 1 }) {
				lacking = append(lacking, i)
			}
		}
		if len(lacking) == 0 {
			return nil
		}
		if err := d.spawnWriter(ctx, d.rng, d.model, lacking, d.nextAttemptAt(1)); err != nil {
			return err
		}
	}
}

// loseSilentService silences the service, starts a read that needs it, and declares
// it lost. The service stays silent until that read has ended.
func (d *driver) loseSilentService(ctx context.Context) error {
	d.with(func() { d.withdrawn, d.moved = true, true })
	resume := d.home().silence()
	defer resume()
	q := d.wholeQuery()
	q.node = d.nodes[len(d.nodes)-1] // It cannot read the service's files from its own disk.
	read, err := q.node.Read(ctx, d.id, q.partitions, sluice.ReadOptions{})
	if err != nil {
		return err
	}
	defer read.Close()
	first := read.Attempts()
	if _, err := d.node.Tracker().RemoveHost(ctx, d.id.App, d.home().proxy.Addr()); err != nil {
		return err
	}
	d.faults.add(loseService)
	if err := q.drain(ctx, read); err != nil {
		return err
	}
	if !maps.Equal(first, read.Attempts()) {
		d.events.add(leftSilentService)
	}
	return nil
}

func (d *driver) killHome(context.Context) error {
	d.home().kill()
	return nil
}

func (d *driver) startHome(context.Context) error {
	if len(d.home().outputs(d.id.App)) > 0 {
		d.events.add(returnedWithFiles)
	}
	d.home().start()
	d.awaitJoined(d.home())
	return nil
}
