package tracker

import (
	"container/list"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A cacheKey names one half of the answer to a lookup: its sizes, or with zero
// partitions its tables, which all partitions share.
type cacheKey struct {
	id               shuffle.ID
	maps, partitions shuffle.Range
	pins             string
}

func (k cacheKey) tables() cacheKey {
	k.partitions = shuffle.Range{}
	return k
}

// A cached half never changes, and is used only after the tracker has confirmed
// its stamp.
type cached struct {
	key    cacheKey
	stamp  wire.TrackerStamp
	tables []*wire.TrackerTable
	sizes  []shuffle.Size
}

func (c *cached) cost() int64 {
	const overhead, perLocation, perMap, perPlace = 512, 40, 17, 4
	n := overhead + len(c.key.pins) + cap(c.sizes)
	for _, t := range c.tables {
		n += overhead + perMap*len(t.Copies) + perPlace*len(t.Places)
		for _, l := range t.Locations {
			n += perLocation + len(l.Executor) + len(l.Addr)
		}
	}
	return int64(n)
}

// A cache keeps the halves that were used last, within limit bytes.
type cache struct {
	limit     int64
	keepSmall bool // for tests

	mu    sync.Mutex
	byKey map[cacheKey]*list.Element
	order list.List // of *cached, last used first
	bytes int64
}

// worthKeeping reports whether an answer costs more to send again than to cache.
// Small ones are of short shuffles, and a client that is not told of their removal
// would fill its cache with them.
func (c *cache) worthKeeping(maps, sizes int) bool {
	const smallMaps, smallSizes = 32, 1024
	return c.keepSmall || maps > smallMaps || sizes > smallSizes
}

func (c *cache) get(key cacheKey) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.byKey[key]
	if element == nil {
		return nil
	}
	c.order.MoveToFront(element)
	return element.Value.(*cached)
}

func (c *cache) put(half *cached) {
	cost := half.cost()
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.byKey[half.key]; old != nil {
		c.removeLocked(old)
	}
	if cost > c.limit {
		return
	}
	for c.bytes+cost > c.limit {
		c.removeLocked(c.order.Back())
	}
	if c.byKey == nil {
		c.byKey = map[cacheKey]*list.Element{}
	}
	c.byKey[half.key] = c.order.PushFront(half)
	c.bytes += cost
}

// drop frees what is held of the shuffles that match.
func (c *cache) drop(match func(shuffle.ID) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, element := range c.byKey {
		if match(key.id) {
			c.removeLocked(element)
		}
	}
}

func (c *cache) removeLocked(element *list.Element) {
	half := c.order.Remove(element).(*cached)
	delete(c.byKey, half.key)
	c.bytes -= half.cost()
}
