package fetcher

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher/internal/plan"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/outputs"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// relocateEvery is how often a search that is held up asks the Locator about its output.
const relocateEvery = time.Second

var errDropped = shuffle.ErrLost.Errorf("the tracker has dropped this copy, and its node does not answer: %w", shuffle.ErrUnavailable)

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
	bounded, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(f.life, cancel)
	metadata, err := s.withRetries(bounded)
	detach()
	cancel()
	f.unregister(nil)
	if err != nil && f.life.Err() != nil {
		return nil, errClosed
	}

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
	options := &s.read.fetcher.options
	s.addCopies([]shuffle.Location{*s.block.from})
	s.addCopies(s.block.source.Locations)
	for retries := options.Retries; ; retries-- {
		// The list grows while it is walked, if a lookup finds more copies.
		for i, located := 0, false; i < len(s.copies); i++ {
			if metadata, ok := s.try(ctx, s.copies[i]); ok {
				return metadata, nil
			}
			if i == len(s.copies)-1 && !located {
				located = true
				s.relocate(ctx)
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case retries == 0 || !slices.ContainsFunc(s.copies, s.isWorthTrying):
			return nil, s.giveUp()
		}
		s.whileListed(ctx, s.copies[slices.IndexFunc(s.copies, s.isWorthTrying)], func(ctx context.Context) {
			select {
			case <-time.After(options.RetryWait):
			case <-ctx.Done():
			}
		})
	}
}

func hasAddr(locations []shuffle.Location, addr string) bool {
	return slices.ContainsFunc(locations, func(l shuffle.Location) bool { return l.Addr == addr })
}

func (s *metadataSearch) addCopies(locations []shuffle.Location) {
	for _, location := range locations {
		if !hasAddr(s.copies, location.Addr) {
			s.copies = append(s.copies, location)
		}
	}
}

// listed returns the copies of the output that the Locator has now, if it says.
func (s *metadataSearch) listed(ctx context.Context) (copies []shuffle.Location, ok bool) {
	locator, b := s.read.updater.locator, s.block
	if locator == nil || b.content == 0 {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	found, err := locator.Locate(ctx, []int{b.id.Map})
	for _, source := range found {
		if source.Map == b.id.Map && source.Attempt == b.id.Attempt && source.Content == b.content {
			copies = source.Locations
		}
	}
	return copies, err == nil
}

// relocate adds the copies that are new, and gives up those that have failed and been dropped.
func (s *metadataSearch) relocate(ctx context.Context) {
	listed, ok := s.listed(ctx)
	if !ok {
		return
	}
	s.addCopies(listed)
	for addr, failure := range s.failures {
		if mux.Retryable(failure.Err) && !hasAddr(listed, addr) {
			failure.Err = errDropped
		}
	}
}

// whileListed runs work, and cuts it short if that takes long and the copy has been dropped.
func (s *metadataSearch) whileListed(ctx context.Context, at shuffle.Location, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	watched, dropped := make(chan struct{}), false
	timer := time.AfterFunc(relocateEvery, func() {
		defer close(watched)
		for ctx.Err() == nil {
			if listed, ok := s.listed(ctx); ok && !hasAddr(listed, at.Addr) {
				dropped = true
				cancel()
			}
			select {
			case <-time.After(relocateEvery):
			case <-ctx.Done():
			}
		}
	})
	work(ctx)
	cancel()
	if !timer.Stop() {
		<-watched
	}
	if dropped {
		s.fail(at, errDropped)
	}
}

func (s *metadataSearch) fail(at shuffle.Location, cause error) {
	s.failures[at.Addr] = &shuffle.BlockError{Block: s.block.id, Location: at, Content: s.block.stored, Err: cause}
}

func (s *metadataSearch) isWorthTrying(at shuffle.Location) bool {
	failure := s.failures[at.Addr]
	return failure == nil || !plan.IsLoss(failure) && mux.Retryable(failure.Err)
}

// try asks one copy, and notes why if that fails.
func (s *metadataSearch) try(ctx context.Context, at shuffle.Location) (metadata []byte, ok bool) {
	if !s.isWorthTrying(at) {
		return nil, false
	}
	f, b := s.read.fetcher, s.block
	if f.local != nil && at.Addr == f.options.LocalAddr {
		if metadata, ok := f.localMetadata(ctx, b.id.OutputID, b.stored); ok {
			return bytes.Clone(metadata), true // The original is shared, and may be part of a far larger buffer.
		}
	}
	s.whileListed(ctx, at, func(ctx context.Context) {
		var err error
		metadata, err = f.remoteMetadata(ctx, at.Addr, b.id.OutputID, b.stored)
		ok = err == nil
		if !ok {
			s.fail(at, err)
		}
	})
	return metadata, ok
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

// remoteMetadata asks a node once. A content id of zero accepts whatever is stored under the name.
func (f *Fetcher) remoteMetadata(ctx context.Context, addr string, id shuffle.OutputID, content shuffle.ContentID) ([]byte, error) {
	p := f.acquire(addr)
	defer f.release(p)
	var reply wire.Description
	if err := p.caller.CallAbout(ctx, shuffle.OutputScope(id), wire.KindDescribe, &wire.Describe{Output: id, MetadataOnly: true, Content: content}, &reply); err != nil {
		return nil, err
	}
	if content != 0 && reply.Content != content {
		return nil, shuffle.ErrLost.Errorf("the output was replaced during the read: it has content %v, not %v", reply.Content, content)
	}
	return reply.Metadata, nil
}

// localMetadata is remoteMetadata for a local output. It leaves errors for the server to name.
func (f *Fetcher) localMetadata(ctx context.Context, id shuffle.OutputID, content shuffle.ContentID) (metadata []byte, ok bool) {
	want := outputs.Want{Key: outputs.NativeKey(id), Content: content}
	if metadata, cached := f.local.Metadata(&want); cached {
		return metadata, true
	}
	index, err := f.localIndex(ctx, id)
	if err != nil || content != 0 && index.Content != content {
		return nil, false
	}
	f.local.KeepMetadata(&want, index.Metadata)
	return index.Metadata, true
}

// localIndex returns the index of a local output. Unless that is in memory, a disk's worker
// reads it, and is given up if the disk is stuck.
func (f *Fetcher) localIndex(ctx context.Context, id shuffle.OutputID) (*shuffle.Index, error) {
	if memory, ok := f.options.Local.(shuffle.MemoryResolver); ok {
		if output := memory.InMemory(id); output != nil {
			return output.Index(), nil
		}
	}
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
