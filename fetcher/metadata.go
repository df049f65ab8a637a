package fetcher

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// maxCachedMetadata bounds the bytes of metadata that one read keeps.
const maxCachedMetadata = 16 << 20

// Metadata returns what the writer stored with the block's output, such as a schema. The
// caller must not change it, and may keep it.
//
// The first call for each map makes one small request, to any copy of the very output
// that the block came from. A failure is a [shuffle.BlockError], and does not end the read.
func (b *Block) Metadata(ctx context.Context) ([]byte, error) {
	r := b.read
	if r == nil {
		return nil, errReleased
	}
	return r.metadata.get(ctx, b.id.Map, func() ([]byte, error) {
		search := metadataSearch{read: r, block: b, failures: map[string]*shuffle.BlockError{}}
		return search.run(ctx)
	})
}

// A metadataCache holds the metadata of a read's maps. A map's output is fixed once a
// block of it has been yielded, so the map's index is the key.
type metadataCache struct {
	mu      sync.Mutex
	byMap   map[int][]byte
	loading map[int]chan struct{} // closed when the load has ended
	latest  []byte                // Maps often have the same metadata, and then share this.
	bytes   int
}

// get returns a map's metadata. It calls load unless that is cached, or another call is loading it.
func (c *metadataCache) get(ctx context.Context, mapIndex int, load func() ([]byte, error)) ([]byte, error) {
	for {
		metadata, cached, othersLoad := c.claim(mapIndex)
		if cached {
			return metadata, nil
		}
		if othersLoad == nil {
			metadata, err := load()
			return c.finish(mapIndex, metadata, err), err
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
func (c *metadataCache) claim(mapIndex int) (metadata []byte, cached bool, othersLoad chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	metadata, cached = c.byMap[mapIndex]
	if cached || c.loading[mapIndex] != nil {
		return metadata, cached, c.loading[mapIndex]
	}
	if c.loading == nil {
		c.byMap, c.loading = map[int][]byte{}, map[int]chan struct{}{}
	}
	c.loading[mapIndex] = make(chan struct{})
	return nil, false, nil
}

func (c *metadataCache) finish(mapIndex int, metadata []byte, err error) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.loading[mapIndex])
	delete(c.loading, mapIndex)
	if err != nil {
		return nil
	}
	if !bytes.Equal(metadata, c.latest) {
		if c.bytes+len(metadata) > maxCachedMetadata {
			clear(c.byMap)
			c.bytes = 0
		}
		c.latest = slices.Clip(metadata)
		c.bytes += len(metadata)
	}
	c.byMap[mapIndex] = c.latest
	return c.latest
}

// A metadataSearch asks the copies of a block's output for its metadata, until one answers.
// It uses the connection for calls, so it never waits for room in a window.
type metadataSearch struct {
	read     *Read
	block    *Block
	copies   []shuffle.Location
	failures map[string]*shuffle.BlockError // the latest at each address
}

func (s *metadataSearch) run(ctx context.Context) ([]byte, error) {
	f := s.read.fetcher
	if !f.register(nil) {
		return nil, errClosed
	}
	metadata, err := s.withRetries(ctx)
	f.unregister(nil)

	var losses []*shuffle.BlockError
	for _, failure := range s.failures {
		if plan.IsLoss(failure) {
			losses = append(losses, failure)
		}
	}
	s.read.options.reportLost(losses)
	return metadata, err
}

func (s *metadataSearch) withRetries(ctx context.Context) ([]byte, error) {
	f := s.read.fetcher
	s.addCopies([]shuffle.Location{*s.block.from})
	s.addCopies(s.block.source.Locations)
	for retries := f.options.Retries; ; retries-- {
		// The list grows while it is walked, if a lookup finds more copies.
		for i, located := 0, false; i < len(s.copies); i++ {
			if metadata, ok := s.try(ctx, s.copies[i]); ok {
				return metadata, nil
			}
			if i == len(s.copies)-1 && !located {
				located = true
				s.locate(ctx)
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case f.life.Err() != nil:
			return nil, errClosed
		case retries == 0 || !slices.ContainsFunc(s.copies, s.isWorthTrying):
			return nil, s.giveUp()
		}
		select {
		case <-time.After(f.options.RetryWait):
		case <-f.life.Done():
		case <-ctx.Done():
		}
	}
}

func (s *metadataSearch) addCopies(locations []shuffle.Location) {
	for _, location := range locations {
		if !slices.ContainsFunc(s.copies, func(l shuffle.Location) bool { return l.Addr == location.Addr }) {
			s.copies = append(s.copies, location)
		}
	}
}

// locate adds the copies that have been made since the read's lookup.
func (s *metadataSearch) locate(ctx context.Context) {
	locator, b := s.read.updater.locator, s.block
	if locator == nil || b.stored == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	defer context.AfterFunc(s.read.fetcher.life, cancel)()
	found, _ := locator.Locate(ctx, []int{b.id.Map}) // After an error, the known copies are all there is.
	for _, source := range found {
		if source.Map == b.id.Map && source.Attempt == b.id.Attempt && source.Content == b.stored {
			s.addCopies(source.Locations)
		}
	}
}

func (s *metadataSearch) isWorthTrying(at shuffle.Location) bool {
	failure := s.failures[at.Addr]
	return failure == nil || mux.Retryable(failure.Err)
}

// try asks one copy, and notes why if that fails.
func (s *metadataSearch) try(ctx context.Context, at shuffle.Location) (metadata []byte, ok bool) {
	if !s.isWorthTrying(at) {
		return nil, false
	}
	f, b := s.read.fetcher, s.block
	if f.local != nil && at.Addr == f.options.LocalAddr {
		if index, err := f.localIndex(ctx, b.id.OutputID); err == nil && s.matches(index) {
			return bytes.Clone(index.Metadata), true // The original may be part of a far larger buffer.
		}
	}
	p := f.acquire(at.Addr)
	defer f.release(p)
	var reply wire.Description
	err := p.caller.CallAbout(ctx, shuffle.OutputScope(b.id.OutputID), wire.KindDescribe, &wire.Describe{Output: b.id.OutputID, MetadataOnly: true}, &reply)
	if err == nil && !s.matches(&reply.Index) {
		err = shuffle.ErrLost.Errorf("the output was replaced during the read: it has content %v, not %v", reply.Content, b.stored)
	}
	if err != nil {
		s.failures[at.Addr] = &shuffle.BlockError{Block: b.id, Location: at, Content: b.stored, Err: err}
		return nil, false
	}
	return reply.Metadata, true
}

func (s *metadataSearch) matches(index *shuffle.Index) bool {
	return s.block.stored == 0 || index.Content == s.block.stored
}

// giveUp counts the copies that are still out of reach as lost, and returns the error of the search.
func (s *metadataSearch) giveUp() error {
	for _, failure := range s.failures {
		if shuffle.KindOf(failure) == shuffle.ErrUnavailable {
			failure.Err = shuffle.ErrLost.Errorf("its node is out of reach: %w", failure.Err)
		}
	}
	for _, at := range s.copies {
		if failure := s.failures[at.Addr]; errors.Is(failure, shuffle.ErrRemoved) {
			return failure
		}
	}
	return s.failures[s.copies[0].Addr]
}

// localIndex reads the index of a local output on a disk's worker, and gives up if that disk is stuck.
func (f *Fetcher) localIndex(ctx context.Context, id shuffle.OutputID) (*shuffle.Index, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.life, cancel)()
	var name string
	if disks, ok := f.options.Local.(shuffle.DiskResolver); ok {
		name = disks.Disk(id)
	}
	var index *shuffle.Index
	load := &coldSpan{done: make(chan struct{})}
	job, err := f.disks.Queue(name, id.App, &f.diskJobs).Submit(func() {
		defer close(load.done)
		file, opened, err := f.options.Local.Open(ctx, id)
		if err == nil {
			_ = file.Close()
		}
		if err == nil && opened == nil {
			err = shuffle.ErrInternal.Errorf("the resolver returned no index")
		}
		index, load.err = opened, err
	}, disk.StuckAfter)
	if err != nil {
		return nil, err
	}
	load.job = job
	tick := time.NewTicker(disk.StuckAfter / 8)
	defer tick.Stop()
	if err := load.wait(ctx, tick.C); err != nil {
		return nil, err
	}
	return index, nil
}
