package fetcher

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/loglimit"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	defaultReadBytes = 48 << 20
	localIndexBytes  = 32 << 20
	maxConnections   = 64

	// A batch is large enough that its own costs are small beside those of its blocks,
	// and small enough to stay in the processor's cache until it is consumed.
	batchBytes  = 256 << 10
	batchBlocks = 1024
)

// Options configure a [Fetcher]. A zero number means its default.
type Options struct {
	// MaxBytesPerAddress bounds the bytes that were asked of one address and have
	// not arrived. It takes no memory, and should exceed the link's bandwidth
	// times its round trip. The default is 16 MiB; the least is one piece.
	MaxBytesPerAddress int64
	// MaxBlocksPerAddress bounds the blocks in the same way. The default is 16,384.
	MaxBlocksPerAddress int
	// MaxRequestsPerAddress bounds the requests in the same way. The default is 256.
	MaxRequestsPerAddress int
	// ConnectionsPerAddress is the most that are opened to one address; a further
	// one only when the others have work. The default is 2, and the limit 64.
	ConnectionsPerAddress int

	// Retries is how often in a row an address is tried again after a fault that may
	// pass. The default is 3; negative means never. A connection that had worked
	// is dialled again at once, and that is not counted.
	Retries int
	// RetryWait is the pause before each retry. The default is 5 s.
	RetryWait time.Duration
	// Timeout is how long a node that owes an answer may stay silent. The default
	// is 30 s. A node may answer "busy" for this long plus the retries' pauses.
	Timeout time.Duration
	// SkipChecksums hands blocks over unchecked, and so allows outputs that have
	// no checksums.
	SkipChecksums bool

	// Dial opens connections. The default is plain TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// TLS, if set, encrypts them.
	TLS *tls.Config
	// Key is proved to every server, which must prove that it holds it too.
	Key shuffle.Key

	// Local finds the outputs whose address is LocalAddr, so that they are read
	// straight from disk. What it lacks is fetched from that address.
	Local     shuffle.Resolver
	LocalAddr string
	// DiskScheduler, if set to that of an engine in the same process, has local reads
	// and the writes of FetchTo take turns with the engine's reads on each disk.
	DiskScheduler disk.Handle
	// SpillDir holds what a merge cannot keep in memory. The default is the
	// system's temporary directory.
	SpillDir string

	// OnFinish is called once for each read, when it has ended in any way.
	OnFinish func(Metrics)
	// OnFetch is called when a read queues a request for blocks, with the context that the
	// read began with. What it returns, unless nil, is called once: when the request has
	// been answered, with its first error if any, or with [context.Canceled] if the read
	// ends first. Neither may block or call the read, and both run on many goroutines.
	OnFetch func(context.Context, FetchInfo) func(error)
	// Logger gets a warning for each retry, at most ten in 10 s. Nil means silence.
	Logger *slog.Logger
}

func (o *Options) complete() error {
	o.MaxBytesPerAddress = cmp.Or(o.MaxBytesPerAddress, 16<<20)
	o.MaxBlocksPerAddress = cmp.Or(o.MaxBlocksPerAddress, 16384)
	o.MaxRequestsPerAddress = cmp.Or(o.MaxRequestsPerAddress, 256)
	o.ConnectionsPerAddress = cmp.Or(o.ConnectionsPerAddress, 2)
	o.Retries = max(cmp.Or(o.Retries, 3), 0)
	o.RetryWait = cmp.Or(o.RetryWait, 5*time.Second)
	o.Timeout = cmp.Or(o.Timeout, mux.DefaultTimeout)
	o.Logger = loglimit.New(o.Logger)
	switch {
	case o.MaxBytesPerAddress < shuffle.PieceSize:
		return tooSmall("the limit on bytes in flight to an address", o.MaxBytesPerAddress)
	case o.MaxBlocksPerAddress < 0 || o.MaxRequestsPerAddress < 0 || o.ConnectionsPerAddress < 0 || o.RetryWait < 0 || o.Timeout < 0:
		return shuffle.ErrInvalid.Errorf("a limit or a time of the fetcher is negative")
	case o.ConnectionsPerAddress > maxConnections:
		return shuffle.ErrLimit.Errorf("%d connections to an address; the limit is %d", o.ConnectionsPerAddress, maxConnections)
	case o.Local != nil && o.LocalAddr == "":
		return shuffle.ErrInvalid.Errorf("a Local resolver needs a LocalAddr")
	}
	return nil
}

// planConfig returns the settings that the planners of all reads share.
func (o *Options) planConfig() plan.Config {
	config := plan.Config{
		BatchBytes: batchBytes,
		// Several batches fit in the window, so that the next is on its way in time.
		BatchBlocks: min(max(o.MaxBlocksPerAddress/4, 1), batchBlocks),
		Retry: plan.RetryPolicy{
			Retries: o.Retries, Wait: o.RetryWait, Redials: o.ConnectionsPerAddress,
			BusyTimeout: o.Timeout + time.Duration(o.Retries)*o.RetryWait,
		},
	}
	if o.Local != nil {
		config.LocalAddr = o.LocalAddr
	}
	return config
}

func tooSmall(what string, n int64) error {
	return shuffle.ErrInvalid.Errorf("%s is %d bytes; it must hold one piece of %d", what, n, shuffle.PieceSize)
}

// A Request says what to read.
type Request struct {
	Shuffle    shuffle.ID
	Partitions shuffle.Range
	// Sources has one entry for each map to read, in any order. It must not change
	// until the read has ended.
	Sources []shuffle.Source
	// Feed, in place of Sources, gives the maps while the read runs.
	Feed Feed
	// Locator, if set, keeps the read up to date with where those maps are.
	Locator Locator
	ReadOptions
}

// ReadOptions say how to read.
type ReadOptions struct {
	// InOrder yields blocks by map and then partition, not as they arrive.
	InOrder bool
	// Spread has each read prefer copies at random, not the first of a source's Locations,
	// so that many reads of one output load its nodes evenly. A local copy still comes first.
	Spread bool
	// PrefetchMetadata asks for each map's metadata together with its first blocks, for a
	// consumer that calls Block.Metadata on all of them. That call then seldom waits, or
	// fails because a node died after its blocks had arrived.
	PrefetchMetadata bool
	// MaxBytes bounds the bytes that the read has asked for or holds. The default
	// is 48 MiB; the least is one piece.
	MaxBytes int64
	// Budget, if set, is where those bytes come from. The read waits for one piece's
	// worth when it starts, and takes more only while plenty is free. If the budget runs
	// short while the read is not being consumed, it gives way, and fetches again later.
	Budget shuffle.Budget
	// OnLost is told of each copy of an output that is gone, damaged or out of
	// reach, even if another copy then serves. It runs within a call of the read,
	// or of [Block.Metadata]. So for the streams of a merge, or for retained blocks, it
	// may run on several goroutines at once.
	OnLost func(*shuffle.BlockError)
	// OnLostAll is told the same as OnLost, and before it, with one call for the copies
	// that were found lost together at one address. If the address is out of reach,
	// those are all that the read has there.
	OnLostAll func([]*shuffle.BlockError)
	// OnFinish is called once, when the read has ended in any way.
	OnFinish func(Metrics)
}

// reportLost tells the callbacks of lost copies.
func (o *ReadOptions) reportLost(losses []*shuffle.BlockError) {
	slices.SortStableFunc(losses, func(a, b *shuffle.BlockError) int { return cmp.Compare(a.Location.Addr, b.Location.Addr) })
	for start, end := 0, 0; o.OnLostAll != nil && start < len(losses); start = end {
		for end < len(losses) && losses[end].Location.Addr == losses[start].Location.Addr {
			end++
		}
		o.OnLostAll(slices.Clone(losses[start:end]))
	}
	for i := 0; o.OnLost != nil && i < len(losses); i++ {
		o.OnLost(losses[i])
	}
}

// limit returns the most bytes that the read may hold.
func (o *ReadOptions) limit() (int64, error) {
	limit := cmp.Or(o.MaxBytes, defaultReadBytes)
	if o.Budget != nil {
		limit = min(limit, o.Budget.Limit())
	}
	if limit < shuffle.PieceSize {
		return 0, tooSmall("the read's memory budget", limit)
	}
	return limit, nil
}
