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
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A driver takes one shuffle from registration to removal, as an engine would.
type driver struct {
	*run
	*model
	node     *sluice.Node
	rng      *rand.Rand
	attempts int64
}

// drive runs shuffles one after another, showing each to the readers in a slot.
func (r *run) drive(slot int) {
	for n := slot; r.going(); n += len(r.slots) {
		d := &driver{run: r, model: newModel(contents(r.seed), n), node: r.nodes[slot], rng: r.random(driverStream, n)}
		publish := func(context.Context) error { r.slots[slot].Store(d.model); return nil }
		steps := []func(context.Context) error{d.register, d.complete, publish, d.copy, d.linger, d.retire, d.linger, d.audit, d.remove}
		if d.lossy {
			steps = []func(context.Context) error{d.register, d.complete, publish, d.damage(flipOnDisk), d.linger, d.audit, d.damage(deleteFile), d.linger, d.audit, d.remove}
		}
		for _, step := range steps {
			if err := d.persist(step); err != nil {
				r.fail("the driver of %v: %v", d.id, err)
				return
			}
		}
		r.events.add("shuffles written, read whole and removed")
	}
}

// persist repeats a step for as long as its errors are explained.
func (d *driver) persist(step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), hang)
	defer cancel()
	for {
		if err := step(ctx); err == nil || !d.explains(err) || ctx.Err() != nil {
			return err
		}
	}
}

func (d *driver) register(ctx context.Context) error {
	err := d.node.Register(ctx, d.id, mapCount, partitionCount)
	if errors.Is(err, shuffle.ErrExists) { // the answer to an earlier try was lost
		return nil
	}
	return err
}

// complete runs writers until no map is missing.
func (d *driver) complete(ctx context.Context) error {
	for {
		missing, err := d.node.Tracker().Missing(ctx, d.id)
		if err != nil || len(missing) == 0 {
			return err
		}
		d.with(func() {
			if i := slices.IndexFunc(missing, func(i int) bool { return d.acked[i] }); i >= 0 && !d.lossy {
				err = violated("the tracker forgot map %d, which it had acknowledged", missing[i])
			} else if i >= 0 {
				d.events.add(ranAgain)
			}
		})
		if err != nil {
			return err
		}
		d.attempts++
		d.rng.Shuffle(len(missing), func(i, j int) { missing[i], missing[j] = missing[j], missing[i] })
		maps, at := missing[:min(len(missing), mapCount/2)], d.services[d.homes[d.attempts%2]]
		if err := d.spawnWriter(ctx, d.rng, d.model, maps, d.attempts, at); err != nil {
			return err
		}
	}
}

func (d *driver) linger(context.Context) error {
	d.pause(time.Duration(d.rng.IntN(1500)) * time.Millisecond)
	return nil
}

func (d *driver) copy(ctx context.Context) error {
	copied, err := d.nodes[d.spare].Copy(ctx, d.services[d.homes[0]].proxy.Addr(), shuffle.ShuffleScope(d.id))
	if err == nil && copied.Outputs > 0 {
		d.events.add(copiedNode)
	}
	return err
}

// retire withdraws the service that was copied.
func (d *driver) retire(ctx context.Context) error {
	_, err := d.node.Tracker().RemoveHost(ctx, d.id.App, d.services[d.homes[0]].proxy.Addr())
	return err
}

func (d *driver) damage(fault string) func(context.Context) error {
	return func(ctx context.Context) error { return d.spoil(ctx, fault) }
}

// spoil deletes a data file that readers use, or flips a byte in it.
func (d *driver) spoil(ctx context.Context, fault string) error {
	found, err := d.node.Read(ctx, d.id, sluice.Partition(0), sluice.ReadOptions{})
	if err != nil {
		return errors.Join(err, d.complete(ctx))
	}
	_ = found.Close()
	i := d.rng.IntN(mapCount)
	id := d.id.Output(i, found.Attempts()[i])
	d.with(func() { d.damaged[id] = true })
	path := filepath.Join(d.services[d.homes[id.Attempt%2]].dir, id.App, fmt.Sprint("shuffle_", id.Shuffle),
		fmt.Sprintf("shuffle_%d_%d_%d.data", id.Shuffle, id.Map, id.Attempt))
	if fault == deleteFile {
		d.faults.add(deleteFile)
		return os.Remove(path)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	var b [1]byte
	if _, err := file.ReadAt(b[:], 0); err != nil {
		return err
	}
	d.faults.add(flipOnDisk)
	_, err = file.WriteAt([]byte{^b[0]}, 0)
	return err
}

// audit reads the whole shuffle. Whatever has happened, that must come to succeed.
func (d *driver) audit(ctx context.Context) error {
	if err := d.complete(ctx); err != nil {
		return err
	}
	q := query{model: d.model, node: d.node, rng: d.rng, maps: shuffle.Range{End: mapCount}, partitions: shuffle.Range{End: partitionCount}}
	q.options.ReportLost = d.lossy
	err := q.blocks(ctx)
	if err != nil && !passing(err) {
		d.events.add(refused + shuffle.KindOf(err).Name())
	}
	return err
}

func (d *driver) remove(ctx context.Context) error {
	d.with(func() { d.removing = true })
	if err := d.node.Remove(ctx, d.id); err != nil {
		return err
	}
	d.with(func() { d.removed = true })
	// The tracker does not know of a retired service, nor of what killed writers
	// committed and never registered.
	for _, s := range d.services {
		if _, err := d.node.Fetcher().Remove(ctx, s.proxy.Addr(), shuffle.ShuffleScope(d.id)); err != nil {
			return err
		}
	}
	return nil
}
