package fetcher

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Locator tells a running read where its outputs are now. The read then moves to new
// copies, stops waiting for those that are no longer listed, and takes another attempt
// of a map that has no copy left, if it has yielded nothing of that map. The methods
// are called on goroutines of the read's own, and must end with their context. The
// streams of a merge, and [Block.Metadata], may call Locate at the same time, but there
// is one Wait at a time.
type Locator interface {
	// Locate returns, for each of these maps, every attempt that the read may take, the
	// preferred first, with all its copies and with Sizes for the read's partitions. A
	// map that has none is left out. [shuffle.ErrRemoved] ends the read; after any
	// other error it goes on with what it knew.
	Locate(ctx context.Context, maps []int) ([]shuffle.Source, error)
	// Wait blocks until an output of the shuffle may have moved or been lost since the
	// read's lookup, or since Wait last returned. It is called only once the read has been
	// blocked for a moment. After an error, the read no longer calls it.
	Wait(ctx context.Context) error
}

const (
	locateTimeout = 5 * time.Second
	// watchAfter is how long a read is blocked before it listens for news, and the least
	// time between two calls of Wait.
	watchAfter = 50 * time.Millisecond
)

// An updater makes a read's calls of its Locator and its Feed. Read.mu guards it.
type updater struct {
	feed    Feed // or nil
	read    *Read
	locator Locator // or nil
	life    context.Context
	end     context.CancelFunc

	feeding   bool
	locating  bool
	watching  bool          // a Wait is under way, or one has failed
	watchedAt time.Duration // when the last Wait returned, on the read's clock
}

// context returns one that ends with the read.
func (u *updater) context() context.Context {
	if u.life == nil {
		u.life, u.end = context.WithCancel(u.read.fetcher.life)
	}
	return u.life
}

// run calls work without the lock, and then, unless the read has ended, apply with it.
func (u *updater) run(work func(context.Context), apply func()) {
	r := u.read
	life := u.context()
	r.fetcher.wg.Go(func() {
		work(life)
		r.mu.Lock()
		defer r.unlock()
		if r.err == nil {
			apply()
			r.inbox.wake()
		}
	})
}

// locateIfDue starts the lookup that the planner wants, if any.
func (u *updater) locateIfDue() {
	r := u.read
	maps := r.planner.TakeLocate()
	if maps == nil {
		return
	}
	u.locating = true
	var found []shuffle.Source
	var err error
	u.run(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, locateTimeout)
		defer cancel()
		found, err = u.locator.Locate(ctx, maps)
	}, func() {
		u.locating = false
		r.planner.Relocate(found, err, r.now())
	})
}

// watchIfSlow listens for news if the consumer has been blocked for long enough. If it
// is too early for that, it returns when to call again.
func (u *updater) watchIfSlow(blockedFor time.Duration) (again time.Duration, due bool) {
	r := u.read
	if u.locator == nil || u.watching || u.locating {
		return 0, false
	}
	if left := watchAfter - min(blockedFor, r.now()-u.watchedAt); left > 0 {
		return left, true
	}
	u.watching = true
	var err error
	u.run(func(ctx context.Context) { err = u.locator.Wait(ctx) }, func() {
		if err == nil {
			u.watching, u.watchedAt = false, r.now()
		}
		r.planner.RequestLocate()
	})
	return 0, false
}

func (u *updater) close() {
	if u.end != nil {
		u.end()
	}
}

// A streamLocator is the Locator of one of a merge's reads. The merge's own Locator
// tells of each change once, so the read that hears of it passes that on to the others.
type streamLocator struct {
	Locator
	news *sharedNews
	seen int // the count of news that this read has been told of
}

// sharedNews counts the calls of Wait that have returned for any read of a merge.
type sharedNews struct {
	mu       sync.Mutex
	count    int
	waitDone chan struct{} // nil unless a Wait is under way; closed when that returns
}

// Wait returns at once if another read has had news since this one last did.
func (l *streamLocator) Wait(ctx context.Context) error {
	n := l.news
	n.mu.Lock()
	defer n.mu.Unlock()
	for l.seen == n.count {
		if err := n.waitLocked(ctx, l.Locator); err != nil {
			return err
		}
	}
	l.seen = n.count
	return nil
}

// waitLocked waits, without the lock, for the Wait that is under way or for a new one.
func (n *sharedNews) waitLocked(ctx context.Context, locator Locator) error {
	if done := n.waitDone; done != nil {
		n.mu.Unlock()
		defer n.mu.Lock()
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	n.waitDone = make(chan struct{})
	n.mu.Unlock()
	err := locator.Wait(ctx)
	n.mu.Lock()
	close(n.waitDone)
	n.waitDone = nil
	if err == nil {
		n.count++
	}
	return err
}
