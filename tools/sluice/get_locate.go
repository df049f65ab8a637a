package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// follow has a request take its maps from the tracker as they commit. It calls fail if a
// loss cannot be reported, since nobody would then run that map again.
func (c *client) follow(ctx context.Context, request *fetcher.Request, fail func(error)) error {
	id := request.Shuffle
	follower, err := c.tracker.Follow(ctx, tracker.Query{Shuffle: id, Partitions: request.Partitions})
	if err != nil {
		return err
	}
	request.Feed = follower
	request.Locator = c.newLocator(request, follower.Epoch())
	request.OnLostAll = func(lost []*shuffle.BlockError) {
		if _, err := c.tracker.ReportLost(ctx, id, lost); err != nil {
			fail(fmt.Errorf("%w; and the tracker could not be told: %w", lost[0], err))
		}
	}
	return nil
}

// relocateAfter is how soon get asks again after the tracker failed to answer.
const relocateAfter = time.Second

// A locator finds the copies that are made while get runs, as when a node is drained.
type locator struct {
	tracker *tracker.Client
	request wire.TrackerLocate
	// found has the outputs to keep to, by map. If it is nil, each map's current attempt is taken.
	found []shuffle.Source
	// failed holds a token if a Locate has had no answer since the last Wait.
	failed chan struct{}
}

func (c *client) newLocator(request *fetcher.Request, epoch uint64) locator {
	return locator{
		tracker: c.tracker, found: request.Sources, failed: make(chan struct{}, 1),
		request: wire.TrackerLocate{Shuffle: request.Shuffle, Epoch: epoch, Partitions: request.Partitions},
	}
}

func (l locator) Locate(ctx context.Context, maps []int) ([]shuffle.Source, error) {
	l.request.Maps = maps
	attempts, err := member.Locate(ctx, l.tracker, l.request)
	if err != nil {
		select {
		case l.failed <- struct{}{}:
		default:
		}
	}
	if l.found == nil {
		return slices.CompactFunc(attempts, func(a, b shuffle.Source) bool { return a.Map == b.Map }), err
	}
	return slices.DeleteFunc(attempts, func(s shuffle.Source) bool {
		return s.Map >= len(l.found) || s.Attempt != l.found[s.Map].Attempt || s.Content != l.found[s.Map].Content
	}), err
}

// Wait hears of no losses, as only a node that has joined the tracker does. It has a
// following read repeat a lookup that failed: a map that still has a copy never runs
// again, so nothing else would end the wait for it.
func (l locator) Wait(ctx context.Context) error {
	if l.found != nil {
		return shuffle.ErrUnsupported.Errorf("only a node that has joined the tracker hears of losses")
	}
	select {
	case <-l.failed:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-time.After(relocateAfter):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
