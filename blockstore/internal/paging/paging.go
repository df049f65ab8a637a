// Package paging keeps the sorted contents of large directories from one page of a
// listing to the next. Reading them again for each page would make the cost of a
// listing grow with the square of its length.
package paging

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	minEntries   = 1024 // a smaller directory is read again for each page
	maxSnapshots = 16
	maxAge       = time.Minute
)

// A Cache holds snapshots of directories. The zero value is ready, and it is safe
// for concurrent use.
type Cache struct {
	mu        sync.Mutex
	snapshots []*snapshot // the oldest first
	resets    uint64
}

type snapshot struct {
	listing, dir shuffle.Scope
	entries      any
	expiry       *time.Timer
}

// Page runs list, which returns one page of the listing of a scope and reads
// directories through [Read].
//
// A first page drops the scope's snapshots, so that a listing sees every output
// that is older than itself. A last page drops them to free their memory.
func (c *Cache) Page(scope shuffle.Scope, after shuffle.OutputID, limit int, list func() ([]shuffle.OutputInfo, error)) ([]shuffle.OutputInfo, error) {
	if after == (shuffle.OutputID{}) {
		c.reset(scope)
	}
	page, err := list()
	if len(page) < limit {
		c.reset(scope)
	}
	return page, err
}

func (c *Cache) reset(listing shuffle.Scope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resets++
	c.dropLocked(func(s *snapshot) bool { return s.listing == listing })
}

func (c *Cache) dropLocked(matches func(*snapshot) bool) {
	c.snapshots = slices.DeleteFunc(c.snapshots, func(s *snapshot) bool {
		if !matches(s) {
			return false
		}
		s.expiry.Stop()
		return true
	})
}

// Read returns what read gave for dir on an earlier page of the listing, or else
// calls it. The caller must not change the result.
func Read[T any](c *Cache, listing, dir shuffle.Scope, read func() ([]T, error)) ([]T, error) {
	kept, resets := c.find(listing, dir)
	if entries, ok := kept.([]T); ok {
		return entries, nil
	}
	entries, err := read()
	if err == nil && len(entries) >= minEntries {
		c.keep(&snapshot{listing: listing, dir: dir, entries: entries}, resets)
	}
	return entries, err
}

func (c *Cache) find(listing, dir shuffle.Scope) (entries any, resets uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.snapshots {
		if s.listing == listing && s.dir == dir {
			entries = s.entries
		}
	}
	return entries, c.resets
}

func (c *Cache) keep(s *snapshot, resets uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resets != resets {
		return // a listing may have begun after this snapshot was taken
	}
	if len(c.snapshots) == maxSnapshots {
		oldest := c.snapshots[0]
		c.dropLocked(func(other *snapshot) bool { return other == oldest })
	}
	s.expiry = time.AfterFunc(maxAge, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.dropLocked(func(other *snapshot) bool { return other == s })
	})
	c.snapshots = append(c.snapshots, s)
}
