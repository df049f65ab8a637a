package outputs

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Load is Get for a worker: it waits for the disk if need be. A shortage of
// descriptors or memory is ErrBusy.
func (c *Cache) Load(ctx context.Context, want *Want, opener Opener, table *Table) (*File, error) {
	if f, err := loadFromMemory(want, opener, table); f != nil || err != nil {
		return f, err
	}
	if f := c.loadCached(ctx, want, opener, table); f != nil {
		return f, nil
	}
	mine := &load{done: make(chan struct{})}
	defer close(mine.done)
	other := c.loading.begin(want.Key, mine)
	if other != nil {
		select {
		case <-other.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if f := c.loadCached(ctx, want, opener, table); f != nil {
			return f, nil
		}
		c.loading.begin(want.Key, mine)
	}

	f, index, err := c.open(ctx, want.Key, opener)
	shortage := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
	c.loading.finish(want.Key, mine, func() {
		switch {
		case shortage || err != nil && ctx.Err() != nil:
			// The failure says nothing about the output, so an entry that it has stays.
		case err != nil || f.entry.path == "":
			c.indexes.drop(want.Key)
		default:
			c.indexes.add(f.entry)
			c.files.keep(f)
		}
	})
	switch {
	case shortage:
		c.CloseIdleFiles()
		return nil, shuffle.ErrBusy.Errorf("%v", err)
	case err != nil:
		return nil, err
	}
	f.entry.view(want.Partitions, table)
	c.addPages(f.entry, index, 0, table)
	c.addSparePages(f.entry, index, table)
	if err := want.checkContent(index.Content); err != nil {
		f.Release()
		return nil, err
	}
	return f, nil
}

// loadCached serves an output that has an entry, reading the pages that it lacks.
// It returns nil if the output must be opened anew.
func (c *Cache) loadCached(ctx context.Context, want *Want, opener Opener, table *Table) *File {
	e := c.indexes.find(want)
	if e == nil {
		return nil
	}
	f := c.fileOf(e, want, c.Now(), true)
	if f == nil || e.view(want.Partitions, table) || c.readPages(ctx, e, opener, table) {
		return f
	}
	f.Release()
	return nil
}

// readPages fills in the pages that a table lacks, and reports whether they are
// the same as when the index was checked whole.
func (c *Cache) readPages(ctx context.Context, e *entry, opener Opener, table *Table) bool {
	pages := shuffle.Range{Start: table.firstPage + slices.Index(table.pages, nil), End: table.firstPage + len(table.pages)}
	blocks, sums := e.bounds(pages)
	part, err := opener.ReadIndex(ctx, blocks, sums)
	if errors.Is(err, errors.ErrUnsupported) {
		part, err = c.cutFromWhole(ctx, opener, blocks, sums)
	}
	if err != nil || part == nil || len(part.Blocks) != blocks.Len() || len(part.Checksums) != sums.Len() {
		return false
	}
	for n := pages.Start; n < pages.End; n++ {
		if digest(e.slice(part, pages.Start, n)) != e.pages[n].digest {
			return false
		}
	}
	c.addPages(e, part, pages.Start, table)
	return true
}

// cutFromWhole is ReadIndex for a resolver that can read only whole indexes.
func (c *Cache) cutFromWhole(ctx context.Context, opener Opener, blocks, sums shuffle.Range) (*shuffle.Index, error) {
	c.loads.Add(1)
	file, index, err := opener.Open(ctx)
	if err != nil {
		return nil, err
	}
	_ = file.Close()
	if index == nil || len(index.Blocks) < blocks.End || len(index.Checksums) < sums.End {
		return nil, shuffle.ErrLost.Errorf("the output was replaced")
	}
	return &shuffle.Index{Blocks: index.Blocks[blocks.Start:blocks.End], Checksums: index.Checksums[sums.Start:sums.End]}, nil
}

// addPages makes and caches the pages that a table lacks. part is the index from
// page first on.
func (c *Cache) addPages(e *entry, part *shuffle.Index, first int, table *Table) {
	for i, pg := range table.pages {
		if n := table.firstPage + i; pg == nil {
			table.pages[i] = newPage(e.slice(part, first, n))
			c.indexes.addPage(e, n, table.pages[i], true)
		}
	}
}

// addSparePages caches the other pages of a whole index while they fit,
// beginning with those that follow the table's.
func (c *Cache) addSparePages(e *entry, index *shuffle.Index, table *Table) {
	for i := len(table.pages); i < len(e.pages); i++ {
		n := (table.firstPage + i) % len(e.pages)
		added := c.indexes.addPage(e, n, newPage(e.slice(index, 0, n)), false)
		if !added {
			return
		}
	}
}

// open asks the resolver for an output, and checks what it returns.
func (c *Cache) open(ctx context.Context, key Key, opener Opener) (*File, *shuffle.Index, error) {
	c.loads.Add(1)
	file, index, err := opener.Open(ctx)
	if err != nil {
		return nil, nil, err
	}
	e := &entry{key: key, disk: opener.Disk(), loadedAt: c.Now()}
	h, err := e.describe(file, index)
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return c.newFile(e, h, c.Now()), index, nil
}

func (e *entry) describe(file *os.File, index *shuffle.Index) (h handle, err error) {
	if index == nil {
		return h, shuffle.ErrInternal.Errorf("the resolver returned no index")
	}
	if err := index.Validate(); err != nil {
		return h, err
	}
	end := e.setIndex(index)
	if file != nil {
		h, e.id, e.size, err = adopt(file)
		if err != nil {
			return h, shuffle.ErrIO.Errorf("%w", err)
		}
		e.path, e.access = file.Name(), h.probeAccess()
		h.disableReadAhead()
	}
	if e.size < end {
		return h, shuffle.ErrCorrupt.Errorf("the data file has %d bytes, and its index needs %d", e.size, end)
	}
	return h, nil
}

// A load is one call of Opener.Open. Others who want the same output wait for it.
type load struct{ done chan struct{} }

// A loadSet knows the loads under way, so that an index is read once however many
// ask for it, and so that an output that is forgotten meanwhile stays forgotten.
type loadSet struct {
	mu     sync.Mutex
	byKey  map[Key]*load
	closed bool
}

// begin registers a load, unless there is one already, which it then returns.
func (s *loadSet) begin(key Key, l *load) (other *load) {
	s.mu.Lock()
	defer s.mu.Unlock()
	other = s.byKey[key]
	if other == nil && !s.closed {
		s.byKey[key] = l
	}
	return other
}

// finish ends a load, and calls publish if it is still the registered one.
func (s *loadSet) finish(key Key, l *load, publish func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey[key] == l {
		delete(s.byKey, key)
		publish()
	}
}

func (s *loadSet) cancel(match func(Key) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.byKey {
		if match(key) {
			delete(s.byKey, key)
		}
	}
}

func (s *loadSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}
