package blockstore

import (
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

// recentTombstones are the tombstones of a private store.
type recentTombstones struct {
	ttl          time.Duration
	newer, older map[tombstoneKey]time.Time
}

// A tombstoneKey is a compact scope: the id of a shuffle, with the number -1 for an app.
type tombstoneKey shuffle.ID

func tombstoneKeyOf(scope shuffle.Scope) tombstoneKey {
	id, isShuffle := scope.Shuffle()
	if !isShuffle {
		id.Shuffle = -1
	}
	return tombstoneKey(id)
}

// removedAt returns the time of a scope's tombstone, live or not.
func (r *recentTombstones) removedAt(scope shuffle.Scope) (at time.Time, exists bool) {
	key := tombstoneKeyOf(scope)
	if at, exists = r.newer[key]; !exists {
		at, exists = r.older[key]
	}
	return at, exists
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
	if len(r.newer) == keptTombstones {
		clear(r.older)
		r.newer, r.older = r.older, r.newer
	}
	if r.newer == nil {
		r.newer = map[tombstoneKey]time.Time{}
	}
	r.newer[tombstoneKeyOf(scope)] = time.Now()
}

// liftOlder deletes a tombstone that is from before a time, or any if that is zero.
func (t *table) liftOlder(scope shuffle.Scope, before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at, _ := t.buried.removedAt(scope); before.IsZero() || !at.After(before) {
		delete(t.buried.newer, tombstoneKeyOf(scope))
		delete(t.buried.older, tombstoneKeyOf(scope))
	}
}
