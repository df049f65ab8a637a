package tracker

import (
	"context"
	"sync"
)

// flights lets concurrent callers share one run of a function. Unlike
// x/sync/singleflight, the run belongs to no one caller: it goes on while any of
// them waits, and is cancelled when the last has left.
type flights[K comparable, V any] struct {
	running sync.WaitGroup

	mu     sync.Mutex
	byKey  map[K]*flight[V]
	closed bool
}

type flight[V any] struct {
	callers int // guarded by flights.mu
	cancel  context.CancelFunc
	done    chan struct{}
	value   V
	err     error
}

// do returns the result of run, and whether another caller had started it.
func (g *flights[K, V]) do(ctx context.Context, key K, run func(context.Context) (V, error)) (value V, joined bool, err error) {
	if err := ctx.Err(); err != nil {
		return value, false, err
	}
	g.mu.Lock()
	if g.closed {
		g.mu.Unlock()
		return value, false, errClientClosed()
	}
	f, joined := g.byKey[key]
	if !joined {
		f = g.startLocked(ctx, key, run)
	}
	f.callers++
	g.mu.Unlock()

	select {
	case <-f.done:
		return f.value, joined, f.err
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if f.callers--; f.callers == 0 {
		g.endLocked(key, f)
	}
	return value, joined, ctx.Err()
}

func (g *flights[K, V]) startLocked(ctx context.Context, key K, run func(context.Context) (V, error)) *flight[V] {
	f := &flight[V]{done: make(chan struct{})}
	ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if g.byKey == nil {
		g.byKey = map[K]*flight[V]{}
	}
	g.byKey[key] = f
	g.running.Go(func() {
		f.value, f.err = run(ctx)
		g.mu.Lock()
		if g.closed && f.err != nil {
			f.err = errClientClosed()
		}
		g.endLocked(key, f)
		g.mu.Unlock()
		close(f.done)
	})
	return f
}

func (g *flights[K, V]) endLocked(key K, f *flight[V]) {
	if f.cancel(); g.byKey[key] == f {
		delete(g.byKey, key)
	}
}

// close cancels every run and waits for them.
func (g *flights[K, V]) close() {
	g.mu.Lock()
	g.closed = true
	for _, f := range g.byKey {
		f.cancel()
	}
	g.mu.Unlock()
	g.running.Wait()
}
