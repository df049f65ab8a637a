package fetcher

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// maxCachedMetadata bounds the bytes of metadata that one read keeps.
	maxCachedMetadata = 16 << 20
	// maxPrefetches bounds the requests for metadata that one read makes ahead at once.
	maxPrefetches = 8
	// prefetchTimeout ends such a request, since Block.Metadata may be waiting for it.
	prefetchTimeout = 2 * time.Second
)

// Metadata returns what the writer stored with the block's output, such as a schema. The
// caller must not change it, and may keep it.
//
// The first call for each map makes one small request, to any copy of the very output that
// the block came from, unless [ReadOptions.PrefetchMetadata] has made it already. A failure
// is a [shuffle.BlockError], and does not end the read.
func (b *Block) Metadata(ctx context.Context) ([]byte, error) {
	r := b.read
	if r == nil {
		return nil, errReleased
	}
	return r.metadata.get(ctx, metadataKey{b.id.Map, b.id.Attempt, b.stored}, func() ([]byte, error) {
		search := metadataSearch{read: r, block: b, failures: map[string]*shuffle.BlockError{}}
		return search.run(ctx)
	})
}

type metadataKey struct {
	mapIndex int
	attempt  int64
	content  shuffle.ContentID
}

// A metadataCache holds the metadata of a read's outputs.
type metadataCache struct {
	mu      sync.Mutex
	cached  map[metadataKey][]byte
	loading map[metadataKey]chan struct{} // closed when the load has ended
	latest  []byte                        // Maps often have the same metadata, and then share this.
	bytes   int

	wanted      []prefetch           // in the order of reading
	everWanted  map[metadataKey]bool // so that each is prefetched once
	prefetchers int
}

type prefetch struct {
	key  metadataKey
	addr string
}

// get returns an output's metadata. It calls load unless that is cached, or another call is loading it.
func (c *metadataCache) get(ctx context.Context, key metadataKey, load func() ([]byte, error)) ([]byte, error) {
	for {
		metadata, cached, othersLoad := c.claim(key)
		if cached {
			return metadata, nil
		}
		if othersLoad == nil {
			metadata, err := load()
			return c.finish(key, metadata, err), err
		}
		select {
		case <-othersLoad:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// claim returns what is cached, or else a load to wait for. If there is neither, the
// caller must load the metadata and call finish.
func (c *metadataCache) claim(key metadataKey) (metadata []byte, cached bool, othersLoad chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	metadata, cached = c.cached[key]
	if cached || c.loading[key] != nil {
		return metadata, cached, c.loading[key]
	}
	if c.loading == nil {
		c.cached, c.loading = map[metadataKey][]byte{}, map[metadataKey]chan struct{}{}
	}
	c.loading[key] = make(chan struct{})
	return nil, false, nil
}

func (c *metadataCache) finish(key metadataKey, metadata []byte, err error) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.loading[key])
	delete(c.loading, key)
	if err != nil {
		return nil
	}
	if !bytes.Equal(metadata, c.latest) {
		if c.bytes+len(metadata) > maxCachedMetadata {
			clear(c.cached)
			c.bytes = 0
		}
		c.latest = slices.Clip(metadata)
		c.bytes += len(metadata)
	}
	c.cached[key] = c.latest
	return c.latest
}

// prefetchMetadata asks a batch's node for the metadata of the batch's outputs, in the
// background. A failure is left for Block.Metadata to meet. Read.mu must be held.
func (r *Read) prefetchMetadata(b *plan.Batch) {
	c := &r.metadata
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.everWanted == nil {
		c.everWanted = map[metadataKey]bool{}
	}
	for _, span := range b.Spans {
		key := metadataKey{span.Map, span.Attempt, span.Content}
		if key.content == 0 || c.everWanted[key] {
			continue
		}
		c.everWanted[key] = true
		c.wanted = append(c.wanted, prefetch{key, b.Node.Addr})
		if c.prefetchers < maxPrefetches {
			c.prefetchers++
			life := r.updater.context()
			r.fetcher.wg.Go(func() { r.runPrefetches(life) })
		}
	}
}

func (r *Read) runPrefetches(life context.Context) {
	for next, ok := r.metadata.nextPrefetch(life); ok; next, ok = r.metadata.nextPrefetch(life) {
		ctx, cancel := context.WithTimeout(life, prefetchTimeout)
		_, _ = r.metadata.get(ctx, next.key, func() ([]byte, error) {
			return r.fetcher.remoteMetadata(ctx, next.addr, r.shuffle.Output(next.key.mapIndex, next.key.attempt), next.key.content)
		})
		cancel()
	}
}

// nextPrefetch returns a request to make. If there is none, the goroutine that asked must
// end. It stops short of filling the cache, which would drop what is still to be used.
func (c *metadataCache) nextPrefetch(life context.Context) (next prefetch, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.wanted) == 0 || life.Err() != nil || c.bytes+maxPrefetches*shuffle.MaxMetadata > maxCachedMetadata {
		c.wanted = nil
		c.prefetchers--
		return next, false
	}
	next, c.wanted = c.wanted[0], c.wanted[1:]
	return next, true
}
