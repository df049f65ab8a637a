package loadgen

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// A nativeTarget writes and reads through nodes, as an engine that embeds Sluice does.
type nativeTarget struct {
	Config
	closers
	cluster
	claims claims
	// sources are where the outputs stay for the whole run. If nil, each read looks
	// them up, and follows those that move.
	sources []shuffle.Source
}

func (t *nativeTarget) engines() []*engine.Engine { return t.own }

// metadata is what each output says of itself, so that readers need no flags.
type metadata struct {
	Bench Workload `json:"bench"`
}

func workloadOf(index *shuffle.Index) (w Workload, ok bool) {
	var m metadata
	ok = json.Unmarshal(index.Metadata, &m) == nil && m.Bench.Validate() == nil
	return m.Bench, ok
}

func (t *nativeTarget) writeMap(ctx context.Context, c *content, m int, counted *writeTally) (err error) {
	defer func() {
		if err != nil {
			t.claims.set(c.id, true)
		}
	}()
	node := t.client
	options := sluice.WriteOptions{InOrder: !t.Writing.RandomOrder, MaxBytes: t.Writing.MaxBytes}
	if t.Writing.Copies == 0 {
		node = t.writers[t.site(m, len(t.writers))]
	} else {
		options.Remote, options.Copies, options.UploadTo = true, t.Writing.Copies, strings.Join(t.Addrs, ",")
	}

	start := time.Now()
	writer, err := node.Create(ctx, c.id.Output(m, 0), options)
	if err != nil {
		return err
	}
	defer writer.Abort()
	if t.Mode == ReadMode {
		described, _ := json.Marshal(metadata{c.Workload})
		if err := writer.SetMetadata(described); err != nil {
			return err
		}
	}
	if err := t.Writing.writeMap(c, m, func(p int, b []byte) error { return cmp.Or(ctx.Err(), writer.Append(p, b)) }); err != nil {
		return err
	}
	appended := time.Now()
	if _, err := writer.Commit(ctx); err != nil {
		return err
	}
	counted.commit.add(time.Since(appended))
	counted.latency.add(time.Since(start))
	metrics := writer.Metrics()
	counted.spills.Add(metrics.Spills)
	counted.spilledBytes.Add(metrics.SpilledBytes)
	return nil
}

func (t *nativeTarget) await(ctx context.Context) (w Workload, err error) {
	if t.Write && t.Writing.Copies > 0 {
		return t.Workload, nil // The servers have acknowledged every output.
	}
	if !t.Write {
		t.Progress(fmt.Sprintf("waiting for every map of shuffle %v", t.Shuffle))
	}
	if err := t.client.Tracker().Wait(ctx, t.Shuffle); err != nil {
		return w, err
	}
	found, err := t.client.Tracker().Lookup(ctx, tracker.Query{Shuffle: t.Shuffle, Partitions: shuffle.Partition(0)})
	if err != nil {
		return w, err
	}
	if t.Tracker == "" {
		t.sources = found.Sources // Nobody else knows the run's own tracker, so nothing moves.
	}
	for addr, sources := range found.ByAddress() {
		index, err := t.describe(ctx, sources[0])
		if errors.Is(err, shuffle.ErrLost) {
			return w, fmt.Errorf("the service at %s lacks the outputs written for it; give --addr and --dir of the same service", addr)
		} else if err != nil {
			return w, err
		}
		written, ok := workloadOf(index)
		if !ok || written.Maps != len(found.Sources) {
			return w, shuffle.ErrInvalid.Errorf(`"sluice bench" did not write shuffle %v`, t.Shuffle)
		}
		if w != (Workload{}) && w != written {
			return w, shuffle.ErrInvalid.Errorf("the writers of shuffle %v were given different flags: %+v and %+v", t.Shuffle, w, written)
		}
		w = written
	}
	return w, nil
}

// describe returns an output's index from any copy, or else the first one's error.
func (t *nativeTarget) describe(ctx context.Context, source shuffle.Source) (_ *shuffle.Index, first error) {
	for _, location := range source.Locations {
		index, err := t.client.Fetcher().Describe(ctx, location.Addr, t.Shuffle.Output(source.Map, source.Attempt))
		if err == nil {
			return index, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func (t *nativeTarget) newRequest(c *content, counted *readTally) task {
	return t.newReducer(c, counted).read
}

func (t *nativeTarget) peakInFlight() (peak int64) {
	for _, addr := range t.client.Fetcher().Stats().Addresses {
		peak = max(peak, addr.PeakBytesInFlight)
	}
	return peak
}
