package fetcher

import (
	"context"
	"errors"
	"io"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Feed gives a read its maps as they commit. A tracker's Follower is one.
//
// The read ends when it has yielded the blocks of every map. If a map loses its last copy
// before the read has yielded any of it, the read tells OnLost, and waits for the Feed to
// give that map again. So OnLost must lead to the map being run again. A copy or a standby
// that the Locator then shows will do as well.
//
// While it waits for maps, a read holds none of its Budget but for retained blocks.
type Feed interface {
	// Maps returns the maps to read, of which there is at least one.
	Maps() shuffle.Range
	// Next blocks until it can return outputs that it has not returned before, with Sizes
	// for the read's partitions. They must not change afterwards. An error ends the read.
	// There is one call at a time, on a goroutine of the read's own, and only while the
	// read lacks a map. It must end with its context.
	Next(ctx context.Context) ([]shuffle.Source, error)
}

// followedMaps returns the maps that come from the request's Feed: none if it has no Feed.
func (r *Request) followedMaps() (shuffle.Range, error) {
	if r.Feed == nil {
		return shuffle.Range{}, nil
	}
	if len(r.Sources) > 0 {
		return shuffle.Range{}, shuffle.ErrInvalid.Errorf("a request has Sources or a Feed, not both")
	}
	maps := r.Feed.Maps()
	if maps.Validate(shuffle.MaxMaps) != nil {
		return maps, shuffle.ErrInvalid.Errorf("the Feed's maps %v are none, or out of range", maps)
	}
	return maps, nil
}

// feedIfDue asks the Feed for maps, if the planner lacks any.
func (u *updater) feedIfDue() {
	r := u.read
	if u.feed == nil || u.feeding || !r.planner.AwaitsMaps() || r.planner.Err() != nil {
		return
	}
	u.feeding = true
	var found []shuffle.Source
	var err error
	u.run(func(ctx context.Context) { found, err = u.feed.Next(ctx) }, func() {
		u.feeding = false
		if errors.Is(err, io.EOF) { // It must not pass for the end of the read.
			err = shuffle.KindOf(err).Errorf("the feed of maps failed: %v", err)
		}
		if err != nil {
			r.planner.Abort(err)
			return
		}
		r.planner.Add(found, r.now())
		if !r.waiting { // The blocks are fetched while the consumer is at other work.
			r.schedule(false)
		}
		u.feedIfDue()
	})
}

// releaseWhileStalled gives the budget back, since the maps that the read waits for may
// need it to be written.
func (r *Read) releaseWhileStalled() {
	for evicted := r.account.budget != nil; evicted; {
		evicted = r.planner.Evict()
	}
	r.account.giveBack(0)
}
