package sluice

import (
	"context"

	"github.com/sluice-shuffle/sluice/wire"
)

// DrainOptions configure [Node.Drain].
type DrainOptions struct {
	// Progress is called a few times a second, and at the end, within the call of Drain.
	Progress func(DrainProgress)
}

// A DrainProgress says how far a drain has come.
type DrainProgress = wire.DrainProgress

// Drain prepares the node to stop with no loss. The node takes no more uploads, and
// its own writers commit to other nodes. Each registered output is copied to nodes
// that take uploads, until it has its number of copies without this one. Drain then
// waits for the reads under way, and returns nil when it is safe to call Close.
//
// It fails if nothing could be moved for 10 seconds, and says how many outputs are
// left. If ctx ends first, the drain goes on in the background. Either way it can be
// called again. Only a new node takes outputs again.
//
// A tracker that this node hosts is not moved.
func (n *Node) Drain(ctx context.Context, options DrainOptions) error {
	if options.Progress == nil {
		options.Progress = func(DrainProgress) {}
	}
	return n.keeper.Drain(ctx, options.Progress)
}
