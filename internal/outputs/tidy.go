package outputs

import "time"

// tidy closes old descriptors, and drops idle and old indexes.
func (c *Cache) tidy() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for swept := c.Now(); ; {
		select {
		case <-c.stop:
			return
		case <-tick.C:
		}
		if ticks := c.wary.Load(); ticks > 0 {
			c.wary.CompareAndSwap(ticks, ticks-1)
		}
		now := c.Now()
		c.mu.Lock()
		c.closeFilesLocked(func(f *File) bool { return now-f.opened >= fileLife })
		if now-swept >= indexIdle {
			swept = now
			c.sweepLocked(now)
		}
		c.mu.Unlock()
	}
}

func (c *Cache) sweepLocked(now time.Duration) {
	for _, e := range c.entries {
		if !e.used.Swap(false) || now-e.loaded >= indexLife {
			c.dropLocked(e)
		}
	}
}

// closeFilesLocked lets go of the descriptors that match. The last close of a
// deleted file waits for its disk, so each disk's are closed on a goroutine.
func (c *Cache) closeFilesLocked(match func(*File) bool) {
	byDisk := map[string][]*File{}
	for next := c.files.Front(); next != nil; {
		f := next.Value.(*File)
		if next = next.Next(); match(f) {
			c.unkeepLocked(f)
			byDisk[f.entry.disk] = append(byDisk[f.entry.disk], f)
		}
	}
	for _, files := range byDisk {
		c.wg.Go(func() {
			for _, f := range files {
				f.release(true)
			}
		})
	}
}

// Shed gives back every descriptor that is not in use, when they run short.
func (c *Cache) Shed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeFilesLocked(func(*File) bool { return true })
}

// Close empties the cache. Every File must have been released.
func (c *Cache) Close() {
	c.mu.Lock()
	wasClosed := c.closed
	c.closed = true
	c.mu.Unlock()
	if !wasClosed {
		close(c.stop)
	}
	c.Forget(func(Key) bool { return true })
	c.wg.Wait()
}
