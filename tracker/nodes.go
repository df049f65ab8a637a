package tracker

import (
	"context"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A NodeState says whether a node is in touch and takes writes.
type NodeState string

// The states of a node.
const (
	NodeUp      NodeState = "up"
	NodeFull    NodeState = "full"    // no disk has room
	NodeFailing NodeState = "failing" // no disk works
	// NodeDraining is a node that takes nothing new, and moves its outputs to others.
	NodeDraining NodeState = "draining"
	// NodeSilent is a node that has stopped polling. The tracker keeps its outputs
	// until it is told that they are lost.
	NodeSilent NodeState = "silent"
)

// NodeInfo describes a node that has joined the tracker.
type NodeInfo struct {
	Location    shuffle.Location
	State       NodeState
	Free, Total int64         // bytes, summed over its directories
	LastHeard   time.Duration // how long ago; up to 10 seconds for an idle node
	Uploads     bool          // it was started to take uploads
}

func nodeInfoOf(m wire.TrackerMember) NodeInfo {
	info := NodeInfo{
		Location: m.Node.Location, State: NodeUp, Free: m.Node.Free, Total: m.Node.Total,
		LastHeard: time.Duration(m.Millis) * time.Millisecond, Uploads: m.Node.Uploads,
	}
	switch {
	case m.Silent:
		info.State = NodeSilent
	case m.Node.Draining:
		info.State = NodeDraining
	case m.Node.Condition == wire.TrackerNodeFull:
		info.State = NodeFull
	case m.Node.Condition == wire.TrackerNodeFailing:
		info.State = NodeFailing
	}
	return info
}

// Nodes lists the nodes that have joined, in order of address. A client with an
// app's key does not see the nodes that have another app's.
func (c *Client) Nodes(ctx context.Context) ([]NodeInfo, error) {
	var all []NodeInfo
	for request := (wire.TrackerNodes{}); ; request.After = all[len(all)-1].Location.Addr {
		var reply wire.TrackerNodesReply
		if err := c.call(ctx, wire.KindTrackerNodes, &request, &reply); err != nil {
			return nil, err
		}
		for _, m := range reply.Members {
			all = append(all, nodeInfoOf(m))
		}
		if !reply.More {
			return all, nil
		}
		if len(reply.Members) == 0 || all[len(all)-1].Location.Addr <= request.After {
			return nil, errBadReply("a page of nodes does not advance")
		}
	}
}

// Nodes is [Client.Nodes] for a status page. It is not counted as a call.
func (r *Registry) Nodes() []NodeInfo {
	var all []NodeInfo
	for _, m := range r.members.list("", "") {
		all = append(all, nodeInfoOf(m))
	}
	return all
}
