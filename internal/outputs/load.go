package outputs

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// An Opener opens one output, as shuffle.Resolver does. It may return a nil
// file with an index whose blocks are all empty.
type Opener func(context.Context) (*os.File, *shuffle.Index, error)

// A load is an Opener at work. Others who want the same output wait for it.
type load struct{ done chan struct{} }

// Load returns the output, which the caller releases. It may wait for the disk.
// A shortage of descriptors or memory is ErrBusy.
func (c *Cache) Load(ctx context.Context, want *Want, disk string, open Opener) (*File, error) {
	mine := &load{done: make(chan struct{})}
	defer close(mine.done)
	for waited := false; ; waited = true {
		if e := c.lookup(want); e != nil {
			if f := c.use(e, want, c.Now(), true); f != nil {
				return f, nil
			}
		}
		c.mu.Lock()
		other := c.loading[want.Key]
		if other == nil {
			c.loading[want.Key] = mine
		}
		c.mu.Unlock()
		if other == nil || waited {
			break
		}
		select {
		case <-other.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}

	f, err := c.openFile(ctx, want.Key, disk, open)
	c.mu.Lock()
	if c.loading[want.Key] == mine { // else it was forgotten meanwhile
		delete(c.loading, want.Key)
		if err == nil && f.entry.path != "" && !c.closed {
			c.insertLocked(f.entry)
			c.keepLocked(f)
		} else if old := c.entries[want.Key]; old != nil {
			c.dropLocked(old)
		}
	}
	c.mu.Unlock()
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM):
		c.Shed()
		return nil, shuffle.ErrBusy.Errorf("%v", err)
	case err != nil:
		return nil, err
	case want.Content != 0 && want.Content != f.Content:
		f.Release()
		return nil, shuffle.ErrLost.Errorf("the output was replaced: it has content %v, not %v", f.Content, want.Content)
	}
	return f, nil
}

func (c *Cache) openFile(ctx context.Context, key Key, disk string, open Opener) (*File, error) {
	c.loads.Add(1)
	file, index, err := open(ctx)
	if err != nil {
		return nil, err
	}
	e := &entry{key: key, disk: disk, loaded: c.Now(), access: accessBlind}
	h, err := e.describe(file, index)
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return c.newFile(e, h, c.Now()), nil
}

func (e *entry) describe(file *os.File, index *shuffle.Index) (h handle, err error) {
	if index == nil {
		return h, shuffle.ErrInternal.Errorf("the resolver returned no index")
	}
	if err := index.Validate(); err != nil {
		return h, err
	}
	e.Table = newTable(index)
	var size int64
	if file != nil {
		if h, e.id, size, err = adopt(file); err != nil {
			return h, shuffle.ErrIO.Errorf("%w", err)
		}
		e.path, e.access = file.Name(), h.probe()
		h.readOnlyAsked()
	}
	if size < e.end {
		return h, shuffle.ErrCorrupt.Errorf("the data file has %d bytes, and its index needs %d", size, e.end)
	}
	return h, nil
}
