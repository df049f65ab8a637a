package loadgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// claims are the shuffles that a run has registered and not yet removed. It
// removes no others: a mistyped name must cost nobody's data.
type claims struct {
	mu sync.Mutex
	// broken is true of a shuffle in which a write failed. That may have left an
	// output of which the tracker never heard.
	broken map[shuffle.ID]bool
}

func (c *claims) set(id shuffle.ID, broken bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken == nil {
		c.broken = map[shuffle.ID]bool{}
	}
	c.broken[id] = broken
}

func (c *claims) isBroken(id shuffle.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.broken[id]
}

func (c *claims) drop(id shuffle.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.broken, id)
}

func (c *claims) all() []shuffle.ID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.broken))
}

// prepare claims a shuffle whose name the user may have chosen.
func (t *nativeTarget) prepare(ctx context.Context, c *content) error {
	for i, addr := range t.Addrs {
		var err error
		if t.writesInServices() {
			err = t.checkStore(ctx, t.writers[i].Store())
		} else {
			err = t.checkServer(ctx, addr)
		}
		if err != nil {
			return err
		}
	}
	return t.register(ctx, c)
}

// checkStore refuses a store that has the shuffle, unless from a fellow writer.
func (t *nativeTarget) checkStore(ctx context.Context, store *blockstore.Store) error {
	found, err := store.List(ctx, shuffle.ShuffleScope(t.Shuffle), shuffle.OutputID{}, 1)
	if len(found) == 0 {
		return err
	}
	if file, index, err := store.Open(ctx, found[0].ID); err == nil {
		_ = file.Close()
		if t.isFellowWriters(index) {
			return nil
		}
	}
	return shuffle.ErrExists.Errorf("--dir holds a shuffle %v already; choose another --shuffle", t.Shuffle)
}

// checkServer is checkStore for a server that gets uploads.
func (t *nativeTarget) checkServer(ctx context.Context, addr string) error {
	for found, err := range t.client.Fetcher().List(ctx, addr, shuffle.ShuffleScope(t.Shuffle)) {
		if err != nil {
			return err
		}
		if index, err := t.client.Fetcher().Describe(ctx, addr, found.ID); err == nil && t.isFellowWriters(index) {
			return nil
		}
		return shuffle.ErrExists.Errorf("%s holds a shuffle %v already; choose another --shuffle", addr, t.Shuffle)
	}
	return nil
}

func (t *nativeTarget) isFellowWriters(index *shuffle.Index) bool {
	w, _ := workloadOf(index)
	return t.Writers > 1 && w == t.Workload
}

// register registers a shuffle, or joins the other writers of it.
func (t *nativeTarget) register(ctx context.Context, c *content) error {
	// An interrupt must not leave it unknown whether the call took effect.
	err := t.client.Register(context.WithoutCancel(ctx), c.id, c.Maps, c.Partitions)
	if errors.Is(err, shuffle.ErrExists) && t.Writers > 1 {
		err = t.checkShare(ctx, c)
	}
	if err == nil {
		t.claims.set(c.id, false)
	}
	return err
}

// checkShare makes sure that a registered shuffle has this shape, and still lacks
// every map of this writer.
func (t *nativeTarget) checkShare(ctx context.Context, c *content) error {
	info, err := t.client.Tracker().Describe(ctx, t.Shuffle)
	if err != nil {
		return err
	}
	if info.Maps != c.Maps || info.Partitions != c.Partitions {
		return shuffle.ErrExists.Errorf("shuffle %v has %d maps and %d partitions; give every writer the same flags", t.Shuffle, info.Maps, info.Partitions)
	}
	missing, err := t.client.Tracker().Missing(ctx, t.Shuffle)
	for m := t.Writer; m < c.Maps && err == nil; m += t.Writers {
		if _, lacks := slices.BinarySearch(missing, m); !lacks {
			return shuffle.ErrExists.Errorf("another writer has done map %d of shuffle %v; give each its own --writer", m, t.Shuffle)
		}
	}
	return err
}

// remove removes a claimed shuffle from the tracker and the servers.
func (t *nativeTarget) remove(ctx context.Context, id shuffle.ID) (err error) {
	scope := shuffle.ShuffleScope(id)
	if t.writesInServices() {
		// This needs no service to run, and leaves other writers' directories to them.
		err = t.client.Tracker().RemoveShuffle(ctx, id)
		for _, writer := range t.writers {
			_, failed := writer.Store().Remove(ctx, scope)
			err = errors.Join(err, failed)
		}
	} else {
		err = t.client.Remove(ctx, id)
		if t.Writing.Copies > 0 && t.claims.isBroken(id) {
			err = errors.Join(err, t.removeUnregistered(ctx, id))
		}
	}
	if err == nil {
		t.claims.drop(id)
	}
	return err
}

// removeUnregistered clears a removed shuffle from every server that may have had
// an upload of it.
func (t *nativeTarget) removeUnregistered(ctx context.Context, id shuffle.ID) (err error) {
	for _, addr := range t.Addrs {
		_, failed := t.client.Fetcher().Remove(ctx, addr, shuffle.ShuffleScope(id))
		err = errors.Join(err, failed)
	}
	if len(t.Addrs) > 0 {
		return err
	}
	// Nodes that have joined clear it at their next poll. This only hastens that, so
	// its failure leaves nothing behind.
	nodes, _ := t.client.Tracker().Nodes(ctx)
	for some := range slices.Chunk(nodes, wire.TrackerMaxItems) {
		prompt := wire.TrackerClear{App: id.App}
		for _, node := range some {
			prompt.Addresses = append(prompt.Addresses, node.Location.Addr)
		}
		_ = t.client.Tracker().Call(ctx, wire.KindTrackerClear, &prompt, new(wire.TrackerAddressesReply))
	}
	return nil
}

func (t *nativeTarget) close(ctx context.Context) error {
	const removalsAtOnce = 32
	left := t.claims.all()
	failures := make([]error, len(left))
	late := runTasks(ctx, len(left), removalsAtOnce, shared(func(ctx context.Context, i int) error {
		if err := t.remove(ctx, left[i]); err != nil {
			failures[i] = fmt.Errorf("shuffle %v: %w", left[i], err)
		}
		return nil
	}))
	return errors.Join(cmp.Or(append(failures, late)...), t.closers.close(ctx))
}
