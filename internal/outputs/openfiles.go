package outputs

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// openFiles keeps data files open between requests, up to a limit.
type openFiles struct {
	limit   int
	closers *sync.WaitGroup
	open    atomic.Int64 // all that are open, whether kept or only in use
	kept    atomic.Int64

	mu    sync.Mutex
	files list.List // of the kept *File, each with a reference of its own
}

func (o *openFiles) belowLimit() bool { return o.kept.Load() < int64(o.limit) }

// keep holds f open if the limit allows. A file past the limit closes after
// use: evicting another for it would leave a working set larger than the limit with
// no hits at all.
func (o *openFiles) keep(f *File) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e := f.entry; e.cached.Load() && o.belowLimit() && e.file.Load() == nil {
		f.Retain()
		f.element = o.files.PushBack(f)
		o.kept.Add(1)
		e.file.Store(f)
	}
}

// removeLocked takes a file from its entry. The caller releases it.
func (o *openFiles) removeLocked(f *File) {
	f.entry.file.Store(nil)
	o.files.Remove(f.element)
	o.kept.Add(-1)
}

// forget lets go of the file of an entry that is no longer cached.
func (o *openFiles) forget(e *entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if f := e.file.Load(); f != nil {
		o.removeLocked(f)
		f.Release()
	}
}

// closeIf lets go of the files that match. The last close of a deleted file waits
// for its disk, so each disk's are closed on a goroutine.
func (o *openFiles) closeIf(match func(*File) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	byDisk := map[string][]*File{}
	for next := o.files.Front(); next != nil; {
		f := next.Value.(*File)
		next = next.Next()
		if match(f) {
			o.removeLocked(f)
			byDisk[f.entry.disk] = append(byDisk[f.entry.disk], f)
		}
	}
	for _, files := range byDisk {
		o.closers.Go(func() {
			for _, f := range files {
				f.release(true)
			}
		})
	}
}
