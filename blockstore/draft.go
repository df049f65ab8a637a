package blockstore

import (
	"bytes"
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A draft is the data of an output that is not yet committed. It is in memory for
// as long as it may be, and in a temporary file from then on.
type draft struct {
	store   *Store
	id      shuffle.OutputID
	removed atomic.Bool // its shuffle or app was removed through this store

	buf     *bufpool.Buffer // the bytes so far, until there is a file
	charged int64           // what it holds of Options.MemoryBytes
	file    *temp

	quota int64 // what an import has reserved of its app's quota
	// moves is set if the draft is the copy on disk of an output that is in memory.
	moves *shuffle.MemoryOutput
}

// newDraft returns an empty draft, which the caller discards in the end.
func (s *Store) newDraft(id shuffle.OutputID) (*draft, error) {
	d := &draft{store: s, id: id}
	if err := s.table.addDraft(d); err != nil {
		return nil, err
	}
	return d, nil
}

// start places a writer's draft, and fails if its name has a tombstone.
func (d *draft) start(ctx context.Context) error {
	s := d.store
	if !s.table.hasRoom() {
		return d.toDisk(ctx, 0)
	}
	if s.opts.Private {
		return nil
	}
	home := s.home(d.id)
	err := home.do(ctx, func() error {
		_, err := home.tombstones(d.id.ID)
		return err
	})
	if errors.Is(err, shuffle.ErrRemoved) {
		return err
	}
	return nil // the commit asks every disk
}

// toDisk moves the draft to a file, unless it has one. A positive size is set aside
// on the disk for an import.
func (d *draft) toDisk(ctx context.Context, size int64) (err error) {
	if d.file != nil {
		return nil
	}
	d.file, err = d.store.begin(ctx, d.id, size)
	if err == nil && d.buf != nil {
		err = d.file.write(d.buf.B)
	}
	d.freeMemory()
	return err
}

func (d *draft) bytes() []byte {
	if d.buf == nil {
		return nil
	}
	return d.buf.B
}

// write appends b.
func (d *draft) write(b []byte) error {
	if d.removed.Load() {
		return errRemovedUnderWriter
	}
	if d.file == nil && d.grow(len(b)) {
		d.buf.B = append(d.buf.B, b...)
		return nil
	}
	if err := d.toDisk(d.store.life, 0); err != nil {
		return err
	}
	return d.file.write(b)
}

// grow makes room in memory for n more bytes, and reports whether it could.
func (d *draft) grow(n int) bool {
	have := d.bytes()
	need := len(have) + n
	if d.buf != nil && need <= cap(have) {
		return true
	}
	size := bufpool.Cap(min(max(need, 2*len(have)), MaxMemoryOutput))
	if need > MaxMemoryOutput || !d.charge(int64(size)) {
		return false
	}
	larger := bufpool.Get(size)
	larger.B = append(larger.B[:0], have...)
	bufpool.Put(d.buf)
	d.buf = larger
	return true
}

// charge sets the draft's share of the memory for outputs, and reports whether it could.
func (d *draft) charge(n int64) bool {
	ok := d.store.table.reserve(n - d.charged)
	if ok {
		d.charged = n
	}
	return ok
}

func (d *draft) freeMemory() {
	bufpool.Put(d.buf)
	d.buf = nil
	d.charge(0)
}

// check fails if the draft can no longer be committed.
func (d *draft) check() error {
	if d.removed.Load() {
		return errRemovedUnderWriter
	}
	if d.file == nil {
		return nil
	}
	return d.file.check()
}

// seal returns the finished draft as an output in memory, charged in full. It
// returns nil if the output belongs on disk.
func (d *draft) seal(x *shuffle.Index) (*shuffle.MemoryOutput, error) {
	if d.file != nil {
		return nil, nil
	}
	data := bytes.Clone(d.bytes()) // readers keep it with no lock, so it cannot be a pool's
	if !d.charge(memoryCost(data, x)) {
		return nil, nil
	}
	return shuffle.NewMemoryOutput(data, x)
}

// anonymousCopy returns a file that has no name and holds data.
func anonymousCopy(data []byte) (*os.File, error) {
	file, err := vfs.Anonymous()
	if err != nil {
		return nil, classify(err)
	}
	if _, err := file.WriteAt(data, 0); err != nil {
		_ = file.Close()
		return nil, classify(err)
	}
	return file, nil
}

// discard frees all that a commit has not taken over. The draft may be nil.
func (d *draft) discard() error {
	if d == nil {
		return nil
	}
	d.freeMemory()
	err := d.file.discard()
	d.store.quota.release(d)
	d.store.table.removeDraft(d)
	return err
}

// drop is discard for when another outcome matters more.
func (d *draft) drop() { _ = d.discard() }
