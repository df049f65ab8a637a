// Package outputs caches the indexes of map outputs together with their open
// data files, and reads those files with and without waiting for the disk.
//
// An index stays for some minutes. A descriptor stays for a few seconds at most,
// because others delete these files and it would keep their disk space; the
// file is then opened again by path, and recognised by its inode.
package outputs

import (
	"cmp"
	"container/list"
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An Owner is the part of a Key that many outputs share.
type Owner struct {
	App      string
	Executor string // empty for native outputs
	Kind     uint8  // 0 for native outputs
}

// A Key names a cached output.
type Key struct {
	Owner                 unique.Handle[Owner]
	Shuffle, Map, Attempt int64
}

// NativeOwner returns the owner of an app's native outputs.
func NativeOwner(app string) unique.Handle[Owner] { return unique.Make(Owner{App: app}) }

// OutputID returns the name of a native output.
func (k Key) OutputID() shuffle.OutputID {
	return shuffle.ID{App: k.Owner.Value().App, Shuffle: int(k.Shuffle)}.Output(int(k.Map), k.Attempt)
}

// A Want says which output is sought.
type Want struct {
	Key     Key
	Content shuffle.ContentID // zero accepts any
	// Fresh checks on every use, not only now and then, that the file is still
	// there. It is for names that may be used again for other bytes.
	Fresh bool
}

// DefaultBytes is the default room for indexes.
const DefaultBytes = 100 << 20

const (
	recheckAfter = 50 * time.Millisecond // how long a file is trusted to be there
	fileLife     = 4 * time.Second
	indexIdle    = time.Minute
	// indexLife sends even a busy output back to its resolver now and then, which
	// is how a store's retention learns that the app is still read.
	indexLife = 9 * time.Minute
	// entryCost covers an entry, its list element and its share of the map, which
	// constant eviction leaves only about a fifth full.
	entryCost = 640
)

// A Cache is safe for concurrent use.
type Cache struct {
	maxBytes int64
	maxFiles int
	born     time.Time
	stop     chan struct{}
	wg       sync.WaitGroup

	open, kept, windowBytes, loads, reopens atomic.Int64
	wary                                    atomic.Int32 // ticks for which to ask before reading

	mu      sync.RWMutex
	entries map[Key]*entry
	most    int       // that entries has held
	order   list.List // of *entry, oldest first
	files   list.List // of *File that the cache holds a reference to, oldest first
	bytes   int64
	loading map[Key]*load
	closed  bool
}

type entry struct {
	Table
	key                   Key
	file                  atomic.Pointer[File]
	used                  atomic.Bool
	untold                atomic.Bool  // the kernel does not say what it has of the file
	aheadEnd, aheadLength atomic.Int64 // of the last ReadAhead
	loaded                time.Duration
	access                access
	id                    identity
	path                  string
	disk                  string
	place                 *list.Element // nil once dropped
}

func (e *entry) size() int64 {
	// The allocator rounds sizes up by as much as an eighth.
	return (e.Table.size()+int64(len(e.path)))*9/8 + entryCost
}

// New returns a cache of maxBytes of indexes and maxFiles descriptors. Zero
// means DefaultBytes, and half of the process's limit.
func New(maxBytes int64, maxFiles int) *Cache {
	c := &Cache{
		maxBytes: cmp.Or(maxBytes, DefaultBytes), maxFiles: cmp.Or(maxFiles, DescriptorLimit()/2),
		born: time.Now(), stop: make(chan struct{}), entries: map[Key]*entry{}, loading: map[Key]*load{},
	}
	c.wg.Go(c.tidy)
	return c
}

// Now returns the time on the cache's clock.
func (c *Cache) Now() time.Duration { return time.Since(c.born) }

// Get returns the output if that takes no wait for a disk, and else nil. The
// caller releases it.
func (c *Cache) Get(want *Want, now time.Duration) *File {
	e := c.lookup(want)
	if e == nil || e.access == accessBlind {
		return nil
	}
	return c.use(e, want, now, false)
}

// Disk returns the disk of a cached output.
func (c *Cache) Disk(want *Want) (string, bool) {
	if e := c.lookup(want); e != nil {
		return e.disk, true
	}
	return "", false
}

func (c *Cache) lookup(want *Want) *entry {
	c.mu.RLock()
	e := c.entries[want.Key]
	c.mu.RUnlock()
	if e == nil || want.Content != 0 && want.Content != e.Content {
		return nil
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e
}

// use returns the entry's file, or nil if it must be loaded again.
func (c *Cache) use(e *entry, want *Want, now time.Duration, mayWait bool) *File {
	if f := e.file.Load(); f != nil && f.tryRetain() {
		if !want.Fresh && now-time.Duration(f.checked.Load()) < recheckAfter {
			return f
		}
		if f.present(e.path, e.id) {
			f.checked.Store(int64(now))
			return f
		}
		f.Release()
		return nil
	}
	if want.Fresh {
		return nil // a new file can have the inode and times of the old
	}
	h, ok := reopen(e.path, e.id, mayWait)
	if !ok {
		return nil
	}
	c.reopens.Add(1)
	f := c.newFile(e, h, now)
	if int(c.kept.Load()) < c.maxFiles {
		h.readOnlyAsked()
		c.mu.Lock()
		c.keepLocked(f)
		c.mu.Unlock()
	}
	return f
}

// keepLocked has the cache hold f open if there is room. A file for which there
// is none closes after use: evicting another for it would leave a working set
// larger than the limit with no hits at all.
func (c *Cache) keepLocked(f *File) {
	if e := f.entry; e.place != nil && c.files.Len() < c.maxFiles && e.file.Load() == nil {
		f.refs.Add(1)
		f.place = c.files.PushBack(f)
		c.kept.Add(1)
		e.file.Store(f)
	}
}

func (c *Cache) insertLocked(e *entry) {
	if old := c.entries[e.key]; old != nil {
		c.dropLocked(old)
	}
	if e.size() > c.maxBytes {
		return
	}
	for c.bytes += e.size(); c.bytes > c.maxBytes; {
		if oldest := c.order.Front().Value.(*entry); oldest.used.Swap(false) {
			c.order.MoveToBack(oldest.place)
		} else {
			c.dropLocked(oldest)
		}
	}
	c.entries[e.key], e.place = e, c.order.PushBack(e)
	// A map never shrinks, and the room of many small entries would outlast them.
	if c.most = max(c.most, len(c.entries)); len(c.entries) < c.most/4 {
		c.entries, c.most = maps.Collect(maps.All(c.entries)), len(c.entries)
	}
}

func (c *Cache) dropLocked(e *entry) {
	delete(c.entries, e.key)
	c.order.Remove(e.place)
	c.bytes -= e.size()
	e.place = nil
	if f := e.file.Load(); f != nil {
		c.unkeepLocked(f)
		f.release(false)
	}
}

// unkeepLocked takes a file from its entry. The caller releases it.
func (c *Cache) unkeepLocked(f *File) {
	f.entry.file.Store(nil)
	c.files.Remove(f.place)
	c.kept.Add(-1)
}

// Drop forgets one output.
func (c *Cache) Drop(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil {
		c.dropLocked(e)
	}
	delete(c.loading, key)
}

// Forget drops the outputs that match, those being loaded too.
func (c *Cache) Forget(match func(Key) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeFilesLocked(func(f *File) bool { return match(f.entry.key) })
	for key, e := range c.entries {
		if match(key) {
			c.dropLocked(e)
		}
	}
	for key := range c.loading {
		if match(key) {
			delete(c.loading, key)
		}
	}
}

// ForgetScope drops the outputs in scope. Another protocol's are dropped for
// the whole app, since its keys are its own.
func (c *Cache) ForgetScope(scope shuffle.Scope) {
	app, oneApp := scope.App()
	c.Forget(func(key Key) bool {
		if owner := key.Owner.Value(); owner != (Owner{App: owner.App}) {
			return !oneApp || owner.App == app
		}
		return scope.Contains(key.OutputID())
	})
}

// Stats says how full a cache is, and how often it missed.
type Stats struct {
	Indexes, Bytes, MaxBytes int64
	Files, MaxFiles          int64
	Loads, Reopens           int64
}

// Stats returns the figures of the moment.
func (c *Cache) Stats() Stats {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return Stats{
		Indexes: int64(len(c.entries)), Bytes: c.bytes, MaxBytes: c.maxBytes,
		Files: c.open.Load(), MaxFiles: int64(c.maxFiles), Loads: c.loads.Load(), Reopens: c.reopens.Load(),
	}
}
