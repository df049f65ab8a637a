package main

import (
	"context"
	"fmt"
	"slices"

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
	request.Locator = currentAttempts{c.tracker, wire.TrackerLocate{Shuffle: id, Epoch: follower.Epoch(), Partitions: request.Partitions}}
	request.OnLostAll = func(lost []*shuffle.BlockError) {
		if _, err := c.tracker.ReportLost(ctx, id, lost); err != nil {
			fail(fmt.Errorf("%w; and the tracker could not be told: %w", lost[0], err))
		}
	}
	return nil
}

// currentAttempts is a Locator that finds the copies of each map's current attempt. Without
// it, a read would wait for a rerun of a map that has a copy newer than the read.
type currentAttempts struct {
	tracker *tracker.Client
	request wire.TrackerLocate
}

func (l currentAttempts) Locate(ctx context.Context, maps []int) ([]shuffle.Source, error) {
	l.request.Maps = maps
	attempts, err := member.Locate(ctx, l.tracker, l.request)
	return slices.CompactFunc(attempts, func(a, b shuffle.Source) bool { return a.Map == b.Map }), err
}

func (currentAttempts) Wait(context.Context) error {
	return shuffle.ErrUnsupported.Errorf("only a node that has joined the tracker hears of losses")
}
