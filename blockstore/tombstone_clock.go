package blockstore

import (
	"maps"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A tombstoneClock times a disk's tombstones on the monotonic clock from the
// moment that they are first seen, so that setting the system's clock neither
// frees a name early nor keeps it taken.
type tombstoneClock struct {
	mu   sync.Mutex
	seen map[shuffle.Scope]sighting
}

type sighting struct {
	modified time.Time // of the file; another time means another removal
	removed  time.Time // has a monotonic reading
}

// age returns how long ago the removal was whose tombstone has the given time.
// One that is first seen with a time in the future counts as new.
func (c *tombstoneClock) age(scope shuffle.Scope, modified time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, known := c.seen[scope]
	if !known || !s.modified.Equal(modified) {
		s = sighting{modified, time.Now().Add(-max(time.Since(modified), 0))}
		if c.seen == nil {
			c.seen = map[shuffle.Scope]sighting{}
		}
		c.seen[scope] = s
	}
	return time.Since(s.removed)
}

// forgetExpired drops the tombstones that have expired by both clocks.
func (c *tombstoneClock) forgetExpired(ttl time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.seen, func(_ shuffle.Scope, s sighting) bool {
		return time.Since(s.removed) > ttl && time.Since(s.modified) > ttl
	})
}
