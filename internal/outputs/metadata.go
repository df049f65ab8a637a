package outputs

import "bytes"

// Metadata returns the metadata that KeepMetadata has cached for the wanted output. The
// caller must not change it. It needs a content id, which stands for the same metadata
// whatever has become of the files.
func (c *Cache) Metadata(want *Want) (metadata []byte, cached bool) {
	if want.Content == 0 {
		return nil, false
	}
	if e := c.indexes.find(want); e != nil {
		if kept := e.metadata.Load(); kept != nil {
			return *kept, true
		}
	}
	return nil, false
}

// KeepMetadata adds a copy of an output's metadata to its entry, if it has one. Loads
// leave it out, so that it takes no room from indexes unless a reader asks for it.
func (c *Cache) KeepMetadata(want *Want, metadata []byte) {
	if e := c.indexes.find(want); e != nil && want.Content != 0 {
		c.indexes.addMetadata(e, bytes.Clone(metadata))
	}
}

func (c *indexCache) addMetadata(e *entry, metadata []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.metadata.Load() != nil {
		return
	}
	size := int64(cap(metadata))
	fits := c.evictForLocked(size)
	if fits && e.cached.Load() {
		c.bytes += size
		e.metadata.Store(&metadata)
	}
}
