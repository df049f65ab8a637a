//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A driver plays one scene, as an engine would.
type driver struct {
	*run
	*model
	slot     int
	node     *sluice.Node
	rng      *rand.Rand
	attempts int64

	holder    *child           // of the app's lease
	held      *child           // a writer that has yet to commit
	restarted string           // the fault that began this run of the job, if any
	undeleted *model           // an earlier run that nobody has removed
	noted     []shuffle.Source // the outputs that the tracker had before it forgot them
}

// drive plays scenes one after another, showing each shuffle to the readers in a slot.
func (r *run) drive(slot int, c *cluster, next func() scene) {
	defer r.end()
	for r.going() {
		n := int(r.names.Add(1))
		d := &driver{run: r, model: newModel(c, contents(r.seed), n), slot: slot, node: c.nodes[slot%len(c.nodes)], rng: r.random(driverStream, n)}
		if err := d.play(next()); err != nil && !errors.Is(err, errStopped) {
			r.fail("the driver of %v: %v", d.id, err)
			return
		}
		r.events.add("shuffles written, read whole and removed")
	}
}

func (d *driver) play(s scene) error {
	defer func() {
		for _, c := range []*child{d.holder, d.held} {
			if c != nil {
				c.kill()
			}
		}
	}()
	for i, step := range s(d) {
		if err := d.persist(step); err != nil {
			return fmt.Errorf("step %d: %w", i, err)
		}
	}
	return nil
}

// pending is the error of a step that waits for something which has to come.
type pending struct{ error }

// persist repeats a step for as long as it is pending or its errors are explained.
func (d *driver) persist(step step) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), hang)
	defer cancel()
	for {
		err := step(ctx)
		_, waiting := errors.AsType[pending](err)
		if err == nil || ctx.Err() != nil || !waiting && !d.explains(err) {
			return err
		}
		if d.t.Failed() {
			return errStopped
		}
		time.Sleep(pollEvery)
	}
}

func (d *driver) register(ctx context.Context) error {
	err := d.node.Register(ctx, d.id, mapCount, partitionCount)
	switch {
	case errors.Is(err, shuffle.ErrExists): // the answer to an earlier try was lost
		return nil
	case errors.Is(err, shuffle.ErrRemoved) && d.reused: // the name is still taken
		return pending{err}
	}
	return err
}

func (d *driver) publish(context.Context) error {
	d.slots[d.slot].Store(d.model)
	return nil
}

// nextAttemptAt returns a new attempt number that belongs on the first or second home.
func (d *driver) nextAttemptAt(home int64) int64 {
	d.attempts++
	if d.attempts%2 != home {
		d.attempts++
	}
	return d.attempts
}

// complete runs writers until no map is missing.
func (d *driver) complete(ctx context.Context) error {
	for {
		missing, err := d.node.Tracker().Missing(ctx, d.id)
		if err != nil || len(missing) == 0 {
			return err
		}
		if d.hasAcked(func(id shuffle.OutputID) bool { return slices.Contains(missing, id.Map) }) {
			if !d.lossy {
				return violated("the tracker lacks maps %v, and had acknowledged one of them", missing)
			}
			d.events.add(ranAgain)
		}
		d.attempts++
		d.rng.Shuffle(len(missing), func(i, j int) { missing[i], missing[j] = missing[j], missing[i] })
		if err := d.spawnWriter(ctx, d.rng, d.model, missing[:min(len(missing), mapCount/2)], d.attempts); err != nil {
			return err
		}
	}
}

func (d *driver) linger(context.Context) error {
	d.pause(time.Duration(d.rng.IntN(1500)) * time.Millisecond)
	return nil
}

func (d *driver) damage(fault string) step {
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
	path := d.path(id, "data")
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

func (d *driver) wholeQuery() *query {
	return &query{run: d.run, model: d.model, node: d.node, rng: d.rng, maps: shuffle.Range{End: mapCount}, partitions: shuffle.Range{End: partitionCount}}
}

// audit reads the whole shuffle. Whatever has happened, that must come to succeed.
func (d *driver) audit(ctx context.Context) error {
	if err := d.complete(ctx); err != nil {
		return err
	}
	q := d.wholeQuery()
	q.options.ReportLost = d.lossy
	err := q.blocks(ctx)
	if err != nil && !passing(err) {
		d.events.add(refused + shuffle.KindOf(err).Name())
	}
	return err
}

func (d *driver) remove(ctx context.Context) error {
	return d.removeBy(func() error { return d.node.Remove(ctx, d.id) })
}

func (d *driver) removeApp(ctx context.Context) error {
	return d.removeBy(func() error { return d.node.RemoveApp(ctx, d.id.App) })
}

func (d *driver) removeBy(call func() error) error {
	d.beginRemoval()
	if err := call(); err != nil {
		return err
	}
	d.with(func() { d.removed = true })
	return nil
}
