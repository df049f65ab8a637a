package main

import (
	"context"
	"encoding/binary"
	"errors"
	"hash"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
)

// upload builds the output in a temporary store, and commits it to other nodes.
func (p *put) upload(ctx context.Context) (err error) {
	job := &replica.Job{ID: p.id}
	if job.Among, err = p.targets(); err != nil {
		return err
	}
	options := p.store.options()
	options.Private, options.MemoryBytes = true, p.memory
	store, err := blockstore.Open(ctx, options)
	if err != nil {
		return blameFlags(err)
	}
	defer store.Close()
	writer, err := store.Create(ctx, p.id, blockstore.WriterOptions{Partitions: p.partitions, InOrder: !p.byLine, MaxBytes: p.memory})
	if err != nil {
		return blameFlags(err)
	}
	defer writer.Abort() //nolint:errcheck // The store's directory goes at Close.
	if p.tracker != nil {
		if job.Epoch, err = p.join(ctx); err != nil {
			return err
		}
	}
	sums, err := p.write(ctx, writer)
	if err != nil {
		return err
	}
	file, staged, err := writer.Stage(ctx)
	if err != nil {
		return err
	}
	index := *staged
	index.Content = contentOf(staged, sums)
	job.File, job.Index = file, &index
	if err := p.adoptEarlier(ctx, job); err != nil {
		return err
	}
	if err := p.explain(p.sender.Commit(ctx, job, p.copies)); err != nil {
		return err
	}
	var addrs []string
	for _, at := range job.Stored {
		addrs = append(addrs, at.Addr)
	}
	return p.print(index.Content, job.Lengths(), addrs)
}

// targets returns the addresses to choose from, or none if the tracker is to choose.
func (p *put) targets() ([]string, error) {
	addrs := slices.Compact(slices.Sorted(slices.Values(p.addrs)))
	if len(addrs) == 0 && p.tracker == nil {
		addrs = []string{defaultServiceAddr}
	}
	if len(addrs) > 0 && len(addrs) < p.copies {
		return nil, cli.Usagef("--copies %d needs as many different services in --addr, or no --addr and a --tracker", p.copies)
	}
	for _, addr := range addrs {
		if err := replica.CheckTarget(addr); err != nil && p.tracker != nil {
			return nil, cli.Usagef("--addr: %w", err)
		}
	}
	return addrs, nil
}

// contentOf derives a content id from an output's bytes. A put that is repeated
// after an interruption is then the same output to the services that already have it.
func contentOf(index *shuffle.Index, sums []hash.Hash32) shuffle.ContentID {
	var summary []byte
	for p, block := range index.Blocks {
		summary = sums[p].Sum(binary.AppendUvarint(summary, uint64(block.Length)))
	}
	for _, sum := range index.Checksums {
		summary = binary.BigEndian.AppendUint32(summary, sum)
	}
	return shuffle.ContentID(max(xxhash.Sum64(summary), 1))
}

// adoptEarlier finds the copies that an earlier put of this name left, and gives
// them to the job. It fails if they hold other bytes.
func (p *put) adoptEarlier(ctx context.Context, job *replica.Job) error {
	places, registered, err := p.earlierPlaces(ctx, job.Among)
	if err != nil {
		return err
	}
	for _, at := range places {
		earlier, err := p.fetcher.Describe(ctx, at.Addr, p.id)
		if err != nil {
			continue // The upload takes its place, or reports what is wrong there.
		}
		sameLength := func(a, b shuffle.Extent) bool { return a.Length == b.Length }
		if !slices.EqualFunc(earlier.Blocks, job.Index.Blocks, sameLength) || !slices.Equal(earlier.Checksums, job.Index.Checksums) {
			return p.otherBytes()
		}
		if len(job.Stored) == 0 && earlier.Content != 0 {
			job.Index.Content = earlier.Content
		}
		if earlier.Content == job.Index.Content && (len(job.Among) == 0 || slices.Contains(job.Among, at.Addr)) {
			job.Stored = append(job.Stored, at)
		}
	}
	if registered != 0 && registered != job.Index.Content {
		return p.otherBytes()
	}
	return ctx.Err()
}

// earlierPlaces returns where the tracker has the output, with its content id, or
// else the named addresses.
func (p *put) earlierPlaces(ctx context.Context, addrs []string) (places []shuffle.Location, _ shuffle.ContentID, _ error) {
	if p.tracker != nil {
		found, err := p.tracker.Lookup(ctx, tracker.Query{
			Shuffle: p.id.ID, Partitions: shuffle.Partition(0), Maps: &shuffle.Range{Start: p.id.Map, End: p.id.Map + 1}, Pinned: map[int]int64{p.id.Map: p.id.Attempt},
		})
		if err == nil {
			return found.Sources[0].Locations, found.Sources[0].Content, nil
		}
		if _, missing := errors.AsType[*shuffle.MissingError](err); !missing {
			return nil, 0, err
		}
	}
	for _, addr := range addrs {
		places = append(places, replica.ServiceAt(addr))
	}
	return places, 0, nil
}
