package sluice

import (
	"context"
	"errors"
	"maps"
	"os"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// ReadOptions configure a read.
type ReadOptions struct {
	// Maps narrows the read to some maps. Nil means all, and an empty range is an
	// error.
	Maps *Range
	// Pinned names, for some maps, the attempt to read. Pass the Attempts of an
	// earlier read to get the same attempts, or an error. Those are the same bytes
	// as long as each run of a map has a new attempt number.
	Pinned map[int]int64
	// Follow starts the read before its maps have ended. It yields the blocks of each map
	// as that commits, and ends when all have come. While it waits it holds none of its
	// Budget. The shuffle must be registered, and Pinned must be empty.
	//
	// Follow implies ReportLost. If a map is lost before the read has yielded any of it,
	// the read waits for it to run again, so the driver must rerun what the tracker's
	// Missing lists. With InOrder, a map is fetched only once those before it have committed.
	Follow bool
	// InOrder yields blocks by map and then partition, not as they arrive.
	InOrder bool
	// PrefetchMetadata asks for each map's metadata together with its first blocks, for a
	// consumer that calls Block.Metadata on all of them. That call then seldom waits, or
	// fails because a node died after its blocks had arrived.
	PrefetchMetadata bool
	// MaxBytes bounds the bytes that the read has asked for or holds. The default
	// is 48 MiB; the least is one piece.
	MaxBytes int64
	// Budget is where those bytes come from. The default is the node's.
	Budget shuffle.Budget
	// ReportLost has the tracker forget each copy that the read finds gone, damaged
	// or out of reach, so that its Missing lists the maps to run again. Reports go
	// in the background; a read that fails waits up to 2 seconds for them.
	ReportLost bool
	// OnLost is told of each such copy, even if another then serves. It runs within
	// a call of the read, so it must not block.
	OnLost func(*shuffle.BlockError)
	// OnFinish is called once, when the read has ended in any way.
	OnFinish func(fetcher.Metrics)
}

// Read looks up the partitions and starts to fetch their blocks; the read ends
// with ctx at the latest. A map that has no output is a [shuffle.MissingError]. To
// wait for maps, set [ReadOptions.Follow], or call the tracker's Wait first.
//
// Of an output with several copies it reads the local one, or else one at random.
// If a copy fails or is declared lost, the read goes on with any other that the
// tracker now has. It takes another attempt only of a map that is not pinned and
// of which it has yielded nothing.
func (n *Node) Read(ctx context.Context, id ID, partitions Range, options ReadOptions) (*fetcher.Read, error) {
	request, err := n.request(ctx, id, partitions, options)
	if err != nil {
		return nil, err
	}
	return n.fetcher.Fetch(ctx, request)
}

// Streams is Read for a k-way merge. See [fetcher.Fetcher.Streams].
func (n *Node) Streams(ctx context.Context, id ID, partitions Range, options ReadOptions) (*fetcher.Merge, error) {
	request, err := n.request(ctx, id, partitions, options)
	if err != nil {
		return nil, err
	}
	return n.fetcher.Streams(ctx, request)
}

// ReadToFile is Read into a file. See [fetcher.Fetcher.FetchTo].
func (n *Node) ReadToFile(ctx context.Context, id ID, partitions Range, file *os.File, options ReadOptions) ([]fetcher.Placement, error) {
	request, err := n.request(ctx, id, partitions, options)
	if err != nil {
		return nil, err
	}
	return n.fetcher.FetchTo(ctx, request, file)
}

func (n *Node) request(ctx context.Context, id ID, partitions Range, o ReadOptions) (fetcher.Request, error) {
	if o.Follow && len(o.Pinned) > 0 {
		return fetcher.Request{}, shuffle.ErrInvalid.Errorf("a read cannot have both Follow and Pinned: a pinned map that is lost would be waited for in vain")
	}
	request := fetcher.Request{Shuffle: id, Partitions: partitions, ReadOptions: n.fetchOptions(ctx, id, o)}
	query := tracker.Query{Shuffle: id, Partitions: partitions, Maps: o.Maps, Pinned: maps.Clone(o.Pinned)}
	end := begin(ctx, n.hooks.Lookup, query)
	if o.Follow {
		follower, err := n.tracker.Follow(ctx, query)
		end(err)
		if err != nil {
			return request, err
		}
		locator := n.newLocator(query, &tracker.Result{Epoch: follower.Epoch()})
		request.Feed, request.Locator = &feed{follower, locator}, locator
		return request, nil
	}
	found, err := n.tracker.Lookup(ctx, query)
	end(err)
	if err != nil {
		return request, err
	}
	request.Sources, request.Locator = found.Sources, n.newLocator(query, found)
	return request, nil
}

func (n *Node) fetchOptions(ctx context.Context, id ID, o ReadOptions) fetcher.ReadOptions {
	options := fetcher.ReadOptions{
		InOrder: o.InOrder, Spread: true, PrefetchMetadata: o.PrefetchMetadata,
		MaxBytes: o.MaxBytes, Budget: o.Budget, OnLost: o.OnLost, OnFinish: o.OnFinish,
	}
	if options.Budget == nil {
		options.Budget = n.budget
	}
	if !o.ReportLost && !o.Follow {
		return options
	}
	reporter, onFinish := &reporter{node: n, id: id, retry: o.Follow}, o.OnFinish
	options.OnLostAll = reporter.report
	options.OnFinish = func(metrics fetcher.Metrics) {
		reporter.stopRetrying()
		if metrics.Err != nil && !errors.Is(metrics.Err, shuffle.ErrClosed) {
			reporter.flush(ctx)
		}
		if onFinish != nil {
			onFinish(metrics)
		}
	}
	return options
}
