package tracker

import (
	"context"
	"sync"
)

// flights lets concurrent callers share one run of a function. The first caller
// runs it on its own goroutine. Unlike x/sync/singleflight, that caller's
// cancellation fails no other: one of those that wait runs the function again.
type flights[K comparable, V any] struct {
	mu     sync.Mutex
	byKey  map[K]*flight[V]
	closed bool
}

type flight[V any] struct {
	cancel context.CancelFunc
	done   chan struct{}
	// These are set before done is closed.
	value     V
	err       error
	abandoned bool // it failed because its caller left, or the client was closed
}

// do returns the result of run, and whether another caller had started it.
func (g *flights[K, V]) do(ctx context.Context, key K, run func(context.Context) (V, error)) (value V, joined bool, err error) {
	for ctx.Err() == nil {
		g.mu.Lock()
		if g.closed {
			g.mu.Unlock()
			return value, false, errClientClosed()
		}
		f := g.byKey[key]
		if f == nil {
			f = g.runAndUnlock(ctx, key, run)
			return f.value, false, f.err
		}
		g.mu.Unlock()
		select {
		case <-f.done:
			if !f.abandoned {
				return f.value, true, f.err
			}
		case <-ctx.Done():
		}
	}
	return value, false, ctx.Err()
}

func (g *flights[K, V]) runAndUnlock(ctx context.Context, key K, run func(context.Context) (V, error)) *flight[V] {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := &flight[V]{cancel: cancel, done: make(chan struct{})}
	if g.byKey == nil {
		g.byKey = map[K]*flight[V]{}
	}
	g.byKey[key] = f
	g.mu.Unlock()

	f.value, f.err = run(ctx)
	f.abandoned = f.err != nil && ctx.Err() != nil

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed && f.err != nil {
		f.err = errClientClosed()
	}
	delete(g.byKey, key)
	close(f.done)
	return f
}

// close cancels every run and waits for them.
func (g *flights[K, V]) close() {
	g.mu.Lock()
	g.closed = true
	var running []*flight[V]
	for _, f := range g.byKey {
		f.cancel()
		running = append(running, f)
	}
	g.mu.Unlock()
	for _, f := range running {
		<-f.done
	}
}
