package tracker

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Follower hears of the maps of one registration of a shuffle as they finish.
// It holds nothing at the tracker between calls, and so needs no closing. It is
// not safe for concurrent use, but Maps and Epoch may be called at any time.
type Follower struct {
	client  *Client
	request wire.TrackerFollow
	maps    shuffle.Range
	epoch   uint64

	ready     []shuffle.Source // heard of, and not yet returned by Next
	more      bool             // the tracker has more without waiting
	delivered []bool           // by map, from maps.Start
	pending   int
}

// Follow begins to follow the maps of a query, and waits for none of them. The
// shuffle must be registered. A pinned map is available once the tracker has that
// attempt. A tracker of the first release answers [shuffle.ErrUnsupported].
func (c *Client) Follow(ctx context.Context, query Query) (*Follower, error) {
	lookup, err := query.request()
	if err != nil {
		return nil, err
	}
	f := &Follower{client: c, request: wire.TrackerFollow{Shuffle: lookup.Shuffle, Partitions: lookup.Partitions, Maps: lookup.Maps, Pins: lookup.Pins}}
	var page wire.TrackerFollowReply
	if err := c.call(ctx, wire.KindTrackerFollow, &f.request, &page); err != nil {
		return nil, err
	}
	f.maps = lookup.Maps
	if query.Maps == nil {
		f.maps.End = page.Total
	}
	f.epoch, f.request.Epoch = page.Epoch, page.Epoch
	f.delivered, f.pending = make([]bool, f.maps.Len()), f.maps.Len()
	if err := f.take(&page); err != nil {
		return nil, err
	}
	return f, nil
}

// Maps returns the range of maps that is followed.
func (f *Follower) Maps() shuffle.Range { return f.maps }

// Epoch returns the tracker's epoch when Follow was called, which names the
// registration that is followed.
func (f *Follower) Epoch() uint64 { return f.epoch }

// Pending returns how many of the maps Next has never returned.
func (f *Follower) Pending() int { return f.pending }

// Next returns the maps that have become available since its last call, and waits
// while there are none, even if Pending is 0. The first call returns all that
// were there at Follow. The sources belong to the caller, but may share their
// Locations with each other.
//
// A map comes again when it gets a new current attempt, after a loss. Any map may
// also come again unchanged, as all do after a restart of the tracker, so the
// caller must skip those that it has.
//
// Next fails with [shuffle.ErrRemoved] if the shuffle was removed, and with
// [shuffle.ErrLost] if the tracker has otherwise forgotten this registration.
// After any other error it can be called again, and has missed nothing.
func (f *Follower) Next(ctx context.Context) ([]shuffle.Source, error) {
	for len(f.ready) == 0 || f.request.Cursor.Unlisted > 0 {
		if err := f.ask(ctx); err != nil {
			return nil, err
		}
	}
	sources := f.ready
	f.ready = nil
	for _, source := range sources {
		if delivered := &f.delivered[source.Map-f.maps.Start]; !*delivered {
			*delivered = true
			f.pending--
		}
	}
	return sources, nil
}

// ask gets one page, which may be empty.
func (f *Follower) ask(ctx context.Context) error {
	hold, earliest := f.client.longPoll()
	f.request.Millis = hold.Milliseconds()
	if f.more {
		f.request.Millis = 0
	}
	var page wire.TrackerFollowReply
	if err := f.client.call(ctx, wire.KindTrackerFollow, &f.request, &page); err != nil {
		return err
	}
	if err := f.take(&page); err != nil {
		return err
	}
	if len(f.ready) > 0 || f.more || f.request.Millis == 0 {
		return nil
	}
	return f.client.pause(ctx, time.Until(earliest))
}

// take adds a page to the ready sources, if it is what was asked for.
func (f *Follower) take(page *wire.TrackerFollowReply) error {
	n, width := len(page.Maps), f.request.Partitions.Len()
	switch {
	case page.Total != f.maps.Len(), n > 0 && (page.Maps[0] < f.maps.Start || page.Maps[n-1] >= f.maps.End):
		return errBadReply("it covers other maps than are followed")
	case int64(len(page.Sizes)) != int64(n)*int64(width):
		return errBadReply("it has not one size for each block")
	case page.Cursor == f.request.Cursor && (page.More || page.Cursor.Unlisted > 0):
		return errBadReply("a page of maps does not advance")
	}
	f.request.Cursor, f.more = page.Cursor, page.More
	if n == 0 {
		return nil
	}
	f.ready = append(f.ready, make([]shuffle.Source, n)...)
	sources := f.ready[len(f.ready)-n:]
	layOut(sources, page.Table, slices.Clone(page.Sizes), page.Coarse)
	for i, index := range page.Maps {
		sources[i].Map = index
	}
	return nil
}
