package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/tracker"
)

const (
	// scanSlots is how many scans a worker runs at once. Joins take no slot: they wait
	// for scans, so they must never keep one from running.
	scanSlots   = 2
	sampleMaps  = 6 // of the orders, that the plan waits for
	maxAttempts = 8
)

// A driver schedules the query's tasks.
type driver struct {
	node     *sluice.Node
	workers  []*worker          // that live
	scans    map[string]*worker // that are running, by name
	joins    map[string]*worker // likewise
	attempts map[string]int64   // so far, by name
	planned  bool
	shares   map[string]share // that have no result yet, by the name of their join
	result   groups
}

func drive(ctx context.Context) (groups, error) {
	node, err := sluice.Start(ctx, sluice.Options{}) // hosts the tracker
	if err != nil {
		return nil, err
	}
	defer node.Close()
	for _, t := range tables {
		if err := node.Register(ctx, t.id, t.maps, t.partitions); err != nil {
			return nil, err
		}
	}
	d := &driver{
		node: node, scans: map[string]*worker{}, joins: map[string]*worker{},
		attempts: map[string]int64{}, shares: map[string]share{}, result: groups{},
	}
	events := make(chan event)
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for _, w := range d.workers {
			w.stop()
		}
	}()
	for i := range 3 {
		w, err := startWorker(ctx, fmt.Sprint("worker-", i), node.Addr(), events)
		if err != nil {
			return nil, err
		}
		d.workers = append(d.workers, w)
	}

	losses := make(chan struct{})
	for _, t := range tables {
		info, err := node.Tracker().Describe(ctx, t.id)
		if err != nil {
			return nil, err
		}
		go signalLosses(ctx, node, info, losses)
	}

	for !d.planned || len(d.shares) > 0 {
		if err := errors.Join(d.startScans(ctx), d.startJoins(ctx)); err != nil {
			return nil, err
		}
		select {
		case e := <-events:
			if err := d.handle(ctx, e); err != nil {
				return nil, err
			}
		case <-losses: // a read has reported a loss, and now waits for that map
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return d.result, nil
}

// signalLosses sends a signal each time that a shuffle loses an output, until ctx ends.
func signalLosses(ctx context.Context, node *sluice.Node, info tracker.Info, losses chan<- struct{}) {
	for epoch := info.Epoch; ; {
		var err error
		if epoch, err = node.WaitForLoss(ctx, info.ID, epoch); err != nil {
			return
		}
		select {
		case losses <- struct{}{}:
		case <-ctx.Done():
		}
	}
}

// startScans runs the maps that have no output, whether they never ran or were lost.
func (d *driver) startScans(ctx context.Context) error {
	for _, input := range tables {
		missing, err := d.node.Tracker().Missing(ctx, input.id)
		if err != nil {
			return err
		}
		for _, m := range missing {
			t := task{Name: fmt.Sprint("scan ", input.name, "/", m), Table: input.name, Map: m}
			if input == products {
				t.Copies = len(d.workers)
			}
			if d.scans[t.Name] == nil && len(d.scans) < scanSlots*len(d.workers) {
				if err := d.start(t, d.scans); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// startJoins makes the plan once a sample of the orders is in, and from then on runs
// the joins that have no result. It does not wait for the other orders.
func (d *driver) startJoins(ctx context.Context) error {
	if !d.planned {
		sizes, info, err := d.node.Tracker().Totals(ctx, orders.id)
		if err != nil || info.Done < sampleMaps {
			return err
		}
		d.planned = true
		for i, s := range plan(sizes, info.Maps) {
			name := fmt.Sprint("join ", i)
			d.shares[name] = s
			log.Printf("%s reads partitions %d-%d of maps %d-%d", name, s.Partitions.Start, s.Partitions.End-1, s.Maps.Start, s.Maps.End-1)
		}
		log.Printf("planned %d joins from %d of %d maps", len(d.shares), info.Done, info.Maps)
	}
	for name, s := range d.shares {
		if d.joins[name] == nil {
			if err := d.start(task{Name: name, Join: s}, d.joins); err != nil {
				return err
			}
		}
	}
	return nil
}

// start sends a task's next attempt to the worker that runs the fewest of its kind.
func (d *driver) start(t task, running map[string]*worker) error {
	t.Attempt = d.attempts[t.Name]
	if t.Attempt == maxAttempts {
		return fmt.Errorf("%s failed %d times", t.Name, maxAttempts)
	}
	load := map[*worker]int{}
	for _, w := range running {
		load[w]++
	}
	w := slices.MinFunc(d.workers, func(a, b *worker) int { return load[a] - load[b] })
	d.attempts[t.Name]++
	running[t.Name] = w
	_ = w.tasks.Encode(t) // if it has died, an event will say so
	return nil
}

func (d *driver) handle(ctx context.Context, e event) error {
	if e.died {
		return d.lose(ctx, e.from)
	}
	name := e.Task.Name
	delete(d.scans, name)
	delete(d.joins, name)
	if e.Err != "" {
		// A read has told the tracker of any loss, so it is enough to run the task again.
		log.Printf("%s failed on %s: %s", name, e.from.name, e.Err)
		return nil
	}
	log.Printf("%s done on %s, attempt %d", name, e.from.name, e.Task.Attempt)
	delete(d.shares, name)
	for group, t := range e.Groups {
		d.result.add(group, t)
	}
	return nil
}

// lose forgets a dead worker and its tasks. Telling the tracker makes its maps missing,
// and stops the reads that wait for it.
func (d *driver) lose(ctx context.Context, dead *worker) error {
	d.workers = slices.DeleteFunc(d.workers, func(w *worker) bool { return w == dead })
	if len(d.workers) == 0 {
		return errors.New("every worker has died")
	}
	ranThere := func(_ string, w *worker) bool { return w == dead }
	maps.DeleteFunc(d.scans, ranThere)
	maps.DeleteFunc(d.joins, ranThere)
	lost, err := d.node.Tracker().RemoveExecutor(ctx, orders.id.App, dead.name)
	log.Printf("%s died with %d outputs", dead.name, lost)
	return err
}
