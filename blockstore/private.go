package blockstore

import (
	"cmp"
	"time"

	"github.com/sluice-shuffle/sluice/internal/tempdir"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// makePrivateDirs replaces each of Options.Dirs by a new directory within it,
// which Close deletes. The store thus knows all that its disks hold.
func (s *Store) makePrivateDirs() error {
	parents := s.opts.Dirs
	if len(parents) == 0 {
		parents = []string{""} // the system's temporary directory
	}
	s.opts.Dirs = nil
	for _, parent := range parents {
		dir, remove, err := tempdir.New(parent)
		if err != nil {
			return classify(err)
		}
		s.opts.Dirs = append(s.opts.Dirs, dir)
		s.removeDirs = append(s.removeDirs, remove)
	}
	return nil
}

// keptTombstones is how many of its latest tombstones a private store is sure to
// have. It has at most twice as many.
const keptTombstones = 8192

// recentTombstones are the tombstones of a private store. Neighbouring shuffles share
// a page, so a long series of short shuffles costs about 10 bytes for each.
type recentTombstones struct {
	ttl          time.Duration
	origin       time.Time // before the first tombstone
	newer, older map[pageKey]tombstonePage
	inNewer      int
}

// A tombstonePage has, for each of its shuffles, the time from the origin to the removal, or 0.
type tombstonePage [16]time.Duration

// A pageKey names a page of an app's tombstones. That of the app itself is on page -1.
type pageKey struct {
	app    string
	number int
}

func placeOf(scope shuffle.Scope) (key pageKey, slot int) {
	id, isShuffle := scope.Shuffle()
	if !isShuffle {
		return pageKey{id.App, -1}, 0
	}
	const perPage = uint(len(tombstonePage{}))
	return pageKey{id.App, int(uint(id.Shuffle) / perPage)}, int(uint(id.Shuffle) % perPage)
}

// removedAt returns the time of a scope's tombstone, live or not.
func (r *recentTombstones) removedAt(scope shuffle.Scope) (at time.Time, exists bool) {
	key, slot := placeOf(scope)
	since := cmp.Or(r.newer[key][slot], r.older[key][slot])
	return r.origin.Add(since), since != 0
}

func setTombstone(pages map[pageKey]tombstonePage, scope shuffle.Scope, since time.Duration) {
	key, slot := placeOf(scope)
	page := pages[key]
	page[slot] = since
	if page == (tombstonePage{}) {
		delete(pages, key)
	} else {
		pages[key] = page
	}
}

// check fails with ErrRemoved if a shuffle or its app has a live tombstone.
func (r *recentTombstones) check(id shuffle.ID) error {
	for _, scope := range enclosingScopes(id) {
		at, exists := r.removedAt(scope)
		if !exists {
			continue
		}
		if left := r.ttl - time.Since(at); left > 0 {
			return removedError(scope, left)
		}
	}
	return nil
}

func (t *table) checkTombstones(id shuffle.ID) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.buried.check(id)
}

// bury records a tombstone, or renews it.
func (t *table) bury(scope shuffle.Scope) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.buried
	if r.origin.IsZero() {
		r.origin = time.Now().Add(-time.Second)
	}
	if r.newer == nil || r.inNewer == keptTombstones {
		r.newer, r.older, r.inNewer = map[pageKey]tombstonePage{}, r.newer, 0
	}
	if key, slot := placeOf(scope); r.newer[key][slot] == 0 {
		r.inNewer++
	}
	setTombstone(r.newer, scope, time.Since(r.origin))
}

// liftOlder deletes a tombstone that is from before a time, or any if that is zero.
func (t *table) liftOlder(scope shuffle.Scope, before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at, _ := t.buried.removedAt(scope); before.IsZero() || !at.After(before) {
		setTombstone(t.buried.newer, scope, 0)
		setTombstone(t.buried.older, scope, 0)
	}
}
