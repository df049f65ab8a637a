package outputs

import (
	"container/list"
	"maps"
	"sync"
)

// An indexCache holds entries and their pages within a limit on memory. Reducers
// need the same few pages of every index, so pages are evicted before entries, which
// cost a whole index to load. Both go by the clock algorithm: the oldest is evicted
// unless it was used since it was last looked at.
type indexCache struct {
	limit  int64
	onDrop func(*entry) // called with mu held

	mu        sync.RWMutex
	entries   map[Key]*entry
	peak      int       // the most that entries has held
	order     list.List // of *entry, oldest first
	pages     list.List // of *page, oldest first, of the indexes that have several
	bytes     int64
	pageBytes int64 // the part of bytes that is in pages
}

func (c *indexCache) find(want *Want) *entry {
	c.mu.RLock()
	e := c.entries[want.Key]
	c.mu.RUnlock()
	if e == nil || want.Content != 0 && want.Content != e.content {
		return nil
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e
}

// add caches an entry, with no pages yet, in place of any other of its key.
func (c *indexCache) add(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entries[e.key]; old != nil {
		c.dropLocked(old)
	}
	fits := c.evictForLocked(e.cost())
	if !fits {
		return
	}
	c.bytes += e.cost()
	c.entries[e.key] = e
	e.element = c.order.PushBack(e)
	e.cached.Store(true)

	// A map never shrinks, and the memory of many small entries would outlast them.
	c.peak = max(c.peak, len(c.entries))
	if len(c.entries) < c.peak/4 {
		c.entries = maps.Collect(maps.All(c.entries))
		c.peak = len(c.entries)
	}
}

// addPage caches page n of an entry, and reports whether it fitted. A page
// that nobody has asked for yet evicts nothing.
func (c *indexCache) addPage(e *entry, n int, pg *page, wanted bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	size, ref := pg.size(), &e.pages[n]
	if ref.page.Load() != nil {
		return true
	}
	if wanted {
		e.used.Store(true)
		c.evictForLocked(size)
	}
	if !e.cached.Load() || c.bytes+size > c.limit {
		return false
	}
	c.bytes += size
	pg.ref = ref
	if len(e.pages) > 1 {
		c.pageBytes += size
		pg.element = c.pages.PushBack(pg)
	}
	ref.page.Store(pg)
	return true
}

// evictForLocked evicts until n more bytes fit, unless they exceed the limit.
func (c *indexCache) evictForLocked(n int64) bool {
	if n > c.limit {
		return false
	}
	for c.bytes+n > c.limit {
		if c.pageBytes > c.limit/4 {
			oldest := c.pages.Front().Value.(*page)
			wasUsed := oldest.used.Swap(false)
			if wasUsed {
				c.pages.MoveToBack(oldest.element)
			} else {
				c.dropPageLocked(oldest)
			}
			continue
		}
		oldest := c.order.Front().Value.(*entry)
		wasUsed := oldest.used.Swap(false)
		if wasUsed {
			c.order.MoveToBack(oldest.element)
		} else {
			c.dropLocked(oldest)
		}
	}
	return true
}

func (c *indexCache) dropPageLocked(pg *page) {
	c.bytes -= pg.size()
	if pg.element != nil {
		c.pageBytes -= pg.size()
		c.pages.Remove(pg.element)
	}
	pg.ref.page.Store(nil)
}

func (c *indexCache) dropLocked(e *entry) {
	for n := range e.pages {
		if pg := e.pages[n].page.Load(); pg != nil {
			c.dropPageLocked(pg)
		}
	}
	if metadata := e.metadata.Swap(nil); metadata != nil {
		c.bytes -= int64(cap(*metadata))
	}
	delete(c.entries, e.key)
	c.order.Remove(e.element)
	c.bytes -= e.cost()
	e.cached.Store(false)
	c.onDrop(e)
}

func (c *indexCache) drop(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil {
		c.dropLocked(e)
	}
}

func (c *indexCache) dropIf(match func(*entry) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if match(e) {
			c.dropLocked(e)
		}
	}
}

func (c *indexCache) size() (entries, bytes int64) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return int64(len(c.entries)), c.bytes
}
