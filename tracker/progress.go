package tracker

import (
	"context"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// Info describes a shuffle.
type Info struct {
	ID         shuffle.ID
	Maps       int
	Partitions int
	Done       int   // maps that have an output
	Outputs    int   // attempts and copies included
	Bytes      int64 // in the current outputs, from their log-scale sizes
	// Coarse is set if the tracker keeps, for each map, only the largest size in
	// each run of partitions. Bytes and totals may then be far too high.
	Coarse bool
	// Epoch is what a map that begins now should carry in its MapStatus. It rises
	// with each registration, loss or removal in the tracker, and with each restart.
	Epoch      uint64
	Registered time.Time
}

func infoOf(m wire.TrackerInfo) Info {
	return Info{
		ID: m.Shuffle, Maps: m.Maps, Partitions: m.Partitions, Done: m.Done, Outputs: m.Outputs,
		Bytes: m.Bytes, Coarse: m.Coarse, Epoch: m.Epoch, Registered: time.UnixMilli(m.Registered),
	}
}

// ask makes a request that only names a shuffle.
func (c *Client) ask(ctx context.Context, kind wire.Kind, id shuffle.ID, reply wire.Message) error {
	if err := id.Validate(); err != nil {
		return err
	}
	return c.call(ctx, kind, &wire.TrackerShuffle{Shuffle: id}, reply)
}

// Describe returns a shuffle's shape and progress.
func (c *Client) Describe(ctx context.Context, id shuffle.ID) (Info, error) {
	var reply wire.TrackerInfo
	if err := c.ask(ctx, wire.KindTrackerDescribe, id, &reply); err != nil {
		return Info{}, err
	}
	return infoOf(reply), nil
}

// Shuffles describes the shuffles of an app, in order of app and number. An empty
// app means every app that the client's key opens.
func (c *Client) Shuffles(ctx context.Context, app string) ([]Info, error) {
	var all []Info
	for request := (wire.TrackerShuffles{App: app}); ; request.After = all[len(all)-1].ID {
		var reply wire.TrackerShufflesReply
		if err := c.call(ctx, wire.KindTrackerShuffles, &request, &reply); err != nil {
			return nil, err
		}
		for _, info := range reply.Shuffles {
			all = append(all, infoOf(info))
		}
		if !reply.More {
			return all, nil
		}
		if len(reply.Shuffles) == 0 || all[len(all)-1].ID.Output(0, 0).Compare(request.After.Output(0, 0)) <= 0 {
			return nil, errBadReply("a page of shuffles does not advance")
		}
	}
}

// Missing lists the maps that have no output, in ascending order.
func (c *Client) Missing(ctx context.Context, id shuffle.ID) ([]int, error) {
	var reply wire.TrackerMissing
	if err := c.ask(ctx, wire.KindTrackerMissing, id, &reply); err != nil {
		return nil, err
	}
	return reply.Maps, nil
}

// Totals returns the bytes in each partition, from log-scale sizes and so up to
// 10% high, and the shuffle's Info at the same moment. They cover the maps that
// are done: check Info.Done and Info.Coarse before planning with them. Its cost
// does not depend on the number of maps.
func (c *Client) Totals(ctx context.Context, id shuffle.ID) ([]int64, Info, error) {
	var reply wire.TrackerTotals
	if err := c.ask(ctx, wire.KindTrackerTotals, id, &reply); err != nil {
		return nil, Info{}, err
	}
	if len(reply.Bytes) != reply.Info.Partitions {
		return nil, Info{}, errBadReply("it has not one total for each partition")
	}
	return reply.Bytes, infoOf(reply.Info), nil
}

// Addresses lists, in order, the addresses that hold any attempt or copy of any
// of a shuffle's maps. The shuffle need not be complete.
func (c *Client) Addresses(ctx context.Context, id shuffle.ID) ([]string, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	var all []string
	for request := (wire.TrackerAddresses{Shuffle: id}); ; request.After = all[len(all)-1] {
		var reply wire.TrackerAddressesReply
		if err := c.call(ctx, wire.KindTrackerAddresses, &request, &reply); err != nil {
			return nil, err
		}
		if all = append(all, reply.Addresses...); !reply.More {
			return all, nil
		}
		if len(reply.Addresses) == 0 || all[len(all)-1] <= request.After {
			return nil, errBadReply("a page of addresses does not advance")
		}
	}
}

type waitKey struct {
	id      shuffle.ID
	changes uint64
}

// pollEvery is the least time between polls, for when the tracker holds none back.
const pollEvery = 250 * time.Millisecond

// longPoll returns how long the tracker may hold back a poll that begins now, and
// the earliest time for the next if this one brings nothing.
func (c *Client) longPoll() (hold time.Duration, next time.Time) {
	hold = min(maxHold, c.options.Timeout/3)
	return hold, time.Now().Add(min(pollEvery, hold))
}

// Wait returns once every map of a shuffle has an output. It also waits for a
// shuffle that is not yet registered, and fails if the shuffle is removed.
func (c *Client) Wait(ctx context.Context, id shuffle.ID) error {
	if err := id.Validate(); err != nil {
		return err
	}
	_, _, err := c.waits.do(ctx, waitKey{id, c.changes.Load()}, func(ctx context.Context) (none struct{}, err error) {
		for err == nil {
			var reply wire.TrackerWaitReply
			hold, next := c.longPoll()
			request := wire.TrackerWait{Shuffle: id, Millis: hold.Milliseconds()}
			if err = c.call(ctx, wire.KindTrackerWait, &request, &reply); err != nil || reply.Complete {
				break
			}
			err = c.pause(ctx, time.Until(next))
		}
		return none, err
	})
	return err
}
