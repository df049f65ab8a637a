package sluice

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// relocateAfter is how soon a read asks again after the tracker failed to answer.
const relocateAfter = time.Second

// A locator tells one read where its outputs are now. It only ever speaks of the
// registration that the read looked up.
type locator struct {
	node  *Node
	query tracker.Query
	found *tracker.Result // has no Sources if the read follows its maps

	mu       sync.Mutex
	epoch    uint64 // up to which the read has been told of losses
	failed   bool   // a Locate has had no answer since the last Wait; the streams of a merge each make their own
	offered  map[shuffle.OutputID]shuffle.ContentID
	followed map[followedOutput]bool // in place of offered, if the read follows its maps
}

func (n *Node) newLocator(query tracker.Query, found *tracker.Result) *locator {
	return &locator{node: n, query: query, found: found, epoch: found.Epoch}
}

// Locate returns, for each map, the attempts that the read may take: the pinned
// one, or else the current one and any other that the read may already be on.
func (l *locator) Locate(ctx context.Context, maps []int) ([]shuffle.Source, error) {
	all, err := member.Locate(ctx, l.node.tracker, wire.TrackerLocate{
		Shuffle: l.query.Shuffle, Epoch: l.found.Epoch, Partitions: l.query.Partitions, Maps: maps,
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	// An old tracker, or one that has forgotten the shuffle, would only say the same again.
	if err != nil && !errors.Is(err, shuffle.ErrUnsupported) && !errors.Is(err, shuffle.ErrNotRegistered) {
		l.failed = true
	}
	var allowed []shuffle.Source
	for i, source := range all {
		current := i == 0 || all[i-1].Map != source.Map
		if l.allowsLocked(source, current) {
			allowed = append(allowed, source)
		}
	}
	return allowed, err
}

func (l *locator) allowsLocked(source shuffle.Source, current bool) bool {
	if len(l.found.Sources) == 0 {
		// The read may be waiting for a rerun, under any number. Once it has yielded a
		// block of a map, the fetcher keeps to that output's content id.
		if current {
			l.noteLocked(source)
		}
		return l.followed[followedOutput{source.Map, source.Attempt, source.Content}]
	}
	// Within a read, an attempt's number always means the same bytes.
	if i := source.Map - l.found.Sources[0].Map; i >= 0 && i < len(l.found.Sources) && l.found.Sources[i].Attempt == source.Attempt {
		return l.found.Sources[i].Content == source.Content
	}
	id := l.query.Shuffle.Output(source.Map, source.Attempt)
	if content, ok := l.offered[id]; ok {
		return content == source.Content
	}
	if _, pinned := l.query.Pinned[source.Map]; pinned || !current {
		return false
	}
	if l.offered == nil {
		l.offered = map[shuffle.OutputID]shuffle.ContentID{}
	}
	l.offered[id] = source.Content
	return true
}

type followedOutput struct {
	mapIndex int
	attempt  int64
	content  shuffle.ContentID
}

// noteLocked records an output that a following read may be on.
func (l *locator) noteLocked(source shuffle.Source) {
	if l.followed == nil {
		l.followed = map[followedOutput]bool{}
	}
	l.followed[followedOutput{source.Map, source.Attempt, source.Content}] = true
}

// A feed gives a following read its maps, and tells its locator of them.
type feed struct {
	*tracker.Follower
	locator *locator
}

func (f *feed) Next(ctx context.Context) ([]shuffle.Source, error) {
	sources, err := f.Follower.Next(ctx)
	f.locator.mu.Lock()
	defer f.locator.mu.Unlock()
	for _, source := range sources {
		f.locator.noteLocked(source)
	}
	return sources, err
}

// Wait blocks until the shuffle has lost an output that the read has not been
// told of, or was removed.
func (l *locator) Wait(ctx context.Context) error {
	l.mu.Lock()
	epoch, failed := l.epoch, l.failed
	l.failed = false
	l.mu.Unlock()
	if failed {
		select {
		case <-time.After(relocateAfter):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	next, err := l.node.member.Wait(ctx, wire.TrackerWatch{Shuffle: l.query.Shuffle, Epoch: epoch, Losses: true})
	if shuffle.KindOf(err) == shuffle.ErrRemoved {
		return nil // The next Locate says so, and that ends the read.
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch = next
	return nil
}
