package blockstore

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A table is what a store knows without asking a disk: its drafts, and the outputs
// that are in memory. In a private store it also has the tombstones, and the name
// of every output on disk. Outputs and tombstones change only under the store's lock.
type table struct {
	limit    int64        // Options.MemoryBytes
	used     atomic.Int64 // by outputs and drafts
	inMemory atomic.Int64 // how many outputs are

	mu     sync.RWMutex
	apps   map[string]map[int]*shuffleRows
	buried recentTombstones
	closed bool // it takes no more outputs in memory
}

type shuffleRows struct {
	outputs map[attempt]row
	drafts  map[*draft]none
}

// An attempt names an output within its shuffle.
type attempt struct {
	mapIndex int
	number   int64
}

func attemptOf(id shuffle.OutputID) attempt { return attempt{id.Map, id.Attempt} }

// A row describes one output.
type row struct {
	memory    *shuffle.MemoryOutput // nil for an output on disk
	committed time.Time
}

// memoryCost returns what an output in memory counts toward Options.MemoryBytes.
func memoryCost(data []byte, x *shuffle.Index) int64 {
	const (
		overhead     = 1 << 10 // the rows of a shuffle that has no other output
		perPartition = entrySize + 2*4
	)
	return int64(cap(data) + len(x.Blocks)*perPartition + len(x.Metadata) + overhead)
}

func (t *table) hasRoom() bool { return t.used.Load() < t.limit }

// reserve takes n bytes of the budget if they are free. A negative n gives some back.
func (t *table) reserve(n int64) bool {
	for {
		used := t.used.Load()
		if n > t.limit-used {
			return false
		}
		swapped := t.used.CompareAndSwap(used, used+n)
		if swapped {
			return true
		}
	}
}

// rowsLocked returns a shuffle's rows, which it makes if there are none.
func (t *table) rowsLocked(id shuffle.ID) *shuffleRows {
	if t.apps[id.App] == nil {
		t.apps[id.App] = map[int]*shuffleRows{}
	}
	rows := t.apps[id.App][id.Shuffle]
	if rows == nil {
		rows = &shuffleRows{outputs: map[attempt]row{}, drafts: map[*draft]none{}}
		t.apps[id.App][id.Shuffle] = rows
	}
	return rows
}

// pruneLocked forgets a shuffle that has no output and no draft.
func (t *table) pruneLocked(id shuffle.ID, rows *shuffleRows) {
	if len(rows.outputs) == 0 && len(rows.drafts) == 0 {
		delete(t.apps[id.App], id.Shuffle)
	}
	if len(t.apps[id.App]) == 0 {
		delete(t.apps, id.App)
	}
}

// shufflesLocked yields the shuffles that a scope touches.
func (t *table) shufflesLocked(scope shuffle.Scope) iter.Seq2[shuffle.ID, *shuffleRows] {
	return func(yield func(shuffle.ID, *shuffleRows) bool) {
		if id, one := scope.Shuffle(); one {
			if rows := t.apps[id.App][id.Shuffle]; rows != nil {
				yield(id, rows)
			}
			return
		}
		apps := t.apps
		if app, one := scope.App(); one {
			apps = map[string]map[int]*shuffleRows{app: t.apps[app]}
		}
		for app, shuffles := range apps {
			for n, rows := range shuffles {
				if !yield(shuffle.ID{App: app, Shuffle: n}, rows) {
					return
				}
			}
		}
	}
}

// outputsLocked yields the outputs in scope.
func (t *table) outputsLocked(scope shuffle.Scope) iter.Seq2[shuffle.OutputID, row] {
	return func(yield func(shuffle.OutputID, row) bool) {
		if id, one := scope.Output(); one {
			if r, found := t.findLocked(id); found {
				yield(id, r)
			}
			return
		}
		for id, rows := range t.shufflesLocked(scope) {
			for a, r := range rows.outputs {
				if !yield(id.Output(a.mapIndex, a.number), r) {
					return
				}
			}
		}
	}
}

func (t *table) findLocked(id shuffle.OutputID) (r row, found bool) {
	if rows := t.apps[id.App][id.Shuffle]; rows != nil {
		r, found = rows.outputs[attemptOf(id)]
	}
	return r, found
}

func (t *table) find(id shuffle.OutputID) (r row, found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.findLocked(id)
}

// anyOutput reports whether an output in scope matches.
func (t *table) anyOutput(scope shuffle.Scope, matches func(row) bool) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, r := range t.outputsLocked(scope) {
		if matches(r) {
			return true
		}
	}
	return false
}

func (r row) onDisk() bool   { return r.memory == nil }
func (r row) inMemory() bool { return r.memory != nil }

// outputs returns the outputs in scope, in order.
func (t *table) outputs(scope shuffle.Scope) (ids []shuffle.OutputID) {
	t.mu.RLock()
	for id := range t.outputsLocked(scope) {
		ids = append(ids, id)
	}
	t.mu.RUnlock()
	slices.SortFunc(ids, shuffle.OutputID.Compare)
	return ids
}

// shuffles returns the shuffles in scope that have an output.
func (t *table) shuffles(scope shuffle.Scope) (ids []shuffle.ID) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for id, rows := range t.shufflesLocked(scope) {
		if len(rows.outputs) > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

func (t *table) appNames() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.apps))
}

// addDraft has removals reach a draft, unless the table has a tombstone for it.
func (t *table) addDraft(d *draft) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.buried.check(d.id.ID); err != nil {
		return err
	}
	t.rowsLocked(d.id.ID).drafts[d] = none{}
	return nil
}

func (t *table) removeDraft(d *draft) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rows := t.apps[d.id.App][d.id.Shuffle]; rows != nil {
		delete(rows.drafts, d)
		t.pruneLocked(d.id.ID, rows)
	}
}

func (t *table) hasDrafts(scope shuffle.Scope) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, rows := range t.shufflesLocked(scope) {
		if len(rows.drafts) > 0 {
			return true
		}
	}
	return false
}

// voidDrafts keeps the drafts of an app or a shuffle from being committed.
func (t *table) voidDrafts(scope shuffle.Scope) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, rows := range t.shufflesLocked(scope) {
		for d := range rows.drafts {
			d.removed.Store(true)
		}
	}
}

// addInMemory commits a sealed draft, and takes over its share of the budget.
func (t *table) addInMemory(d *draft, output *shuffle.MemoryOutput) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return errClosed
	}
	t.rowsLocked(d.id.ID).outputs[attemptOf(d.id)] = row{output, time.Now()}
	t.inMemory.Add(1)
	d.charged = 0
	return nil
}

// addOnDisk notes that a disk has an output, and frees the memory that it had.
func (t *table) addOnDisk(id shuffle.OutputID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	outputs := t.rowsLocked(id.ID).outputs
	t.free(outputs[attemptOf(id)])
	outputs[attemptOf(id)] = row{}
}

func (t *table) free(r row) {
	if r.inMemory() {
		t.reserve(-memoryCost(r.memory.Data(), r.memory.Index()))
		t.inMemory.Add(-1)
	}
}

// drop forgets the outputs in scope that match, and returns how many they were.
func (t *table) drop(scope shuffle.Scope, matches func(row) bool) (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, r := range t.outputsLocked(scope) {
		if matches(r) {
			rows := t.apps[id.App][id.Shuffle]
			delete(rows.outputs, attemptOf(id))
			t.pruneLocked(id.ID, rows)
			t.free(r)
			n++
		}
	}
	return n
}

func (t *table) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}
