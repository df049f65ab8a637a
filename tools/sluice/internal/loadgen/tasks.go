package loadgen

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A task does one numbered piece of work: a map, a partition or a request. Each
// goroutine has its own, so it may keep buffers from one call to the next.
type task func(ctx context.Context, i int) error

// shared hands every goroutine the same task.
func shared(t task) func() task { return func() task { return t } }

// runTasks does the pieces of work from 0 up to n, at most limit at once, and
// stops at the first error.
func runTasks(ctx context.Context, n, limit int, newTask func() task) error {
	var begun atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(n, limit) {
		group.Go(func() error {
			do := newTask()
			for ctx.Err() == nil {
				i := int(begun.Add(1)) - 1
				if i >= n {
					return nil
				}
				if err := do(ctx, i); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
