package member

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

const (
	// checkAllEvery catches files that other processes committed after the news of
	// a removal, and never told the tracker of.
	checkAllEvery = 5 * time.Minute
	cleanRetry    = 5 * time.Second
)

// A cleaner deletes the files of removed shuffles. It has a goroutine of its own,
// so that a slow disk holds up no news.
type cleaner struct {
	Config
	onCleared func()
	work      chan struct{} // holds one signal

	mu      sync.Mutex
	pending []shuffle.Scope // to be checked; the zero scope is everything
	known   []knownFate     // to be cleared
	// Once the pending scopes are done, cleared becomes heard.
	heard, cleared wire.TrackerStamp
}

// A knownFate is the tracker's word on a shuffle, given no earlier than asked.
type knownFate struct {
	id    shuffle.ID
	fate  wire.TrackerFate
	asked time.Time
}

func newCleaner(config Config, onCleared func()) *cleaner {
	return &cleaner{Config: config, onCleared: onCleared, work: make(chan struct{}, 1)}
}

// add queues scopes to be checked, or with all every shuffle in the store.
func (c *cleaner) add(scopes []shuffle.Scope, all bool) {
	if len(scopes) == 0 && !all {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending = append(c.pending, scopes...)
	if all || len(c.pending) > wire.TrackerMaxItems || slices.Contains(c.pending, shuffle.Scope{}) {
		c.pending = []shuffle.Scope{{}}
	}
	signal(c.work)
}

// addNews queues the removals in the answer to a poll. Those whose names are still
// taken need no further question, if the news says so.
func (c *cleaner) addNews(news *wire.TrackerNews, asked time.Time) {
	if news.CheckAll || len(news.Fates) != len(news.Removed) {
		c.add(news.Removed, news.CheckAll)
		return
	}
	for i, scope := range news.Removed {
		id, isShuffle := scope.Shuffle()
		fate := news.Fates[i]
		if !isShuffle || !fate.Removed || fate.Registered || !c.addKnown(knownFate{id, fate, asked}) {
			c.add([]shuffle.Scope{scope}, false)
		}
	}
}

func (c *cleaner) addKnown(known knownFate) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.known) >= wire.TrackerMaxItems {
		return false
	}
	c.known = append(c.known, known)
	signal(c.work)
	return true
}

// advance notes that all removals up to a position have been added.
func (c *cleaner) advance(heard wire.TrackerStamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = heard
	signal(c.work)
}

// position returns up to which of the tracker's removals the files are gone.
func (c *cleaner) position() wire.TrackerStamp {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cleared
}

func (c *cleaner) run(ctx context.Context) {
	tick := time.NewTicker(checkAllEvery)
	defer tick.Stop()
	var retry <-chan time.Time // not nil while the last pass has failed
	var failed []shuffle.Scope
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			c.add(nil, true)
		case <-retry:
			c.add(failed, false)
			failed = nil
		case <-c.work:
		}
		c.mu.Lock()
		scopes, known, heard := c.pending, c.known, c.heard
		c.pending, c.known = nil, nil
		c.mu.Unlock()

		scopes = append(scopes, c.clearKnown(ctx, known)...)
		err := c.checkScopes(ctx, scopes)
		switch {
		case err != nil && !errors.Is(err, shuffle.ErrUnsupported):
			if retry == nil && ctx.Err() == nil {
				c.Logger.Warn("cannot clear removed shuffles, and trying again", "error", err)
			}
			if len(failed) == 0 {
				retry = time.After(cleanRetry)
			}
			failed = append(failed, scopes...)
		case len(failed) == 0:
			retry = nil
			c.finish(heard)
		}
	}
}

func (c *cleaner) finish(heard wire.TrackerStamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cleared != heard {
		c.cleared = heard
		c.onCleared()
	}
}

// clearKnown deletes shuffles, and returns those that it failed on.
func (c *cleaner) clearKnown(ctx context.Context, known []knownFate) (failed []shuffle.Scope) {
	for _, k := range known {
		scope := shuffle.ShuffleScope(k.id)
		held, err := c.Store.Shuffles(ctx, scope)
		if err == nil && len(held) > 0 {
			err = c.clear(ctx, k.id, k.fate, k.asked)
		}
		if err != nil {
			failed = append(failed, scope)
		}
	}
	return failed
}

// checkScopes goes on past a failure, so that one bad disk keeps no other full.
func (c *cleaner) checkScopes(ctx context.Context, scopes []shuffle.Scope) error {
	var held []shuffle.ID
	var failure error
	for _, scope := range scopes {
		ids, err := c.Store.Shuffles(ctx, scope)
		held = append(held, ids...)
		if failure == nil {
			failure = err
		}
	}
	return errors.Join(failure, c.check(ctx, held))
}
