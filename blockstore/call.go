package blockstore

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxCalls bounds the threads that one hung disk can take.
const maxCalls = 64

type none = struct{}

type result[T any] struct {
	value T
	err   error
}

var errHung = errors.New("the disk does not answer")

func (d *disk) hung() bool { return d.stuck.Load() > 0 }

func (d *disk) hungError() error {
	return shuffle.ErrIO.Errorf("%q: %w within %v", d.fs.Path, errHung, d.store.opts.DiskTimeout)
}

type boundedKey struct{}

// bounded returns a context under which each step times out, even in a store with
// one disk. Listing and removal need that, because a client waits for them for as
// long as the server lives.
func bounded(ctx context.Context) context.Context { return context.WithValue(ctx, boundedKey{}, true) }

func isBounded(ctx context.Context) bool { return ctx.Value(boundedKey{}) != nil }

// call runs one short step on a disk, so that the caller can go on to the other
// disks if this one hangs. The step may outlive the call, so it must write to no
// variable of the caller's; undo, unless nil, gets a value that came too late.
func call[T any](ctx context.Context, d *disk, step func() (T, error), undo func(T)) (T, error) {
	if len(d.store.opts.Dirs) > 1 || isBounded(ctx) {
		return watched(ctx, d, step, undo)
	}
	if err := d.store.ready(ctx); err != nil {
		var zero T
		return zero, err
	}
	return step() // there is no other disk to go on to
}

// do is call for a step with no value.
func (d *disk) do(ctx context.Context, step func() error) error {
	_, err := call(ctx, d, func() (none, error) { return none{}, step() }, nil)
	return err
}

// watched is call, always on a goroutine of its own.
func watched[T any](ctx context.Context, d *disk, step func() (T, error), undo func(T)) (zero T, _ error) {
	if err := d.enter(ctx); err != nil {
		return zero, err
	}
	s := d.store
	answer := make(chan result[T])
	overdue, left := make(chan none), make(chan none)
	defer close(left)
	watchdog := time.AfterFunc(s.opts.DiskTimeout, func() {
		d.stuck.Add(1)
		d.setAside(d.hungError())
		close(overdue)
		s.work.Done()
	})
	go func() {
		value, err := step()
		<-d.slots
		if watchdog.Stop() {
			defer s.work.Done()
		} else {
			<-overdue
			d.stuck.Add(-1)
		}
		select {
		case answer <- result[T]{value, err}:
		case <-left:
			if err == nil && undo != nil {
				undo(value)
			}
		}
	}()
	select {
	case r := <-answer:
		return r.value, r.err
	case <-overdue:
		return zero, d.hungError()
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// enter takes a slot, and a place in the store's count of goroutines.
func (d *disk) enter(ctx context.Context) error {
	for ctx.Err() == nil && !d.hung() {
		select {
		case d.slots <- none{}:
		default:
			select {
			case d.slots <- none{}:
			case <-time.After(d.store.opts.DiskTimeout / 8):
				continue
			case <-ctx.Done():
				continue
			}
		}
		err := d.store.spawn()
		if err != nil {
			<-d.slots
		}
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return d.hungError()
}
