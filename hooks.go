package sluice

import (
	"context"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// Hooks are called around a node's work, for tracing. Each is called when the work
// begins, with the caller's context, and returns a function that is called once when
// it ends. A hook, and what it returns, may be nil. Neither may block, and both may
// be called on several goroutines at once.
type Hooks struct {
	// Lookup surrounds the question to the tracker that opens a read.
	Lookup func(context.Context, tracker.Query) func(error)
	// Fetch surrounds each request that a read sends to a node, or to the local disk.
	Fetch func(context.Context, fetcher.FetchInfo) func(error)
	// Commit surrounds each call of [Writer.Commit].
	Commit func(context.Context, shuffle.OutputID) func(error)
}

// begin calls a hook, and returns the function that reports the end of the work.
func begin[T any](ctx context.Context, hook func(context.Context, T) func(error), work T) func(error) {
	if hook != nil {
		if end := hook(ctx, work); end != nil {
			return end
		}
	}
	return func(error) {}
}
