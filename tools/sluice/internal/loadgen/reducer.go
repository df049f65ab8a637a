package loadgen

import (
	"context"
	"io"
	"slices"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A reducer reads and checks one partition after another, on the native protocol.
type reducer struct {
	target  *nativeTarget
	check   *checker
	counted *readTally
	begun   func() // called when a read has been looked up and started

	// sources are the target's, if it has any. All of them have size as their Sizes.
	sources []shuffle.Source
	size    [1]shuffle.Size
}

func (t *nativeTarget) newReducer(c *content, counted *readTally) *reducer {
	r := &reducer{target: t, check: c.newChecker(), counted: counted, begun: func() {}, sources: slices.Clone(t.sources)}
	for i := range r.sources {
		r.sources[i].Sizes = r.size[:]
	}
	return r
}

func (r *reducer) open(ctx context.Context, p int) (*fetcher.Read, error) {
	t, id := r.target, r.check.id
	if r.sources == nil {
		options := sluice.ReadOptions{MaxBytes: t.ReadBytes}
		options.Follow = t.Pipelined
		if r.check.maps.Len() < r.check.Maps {
			options.Maps = &r.check.maps
		}
		return t.client.Read(ctx, id, shuffle.Partition(p), options)
	}
	r.size[0] = shuffle.SizeOf(r.check.sizes[p])
	return t.client.Fetcher().Fetch(ctx, fetcher.Request{
		Shuffle: id, Partitions: shuffle.Partition(p), Sources: r.sources, ReadOptions: fetcher.ReadOptions{MaxBytes: t.ReadBytes},
	})
}

func (r *reducer) read(ctx context.Context, p int) error {
	r.check.begin(p)
	read, err := r.open(ctx, p)
	if err != nil {
		return err
	}
	r.begun()
	for block, err := range read.All(ctx) {
		for err == nil {
			var piece []byte
			if piece, err = block.Next(ctx); err == nil {
				err = r.check.next(block.ID().Map, piece)
			}
		}
		if err != io.EOF { //nolint:errorlint // it is never wrapped, and this runs for each block
			return err
		}
	}
	m := read.Metrics()
	r.counted.add(m.RemoteBlocks, m.RemoteBytes, m.FetchWait, m.Retries)
	return r.check.end()
}
