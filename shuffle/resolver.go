package shuffle

import (
	"context"
	"os"
	"time"
)

// A Resolver finds outputs on disk. An engine serves any Resolver, and a fetcher
// reads local blocks through one. It must be safe for concurrent use.
type Resolver interface {
	// Open returns an output's data file, which the caller closes, and its index.
	// Neither may change afterwards. It fails with ErrLost if there is no such
	// output, ErrRemoved if it was removed on purpose, and ErrCorrupt if it is
	// damaged. It may block on the disk.
	Open(ctx context.Context, id OutputID) (*os.File, *Index, error)
}

// A DiskResolver is a Resolver over several disks. Each disk gets its own
// workers, so that a sick one stalls only its own blocks.
type DiskResolver interface {
	Resolver
	// Disk names the disk that Open will try first. It must not block.
	Disk(id OutputID) string
}

// A PagedResolver is a Resolver that can read a part of an index. Indexes are cached
// by pages, and with any other Resolver each page that is missed costs an Open.
type PagedResolver interface {
	Resolver
	// ReadIndex returns these ranges of the Blocks and Checksums that Open returned.
	// It need not check them: the caller compares them with what it saw then, and
	// calls Open again if they differ or there is an error. It may block on the disk.
	ReadIndex(ctx context.Context, id OutputID, blocks, checksums Range) (*Index, error)
}

// A Catalog lists and removes outputs. It must be safe for concurrent use.
type Catalog interface {
	// List returns the first limit outputs in scope that sort after the given
	// one, in the order of OutputID.Compare. The zero OutputID sorts before all.
	List(ctx context.Context, scope Scope, after OutputID, limit int) ([]OutputInfo, error)
	// Remove deletes the outputs in scope and returns how many there were.
	Remove(ctx context.Context, scope Scope) (int, error)
}

// OutputInfo is one line of a listing.
type OutputInfo struct {
	ID         OutputID
	Content    ContentID
	Partitions int // 0 if the index cannot be read
	Bytes      int64
	Modified   time.Time
	// Spark is set for an output that Spark wrote. Its Map is Spark's map id,
	// which may be past MaxMaps.
	Spark bool
}
