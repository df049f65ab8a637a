package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A quota holds imports to Options.AppQuota. It reads an app's directories at the
// app's first import, and from then on follows this store's commits and removals.
// Each sweep reads them again, for what other processes have done.
type quota struct {
	store *Store

	mu   sync.Mutex
	apps map[string]*account
}

// An account is what one app has on the disks, and on its way there.
type account struct {
	counting chan none // held by whoever reads the directories

	stored   *usage // nil until they have been read
	reserved int64  // by imports under way
	imports  int    // that are under way, or wait for the count
	active   bool   // an import has begun since the last sweep
	// missed holds the changes since the running count began, which it may not see.
	// It is nil between counts.
	missed []func(*usage)
}

// A usage has the size of each of an app's outputs, so making a change twice does no harm.
type usage struct {
	total int64
	sizes map[int]map[attempt]int64 // by shuffle
}

func (u *usage) set(id shuffle.OutputID, size int64) {
	if u.sizes[id.Shuffle] == nil {
		u.sizes[id.Shuffle] = map[attempt]int64{}
	}
	sizes := u.sizes[id.Shuffle]
	u.total += size - sizes[attemptOf(id)]
	sizes[attemptOf(id)] = size
}

// remove takes a scope within the app.
func (u *usage) remove(scope shuffle.Scope) {
	if id, one := scope.Output(); one {
		u.total -= u.sizes[id.Shuffle][attemptOf(id)]
		delete(u.sizes[id.Shuffle], attemptOf(id))
	} else if id, one := scope.Shuffle(); one {
		for _, size := range u.sizes[id.Shuffle] {
			u.total -= size
		}
		delete(u.sizes, id.Shuffle)
	} else {
		u.total = 0
		clear(u.sizes)
	}
}

// reserve sets size bytes aside for an import, until it is committed or discarded.
func (q *quota) reserve(ctx context.Context, d *draft, size int64) error {
	limit := q.store.opts.AppQuota
	if limit == 0 {
		return nil
	}
	a, counted := q.enter(d.id.App)
	var err error
	if !counted {
		err = q.count(ctx, d.id.App, a, false)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil && size > limit-a.stored.total-a.reserved {
		err = shuffle.ErrLimit.Errorf("app %q has %d bytes on disk and %d on the way, so %d more would pass its quota of %d: remove a shuffle, or raise the quota",
			d.id.App, a.stored.total, a.reserved, size, limit)
	}
	if err != nil {
		a.imports--
		return err
	}
	a.reserved += size
	d.quota = size
	return nil
}

// enter counts one more import of an app.
func (q *quota) enter(app string) (a *account, counted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.apps[app] == nil {
		q.apps[app] = &account{counting: make(chan none, 1)}
	}
	a = q.apps[app]
	a.imports++
	a.active = true
	return a, a.stored != nil
}

// release gives back what a draft has reserved.
func (q *quota) release(d *draft) {
	if d.quota > 0 {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.releaseLocked(d)
	}
}

func (q *quota) releaseLocked(d *draft) {
	if d.quota > 0 {
		a := q.apps[d.id.App]
		a.reserved -= d.quota
		a.imports--
		d.quota = 0
	}
}

// committed counts a draft's files in place of its reservation.
func (q *quota) committed(d *draft, size int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	id := d.id
	q.changeLocked(id.App, func(u *usage) { u.set(id, size) })
	q.releaseLocked(d)
}

func (q *quota) removed(scope shuffle.Scope) {
	q.mu.Lock()
	defer q.mu.Unlock()
	app, _ := scope.App()
	q.changeLocked(app, func(u *usage) { u.remove(scope) })
}

func (q *quota) changeLocked(app string, change func(*usage)) {
	a := q.apps[app]
	if a == nil {
		return
	}
	if a.stored != nil {
		change(a.stored)
	}
	if a.missed != nil {
		a.missed = append(a.missed, change)
	}
}

// count reads an app's directories, if that has not been done or again is set.
// Commits and removals go on meanwhile.
func (q *quota) count(ctx context.Context, app string, a *account, again bool) error {
	select {
	case a.counting <- none{}:
		defer func() { <-a.counting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	q.mu.Lock()
	if a.stored != nil && !again {
		q.mu.Unlock()
		return nil
	}
	a.missed = []func(*usage){}
	q.mu.Unlock()

	found, err := q.store.measure(ctx, app)

	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		for _, change := range a.missed {
			change(found)
		}
		a.stored = found
	}
	a.missed = nil
	return err
}

// sweep counts again the apps that import, and forgets those that have stopped.
func (q *quota) sweep(ctx context.Context) (err error) {
	stale := map[string]*account{}
	q.mu.Lock()
	for app, a := range q.apps {
		if a.active || a.imports > 0 {
			stale[app] = a
		} else {
			delete(q.apps, app)
		}
		a.active = false
	}
	q.mu.Unlock()
	for app, a := range stale {
		err = errors.Join(err, q.count(ctx, app, a, true))
	}
	return err
}

// measure returns the sizes of an app's outputs. It passes over a disk that fails,
// which must not keep the others from taking imports.
func (s *Store) measure(ctx context.Context, app string) (*usage, error) {
	u := &usage{sizes: map[int]map[attempt]int64{}}
	for _, d := range s.disks {
		if err := d.report(d.measure(ctx, app, u)); err != nil && !isDiskFault(err) {
			return nil, err
		}
	}
	return u, nil
}

func (d *disk) measure(ctx context.Context, app string, u *usage) error {
	scope := shuffle.AppScope(app)
	ids, err := d.heldShuffles(ctx, scope)
	if err != nil {
		return err
	}
	for _, id := range ids {
		outputs, err := call(ctx, d, func() ([]shuffle.OutputID, error) { return d.outputs(id, scope) }, nil)
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		for _, output := range outputs {
			size, err := call(ctx, d, func() (int64, error) { return d.sizeOf(output) }, nil)
			if err != nil && !isMissing(err) {
				return err
			}
			u.set(output, size)
		}
	}
	return nil
}

// sizeOf returns the size of an output's two files together.
func (d *disk) sizeOf(id shuffle.OutputID) (size int64, _ error) {
	for _, suffix := range [...]string{dataSuffix, indexSuffix} {
		info, err := d.fs.Stat(outputFile(id, suffix))
		if err != nil {
			return 0, err
		}
		size += info.Size()
	}
	return size, nil
}
