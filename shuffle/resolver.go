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

// A MemoryResolver is a Resolver that holds some outputs in memory. Those are served
// with no descriptor and no call of Open, and are never cached. So a type that embeds
// a MemoryResolver to change what Open returns must change InMemory too.
type MemoryResolver interface {
	Resolver
	// InMemory returns what Open would, or nil if the output is not in memory. It
	// must not block.
	InMemory(id OutputID) *MemoryOutput
}

// A MemoryOutput is an output in memory. Nothing in it may be changed, even after
// the output is removed.
type MemoryOutput struct {
	data  []byte
	index *Index
	// firstChecksum has each block's place in index.Checksums.
	firstChecksum []uint32
}

// NewMemoryOutput keeps data and index. It fails unless the index is valid and its
// blocks lie within data.
func NewMemoryOutput(data []byte, index *Index) (*MemoryOutput, error) {
	if index == nil {
		return nil, ErrInvalid.Errorf("an output needs an index")
	}
	if err := index.Validate(); err != nil {
		return nil, err
	}
	o := &MemoryOutput{data: data, index: index, firstChecksum: make([]uint32, len(index.Blocks))}
	pieces := 0
	for p, block := range index.Blocks {
		if block.Length > 0 && block.Offset+block.Length > int64(len(data)) {
			return nil, ErrCorrupt.Errorf("the data ends within partition %d", p)
		}
		o.firstChecksum[p] = uint32(pieces)
		pieces += block.Pieces()
	}
	return o, nil
}

// Data returns the bytes that a data file would hold.
func (o *MemoryOutput) Data() []byte { return o.data }

// Index returns the output's index.
func (o *MemoryOutput) Index() *Index { return o.index }

// Checksums returns those of the pieces of partition p, if the index has any.
func (o *MemoryOutput) Checksums(p int) []uint32 {
	if len(o.index.Checksums) == 0 {
		return nil
	}
	return o.index.Checksums[o.firstChecksum[p]:][:o.index.Blocks[p].Pieces()]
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
