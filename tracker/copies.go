package tracker

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Placement asks for nodes to upload one output to.
type Placement struct {
	App   string
	Count int   // at most shuffle.MaxCopies
	Bytes int64 // the free space that each node needs
	// Holders are the addresses that have the output. They are left out, and their
	// hosts are avoided.
	Holders []string
	Exclude []string // other addresses to leave out
}

// Place picks up to Count of the nodes that have joined and take the app's
// uploads. None is draining, silent, failing or full. They are on hosts different
// from each other's and from the holders' as far as there are enough, and
// otherwise drawn at random, weighted by free space. Fewer than Count is no error.
func (c *Client) Place(ctx context.Context, p Placement) ([]shuffle.Location, error) {
	if err := cmp.Or(shuffle.ValidateApp(p.App), checkCopies(p.Count)); err != nil {
		return nil, err
	}
	if p.Bytes < 0 {
		return nil, shuffle.ErrInvalid.Errorf("a placement of %d bytes", p.Bytes)
	}
	var reply wire.TrackerLocations
	if err := c.call(ctx, wire.KindTrackerPlace, new(wire.TrackerPlace(p)), &reply); err != nil {
		return nil, err
	}
	if len(reply.Locations) > p.Count {
		return nil, errBadReply("it has more nodes than were asked for")
	}
	return reply.Locations, nil
}

func checkCopies(n int) error {
	switch {
	case n < 0:
		return shuffle.ErrInvalid.Errorf("an output cannot have %d copies", n)
	case n > shuffle.MaxCopies:
		return shuffle.ErrLimit.Errorf("%d copies of an output; the limit is %d", n, shuffle.MaxCopies)
	}
	return nil
}

// AddCopies is [Client.Add] for one output at each of several locations, in one
// request. The status needs a content id, and its Location is not used. A want
// above 0 records how many copies the output should have from now on; see
// [Client.Repairs].
//
// A location that was declared lost since the status's Epoch is skipped, and
// Added.Ignored is set only if all were. Compare Added.Copies with want to see
// whether more are needed.
func (c *Client) AddCopies(ctx context.Context, id shuffle.ID, status shuffle.MapStatus, at []shuffle.Location, want int) (Added, error) {
	if err := cmp.Or(id.Validate(), checkCopies(len(at)), checkCopies(want)); err != nil {
		return Added{}, err
	}
	for _, status.Location = range at {
		if err := status.Validate(); err != nil {
			return Added{}, err
		}
	}
	request := &wire.TrackerAddCopies{
		Output: id.Output(status.Map, status.Attempt), Content: status.Content, Epoch: status.Epoch,
		Want: want, Locations: at, Sizes: status.Sizes,
	}
	var reply wire.TrackerAddCopiesReply
	if err := c.change(ctx, wire.KindTrackerAddCopies, request, &reply); err != nil {
		return Added{}, err
	}
	return Added(reply), nil
}

// A Repair is an output that a node should copy to others.
type Repair struct {
	Output  shuffle.OutputID
	Content shuffle.ContentID
	Epoch   uint64   // for the status of the new copies
	Bytes   int64    // from its log-scale sizes, and so too high
	Holders []string // the addresses of all its copies, whether or not they count
	Need    int      // how many more it should get
}

// Repairs returns some of the outputs that the node at addr should copy to other
// nodes, and how many there are in all. An empty app means every app that the
// client's key opens. It returns at most limit, and at most 512. The choice is
// random, so outputs that cannot be copied hold up no others.
//
// An output should have the copies that [Client.AddCopies] asked for, or else
// one. Copies on nodes that are draining, or silent for Options.RepairAfter, do
// not count. Each repair goes to the output's draining holders, or else to one
// holder that is in touch. docs/tracker.md has the rules in full.
func (c *Client) Repairs(ctx context.Context, app, addr string, limit int) (repairs []Repair, total int, err error) {
	if limit < 0 {
		return nil, 0, shuffle.ErrInvalid.Errorf("a limit of %d repairs", limit)
	}
	var reply wire.TrackerRepairsReply
	if err := c.call(ctx, wire.KindTrackerRepairs, &wire.TrackerRepairs{App: app, Addr: addr, Limit: limit}, &reply); err != nil {
		return nil, 0, err
	}
	repairs = slices.Grow(repairs, len(reply.Repairs))
	for _, repair := range reply.Repairs {
		repairs = append(repairs, Repair(repair))
	}
	return repairs, reply.Total, nil
}
