package tracker

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker/internal/state"
	"github.com/sluice-shuffle/sluice/wire"
)

// Register announces a shuffle. A second call for the same id fails with
// [shuffle.ErrExists], but the client's own retries of one call do not. The id of
// a removed shuffle is [shuffle.ErrRemoved] until Options.TombstoneTTL has passed.
func (c *Client) Register(ctx context.Context, id shuffle.ID, maps, partitions int) error {
	if err := cmp.Or(id.Validate(), state.CheckShape(maps, partitions)); err != nil {
		return err
	}
	request := &wire.TrackerRegister{Shuffle: id, Maps: maps, Partitions: partitions, Token: newToken()}
	return c.change(ctx, wire.KindTrackerRegister, request, nil)
}

// Added says what became of a status.
type Added struct {
	// Ignored is set if the map began before its executor or host was declared
	// lost, or before an earlier shuffle of this id was removed. The tracker has
	// not kept the output.
	Ignored bool
	// Current is the attempt that readers of the map get, or -1 if it has none.
	// The first attempt to arrive stays current while a copy of it lives; later
	// ones stand by.
	Current int64
	// Copies is set by AddCopies. It counts the addresses at which the output is now
	// registered, but for nodes that are draining or silent for Options.RepairAfter.
	Copies int
	// Draining is set if the output was registered at a node that is draining. That
	// node may stop at any time, so the output is not safe there.
	Draining bool
}

// Add registers a map's output. Adding it again changes nothing. The same attempt
// and content id at another location is a copy.
//
// It fails with [shuffle.ErrLost] if the status's Epoch is from before the shuffle
// was registered and the tracker knows of no loss or removal since, as after a
// restart with nothing stored. To vouch for such an output, set its Epoch to 0.
func (c *Client) Add(ctx context.Context, id shuffle.ID, status shuffle.MapStatus) (Added, error) {
	added, err := c.AddAll(ctx, id, []shuffle.MapStatus{status})
	if err != nil {
		return Added{}, err
	}
	return added[0], nil
}

// AddAll adds any number of outputs, in order, and returns a result for each.
// After an error some may have been added; the call is safe to repeat.
func (c *Client) AddAll(ctx context.Context, id shuffle.ID, statuses []shuffle.MapStatus) ([]Added, error) {
	if err := id.Validate(); err != nil {
		return nil, err
	}
	for _, status := range statuses {
		if err := status.Validate(); err != nil {
			return nil, err
		}
	}
	added := make([]Added, 0, len(statuses))
	for {
		request, reply := wire.TrackerAdd{Shuffle: id, Statuses: statuses[len(added):]}, wire.TrackerAddReply{}
		request.Statuses = request.Statuses[:request.Fit()]
		if err := c.change(ctx, wire.KindTrackerAdd, &request, &reply); err != nil {
			return nil, err
		}
		if len(reply.Results) != len(request.Statuses) {
			return nil, errBadReply("it has not one result for each status")
		}
		first := len(added)
		for _, result := range reply.Results {
			added = append(added, Added{Ignored: result.Ignored, Current: result.Current})
		}
		for _, index := range reply.Draining {
			added[first+index].Draining = true
		}
		if len(added) == len(statuses) {
			return added, nil
		}
	}
}

// RemoveOutput forgets one attempt at one location, and reports whether it was
// there. Any other attempt or copy stays, and so does an output with another
// content id, so a late report of a failure does no harm. A zero content id matches
// any. It reports false, too, if only a retry of the call was answered.
func (c *Client) RemoveOutput(ctx context.Context, id shuffle.OutputID, location shuffle.Location, content shuffle.ContentID) (bool, error) {
	if err := cmp.Or(id.Validate(), location.Validate()); err != nil {
		return false, err
	}
	var reply wire.TrackerCount
	err := c.change(ctx, wire.KindTrackerRemoveOutput, &wire.TrackerRemoveOutput{Output: id, Location: location, Content: content}, &reply)
	return reply.Outputs > 0, err
}

// ReportLost is RemoveOutput for the copies that a read of one shuffle found lost,
// in one request for every 4,096. It returns how many the tracker forgot.
func (c *Client) ReportLost(ctx context.Context, id shuffle.ID, lost []*shuffle.BlockError) (int, error) {
	copies := make([]wire.TrackerCopy, len(lost))
	for i, e := range lost {
		if e == nil || e.Block.ID != id {
			return 0, shuffle.ErrInvalid.Errorf("a report about shuffle %v holds an error that is not about it", id)
		}
		if err := cmp.Or(e.Block.OutputID.Validate(), e.Location.Validate()); err != nil {
			return 0, err
		}
		copies[i] = wire.TrackerCopy{Map: e.Block.Map, Attempt: e.Block.Attempt, Location: e.Location, Content: e.Content}
	}
	forgotten := 0
	for some := range slices.Chunk(copies, wire.TrackerMaxItems) {
		var reply wire.TrackerCount
		err := c.change(ctx, wire.KindTrackerRemoveOutputs, &wire.TrackerRemoveOutputs{Shuffle: id, Copies: some}, &reply)
		if errors.Is(err, shuffle.ErrUnsupported) {
			reply.Outputs, err = c.removeEach(ctx, id, some)
		}
		forgotten += reply.Outputs
		if err != nil {
			return forgotten, err
		}
	}
	return forgotten, nil
}

// removeEach reports to a tracker that takes only one output in a request.
func (c *Client) removeEach(ctx context.Context, id shuffle.ID, copies []wire.TrackerCopy) (forgotten int, err error) {
	for _, o := range copies {
		found, err := c.RemoveOutput(ctx, id.Output(o.Map, o.Attempt), o.Location, o.Content)
		if err != nil {
			return forgotten, err
		}
		if found {
			forgotten++
		}
	}
	return forgotten, nil
}

// RemoveExecutor declares an app's executor lost, and returns how many outputs
// went with it. An empty app means every app that the client's key opens.
//
// Outputs that a service holds stay. Others from that executor are ignored from
// now on if their MapStatus.Epoch is from before this call, so later work can use
// the same executor id.
func (c *Client) RemoveExecutor(ctx context.Context, app, executor string) (int, error) {
	return c.lose(ctx, wire.KindTrackerRemoveExecutor, app, executor)
}

// RemoveHost is like RemoveExecutor for every location whose address has this
// host, services included. Given HOST:PORT, it takes that address alone. Names
// are compared as text, and not resolved.
func (c *Client) RemoveHost(ctx context.Context, app, host string) (int, error) {
	return c.lose(ctx, wire.KindTrackerRemoveHost, app, host)
}

// Retire is RemoveHost for one HOST:PORT whose outputs have been copied. If any
// has no copy elsewhere, or only on silent nodes, it changes nothing and fails with
// [shuffle.ErrExists].
func (c *Client) Retire(ctx context.Context, app, addr string) (int, error) {
	return c.lose(ctx, wire.KindTrackerRetire, app, addr)
}

func (c *Client) lose(ctx context.Context, kind wire.Kind, app, name string) (int, error) {
	var reply wire.TrackerCount
	err := c.change(ctx, kind, &wire.TrackerLoss{App: app, Name: name, Token: newToken()}, &reply)
	return reply.Outputs, err
}

// RemoveShuffle forgets a shuffle, whether or not it is registered, and makes
// calls about it fail with [shuffle.ErrRemoved]. Nodes that have joined delete its
// files within about 10 seconds. To find others, call [Client.Addresses] first.
func (c *Client) RemoveShuffle(ctx context.Context, id shuffle.ID) error {
	if err := id.Validate(); err != nil {
		return err
	}
	defer c.cache.drop(func(cached shuffle.ID) bool { return cached == id })
	return c.change(ctx, wire.KindTrackerRemoveShuffle, &wire.TrackerShuffle{Shuffle: id}, nil)
}

// Purge is RemoveShuffle that also has the nodes with the shuffle's outputs delete
// them at once, and waits up to a second for that. It leaves out the address
// except, which may be empty.
//
// If an output is at an address where no node has joined, or the tracker is of the
// first release, Purge changes nothing and reports false. The caller must then
// clear the [Client.Addresses] itself, as a Node's Remove does.
func (c *Client) Purge(ctx context.Context, id shuffle.ID, except string) (bool, error) {
	if err := id.Validate(); err != nil {
		return false, err
	}
	defer c.cache.drop(func(cached shuffle.ID) bool { return cached == id })
	var reply wire.TrackerPurgeReply
	err := c.change(ctx, wire.KindTrackerPurge, &wire.TrackerPurge{Shuffle: id, Except: except}, &reply)
	if errors.Is(err, shuffle.ErrUnsupported) {
		return false, nil
	}
	return reply.Removed, err
}

// RemoveApp is RemoveShuffle for every shuffle of an app, including those that it
// has yet to register. The first Register after Options.TombstoneTTL starts the
// app afresh.
func (c *Client) RemoveApp(ctx context.Context, app string) error {
	if err := shuffle.ValidateApp(app); err != nil {
		return err
	}
	defer c.cache.drop(func(cached shuffle.ID) bool { return cached.App == app })
	return c.change(ctx, wire.KindTrackerRemoveApp, &wire.TrackerApp{App: app}, nil)
}
