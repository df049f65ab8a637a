package load

import (
	"context"
	"errors"
	"io"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Native is the Client that uses Sluice's fetcher.
type Native struct {
	Fetchers []*fetcher.Fetcher // shared out among the reducers
	id       shuffle.ID
	sources  []shuffle.Source
}

// NewNative makes count fetchers, which stand for as many executors.
func NewNative(set *dataset.Set, addr string, count int, options fetcher.Options) (*Native, error) {
	n := &Native{id: set.ID, sources: set.Sources(addr)}
	options.Retries = -1 // a fault must fail the run, not slow it
	for range count {
		f, err := fetcher.New(options)
		if err != nil {
			return nil, errors.Join(err, n.Close())
		}
		n.Fetchers = append(n.Fetchers, f)
	}
	return n, nil
}

// Request returns the request for one partition.
func (n *Native) Request(partition int) fetcher.Request {
	return fetcher.Request{Shuffle: n.id, Partitions: shuffle.Partition(partition), Sources: n.sources}
}

// Read implements Client.
func (n *Native) Read(ctx context.Context, reducer int, tally *dataset.Tally) error {
	read, err := n.Fetchers[reducer%len(n.Fetchers)].Fetch(ctx, n.Request(tally.Partition))
	if err != nil {
		return err
	}
	return Consume(ctx, read, tally)
}

// Consume hands every block of a read to the tally.
func Consume(ctx context.Context, read *fetcher.Read, tally *dataset.Tally) error {
	for block, err := range read.All(ctx) {
		for err == nil {
			var piece []byte
			if piece, err = block.Next(ctx); err == nil {
				tally.Add(block.ID().Map, piece)
			}
		}
		if err != io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection
			return err
		}
	}
	return nil
}

// Close implements Client.
func (n *Native) Close() (err error) {
	for _, f := range n.Fetchers {
		err = errors.Join(err, f.Close())
	}
	return err
}
