package loadgen

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// A nativeTarget writes to block stores and reads with one fetcher. That has no
// store of its own, so every block crosses a socket.
type nativeTarget struct {
	Config
	closers
	own     []*engine.Engine
	sites   []site
	epoch   uint64
	fetcher *fetcher.Fetcher
	sources []shuffle.Source
}

// A site is a store, and where it is served.
type site struct {
	store    *blockstore.Store
	location shuffle.Location
}

func (t *nativeTarget) engines() []*engine.Engine { return t.own }

func (t *nativeTarget) prepare(ctx context.Context, c *content) error {
	if t.Tracker == nil {
		registry, err := tracker.Open(ctx, tracker.Options{})
		if err != nil {
			return err
		}
		t.add(registry.Close)
		t.Tracker = registry.Client()
		t.add(t.Tracker.Close)
	}
	for i := 0; len(t.Addrs) == 0 && i < t.Nodes; i++ {
		if err := t.startNode(ctx, i); err != nil {
			return err
		}
	}
	for i, addr := range t.Addrs {
		options := t.Store
		options.Dirs = options.Dirs[i : i+1]
		store, err := blockstore.Open(ctx, options)
		if err != nil {
			return err
		}
		t.add(store.Close)
		if err := t.checkUnused(ctx, store); err != nil {
			return err
		}
		t.sites = append(t.sites, site{store, shuffle.Location{Executor: addr, Addr: addr, Service: true}})
	}
	return t.join(ctx, c)
}

// checkUnused refuses a store that has the shuffle, unless from a fellow writer.
func (t *nativeTarget) checkUnused(ctx context.Context, store *blockstore.Store) error {
	found, err := store.List(ctx, shuffle.ShuffleScope(t.Shuffle), shuffle.OutputID{}, 1)
	if len(found) == 0 {
		return err
	}
	if file, index, err := store.Open(ctx, found[0].ID); err == nil {
		_ = file.Close()
		if w, _ := workloadOf(index); t.Writers > 1 && w == t.Workload {
			return nil
		}
	}
	return shuffle.ErrExists.Errorf("--dir holds a shuffle %v already; choose another --shuffle", t.Shuffle)
}

func (t *nativeTarget) startNode(ctx context.Context, i int) error {
	dir, err := t.scratch(t.Store.Dirs, i)
	if err != nil {
		return err
	}
	options := sluice.Options{Store: t.Store, Key: t.Fetcher.Key}
	options.Store.Dirs = []string{dir}
	node, err := sluice.Start(ctx, options)
	if err != nil {
		return err
	}
	t.add(node.Close)
	t.own, t.sites = append(t.own, node.Engine()), append(t.sites, site{node.Store(), node.Location()})
	return nil
}

// join registers the shuffle, or joins the other writers of it. Only from then
// on is the shuffle the run's to remove: a mistyped name must cost nobody's data.
func (t *nativeTarget) join(ctx context.Context, c *content) error {
	// An interrupt must not leave it unknown whether the call took effect.
	err := t.Tracker.Register(context.WithoutCancel(ctx), t.Shuffle, c.Maps, c.Partitions)
	if errors.Is(err, shuffle.ErrExists) && t.Writers > 1 {
		err = t.checkShare(ctx, c)
	}
	if err != nil {
		return err
	}
	t.closers = append(t.closers, func(ctx context.Context) error {
		err := t.Tracker.RemoveShuffle(ctx, t.Shuffle)
		for _, site := range t.sites {
			_, failed := site.store.Remove(ctx, shuffle.ShuffleScope(t.Shuffle))
			err = errors.Join(err, failed)
		}
		return err
	})
	info, err := t.Tracker.Describe(ctx, t.Shuffle)
	t.epoch = info.Epoch
	return err
}

// checkShare makes sure that a registered shuffle has this shape, and still lacks
// every map of this writer.
func (t *nativeTarget) checkShare(ctx context.Context, c *content) error {
	info, err := t.Tracker.Describe(ctx, t.Shuffle)
	if err != nil {
		return err
	}
	if info.Maps != c.Maps || info.Partitions != c.Partitions {
		return shuffle.ErrExists.Errorf("shuffle %v has %d maps and %d partitions; give every writer the same flags", t.Shuffle, info.Maps, info.Partitions)
	}
	missing, err := t.Tracker.Missing(ctx, t.Shuffle)
	for m := t.Writer; m < c.Maps && err == nil; m += t.Writers {
		if _, lacks := slices.BinarySearch(missing, m); !lacks {
			return shuffle.ErrExists.Errorf("another writer has done map %d of shuffle %v; give each its own --writer", m, t.Shuffle)
		}
	}
	return err
}

// metadata is what each output says of itself, so that readers need no flags.
type metadata struct {
	Bench Workload `json:"bench"`
}

func workloadOf(index *shuffle.Index) (w Workload, ok bool) {
	var m metadata
	ok = json.Unmarshal(index.Metadata, &m) == nil && m.Bench.Validate() == nil
	return m.Bench, ok
}

func (t *nativeTarget) writeMap(ctx context.Context, c *content, m int) error {
	site := t.sites[t.site(m, len(t.sites))]
	options := blockstore.WriterOptions{Partitions: c.Partitions, InOrder: true, Location: site.location}
	writer, err := site.store.Create(ctx, t.Shuffle.Output(m, 0), options)
	if err != nil {
		return err
	}
	defer writer.Abort() //nolint:errcheck // what it cannot delete goes with the shuffle

	described, _ := json.Marshal(metadata{c.Workload})
	if err := writer.SetMetadata(described); err != nil {
		return err
	}
	if err := c.writeMap(m, func(p int, b []byte) error { return cmp.Or(ctx.Err(), writer.Append(p, b)) }); err != nil {
		return err
	}
	commit, err := writer.Commit(ctx)
	if err != nil {
		return err
	}
	commit.Status.Epoch = t.epoch
	added, err := t.Tracker.Add(ctx, t.Shuffle, commit.Status)
	if err == nil && added.Ignored {
		return shuffle.ErrLost.Errorf("the tracker ignored map %d: %v was declared lost", m, site.location)
	}
	return err
}

// await looks the outputs up once: the run measures the transport, not the tracker.
func (t *nativeTarget) await(ctx context.Context) (w Workload, err error) {
	if !t.Write {
		t.Progress(fmt.Sprintf("waiting for every map of shuffle %v", t.Shuffle))
	}
	if err := t.Tracker.Wait(ctx, t.Shuffle); err != nil {
		return w, err
	}
	found, err := t.Tracker.Lookup(ctx, tracker.Query{Shuffle: t.Shuffle, Partitions: shuffle.Partition(0)})
	if err != nil {
		return w, err
	}
	t.sources = found.Sources
	if t.fetcher, err = fetcher.New(t.Fetcher); err != nil {
		return w, err
	}
	t.add(t.fetcher.Close)

	for addr, sources := range found.ByAddress() {
		index, err := t.fetcher.Describe(ctx, addr, t.Shuffle.Output(sources[0].Map, sources[0].Attempt))
		if errors.Is(err, shuffle.ErrLost) {
			return w, fmt.Errorf("the service at %s lacks the outputs written for it; give --addr and --dir of the same service", addr)
		} else if err != nil {
			return w, err
		}
		written, ok := workloadOf(index)
		if !ok || written.Maps != len(t.sources) {
			return w, shuffle.ErrInvalid.Errorf(`"sluice bench" did not write shuffle %v`, t.Shuffle)
		}
		if w != (Workload{}) && w != written {
			return w, shuffle.ErrInvalid.Errorf("the writers of shuffle %v were given different flags: %+v and %+v", t.Shuffle, w, written)
		}
		w = written
	}
	return w, nil
}

func (t *nativeTarget) newRequest(c *content, counted *tally) request {
	check, size, sources := c.newChecker(), make([]shuffle.Size, 1), slices.Clone(t.sources)
	for i := range sources {
		sources[i].Sizes = size
	}
	return func(ctx context.Context, p int) error {
		check.begin(p)
		size[0] = shuffle.SizeOf(c.sizes[p])
		read, err := t.fetcher.Fetch(ctx, fetcher.Request{
			Shuffle: t.Shuffle, Partitions: shuffle.Partition(p), Sources: sources, ReadOptions: fetcher.ReadOptions{MaxBytes: t.ReadBytes},
		})
		if err != nil {
			return err
		}
		for block, err := range read.All(ctx) {
			for err == nil {
				var piece []byte
				if piece, err = block.Next(ctx); err == nil {
					err = check.next(block.ID().Map, piece)
				}
			}
			if err != io.EOF { //nolint:errorlint // it is never wrapped, and this runs for each block
				return err
			}
		}
		m := read.Metrics()
		counted.add(m.RemoteBlocks, m.RemoteBytes, m.FetchWait, m.Retries)
		return check.end()
	}
}

func (t *nativeTarget) peakInFlight() (peak int64) {
	for _, addr := range t.fetcher.Stats().Addresses {
		peak = max(peak, addr.PeakBytesInFlight)
	}
	return peak
}
