package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/sluice-shuffle/sluice/blockstore/internal/vfs"
	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// begin makes the data file of a new output, on the first disk that takes it
// and has room for size bytes, which it sets aside. Disks that are set aside come last.
func (s *Store) begin(ctx context.Context, id shuffle.OutputID, size int64) (*temp, error) {
	var sound, doubtful []*disk
	for _, d := range slices.SortedFunc(slices.Values(s.disks), byScore(id)) {
		if status := d.state(); status.Err == nil && !status.ReadOnly {
			sound = append(sound, d)
		} else {
			doubtful = append(doubtful, d)
		}
	}
	var failures error
	for _, d := range append(sound, doubtful...) {
		t, err := call(ctx, d, func() (*temp, error) { return d.begin(id.ID, size) }, (*temp).drop)
		if kind := shuffle.KindOf(err); kind != shuffle.ErrIO && kind != shuffle.ErrNoSpace {
			return t, err
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}

func (d *disk) begin(id shuffle.ID, size int64) (*temp, error) {
	if !d.prepared() {
		if err := d.makeControl(); err != nil {
			return nil, d.report(err)
		}
	}
	room, err := d.roomFor(size)
	if err != nil {
		return nil, err
	}
	t, err := d.createTempFor(id)
	if err != nil {
		return nil, err
	}
	t.credit = min(room/8, smallFile)
	// In this order, a removal either has left its tombstone or will see the file.
	_, err = d.tombstones(id)
	err = d.report(err)
	if err == nil && size > 0 {
		err = d.admit(t, size)
	}
	if err != nil {
		t.drop()
		return nil, err
	}
	return t, nil
}

// commit publishes a draft with the given index, unless the name is taken: then it
// returns the index of the output that has it. The caller discards the draft in
// either case.
func (s *Store) commit(ctx context.Context, d *draft, x *shuffle.Index) (winner *shuffle.Index, err error) {
	sealed, err := d.seal(x)
	if err != nil {
		return nil, err
	}
	if sealed == nil {
		if err := d.toDisk(ctx, 0); err != nil {
			return nil, err
		}
		return s.commitOnDisk(ctx, d, x)
	}
	winner, err = s.contend(ctx, d, func(*diskLock) error { return s.table.addInMemory(d, sealed) })
	if winner == nil && err == nil {
		s.totals.update(func(stats *Stats) { stats.MemoryCommits++ })
	}
	return winner, err
}

// commitOnDisk is commit for a draft that has a file.
//
// After an error the output is absent, unless the disk hung, or failed to sync a
// directory, after the index was moved: then it is whole.
func (s *Store) commitOnDisk(ctx context.Context, d *draft, x *shuffle.Index) (winner *shuffle.Index, err error) {
	id, data := d.id, d.file
	index, err := data.disk.createTempFor(id.ID)
	if err != nil {
		return nil, err
	}
	defer index.drop()
	index.credit = smallFile
	buf := bufpool.Get(indexSize(x))
	err = index.write(appendIndex(buf.B[:0], x))
	bufpool.Put(buf)
	if err == nil && s.opts.Sync {
		err = data.blame(errors.Join(data.file.Sync(), index.file.Sync()))
	}
	if err != nil {
		return nil, err
	}
	winner, err = s.contend(ctx, d, func(own *diskLock) error {
		_, err := under(context.WithoutCancel(ctx), own, func() (none, error) {
			if err := own.confirm(); err != nil {
				return none{}, err
			}
			return none{}, own.install(id, data, index)
		}, nil)
		if err == nil {
			s.noteOnDisk(d, data.size+index.size)
		}
		return err
	})
	if winner != nil || err != nil {
		return winner, err
	}
	return nil, data.disk.syncShuffle(id.ID)
}

// noteOnDisk records that a draft's files, of the given size, are in place.
func (s *Store) noteOnDisk(d *draft, size int64) {
	s.quota.committed(d, size)
	if s.opts.Private {
		s.table.addOnDisk(d.id)
	} else if d.moves != nil {
		s.table.drop(shuffle.OutputScope(d.id), row.inMemory)
	}
}

// An installer puts an output in place. It runs under the store's lock, and is given
// the lock of the draft's disk if the draft has a file.
type installer func(own *diskLock) error

// contend installs a draft, or returns the index of the sound output that has its name.
func (s *Store) contend(ctx context.Context, d *draft, install installer) (winner *shuffle.Index, err error) {
	// Good bytes are not thrown away for a winner that has rotted or was torn by a
	// loss of power, or the name could never be read again.
	for damaged := shuffle.ContentID(0); ; {
		first, err := s.publish(ctx, d, damaged, install)
		if errors.Is(err, errLockDeleted) {
			first, err = s.publish(ctx, d, damaged, install)
		}
		if err != nil || first.index == nil {
			return nil, err
		}
		s.noteUse(d.id.App)
		if first.memory != nil {
			return first.index, nil
		}
		sound, err := s.isSound(ctx, first)
		first.close()
		if err != nil {
			return nil, err
		}
		if sound {
			return first.index, first.disk.syncShuffle(d.id.ID)
		}
		damaged = first.index.Content
	}
}

// publish installs a draft, unless it returns the output that is there already. One
// whose content id is damaged does not count.
func (s *Store) publish(ctx context.Context, d *draft, damaged shuffle.ContentID, install installer) (output, error) {
	id := d.id
	h, err := s.lockIf(ctx, func() bool { return d.file != nil || s.mayBeOnDisk(shuffle.OutputScope(id)) })
	if err != nil {
		return output{}, err
	}
	defer h.release()
	if d.removed.Load() {
		return output{}, errRemovedUnderWriter
	}
	var own *diskLock
	if d.file != nil {
		if own, err = h.on(d.file.disk); err != nil {
			return output{}, err
		}
	}
	for _, l := range h.locks {
		first, err := insist(func() (output, error) {
			return under(ctx, l, func() (output, error) { return l.vacate(id, damaged, l == own) }, output.close)
		})
		if isDiskFault(err) && l != own {
			continue // what it may hold cannot be read, so must be written again
		}
		if first.data != nil && s.opts.Private {
			s.table.addOnDisk(id) // a commit that was given up for hung may have ended since
		}
		if err != nil || first.data != nil {
			return first, err
		}
	}
	switch r, _ := s.table.find(id); {
	case r.memory == d.moves:
	case d.moves != nil:
		return output{}, errNotInMemory
	default:
		return inMemory(r.memory), nil
	}
	if err := s.ready(ctx); err != nil {
		return output{}, err
	}
	return output{}, install(own)
}

// mayBeOnDisk reports whether the disks must be asked about a scope.
func (s *Store) mayBeOnDisk(scope shuffle.Scope) bool {
	return !s.opts.Private || s.table.anyOutput(scope, row.onDisk)
}

// vacate returns the output that has the name on this disk, or else clears away
// whatever stands in the way of a new one. Target is set for the disk that is to
// take the new one.
func (d *disk) vacate(id shuffle.OutputID, damaged shuffle.ContentID, target bool) (output, error) {
	expired, err := d.tombstones(id.ID)
	if err != nil {
		return output{}, err
	}
	for _, scope := range expired {
		if err := d.lift(scope); err != nil && (target || !vfs.IsDenied(err)) {
			return output{}, err
		}
	}
	if _, err := d.fs.Stat(outputFile(id, indexSuffix)); errors.Is(err, fs.ErrNotExist) {
		return output{}, nil
	}
	first, err := d.read(id)
	switch {
	case err == nil && first.index.Content != damaged:
		return first, nil
	case err == nil || errors.Is(err, shuffle.ErrCorrupt) || errors.Is(err, fs.ErrNotExist):
		first.close()
		d.store.opts.Logger.Warn("replacing a damaged output", "output", id.String(), "dir", d.fs.Path)
		_, err = d.dropOutput(id, d.fs.RemoveAll)
	}
	return output{}, err
}

// install moves the data file into place and then the index, which commits.
func (d *disk) install(id shuffle.OutputID, data, index *temp) (err error) {
	defer func() {
		if err != nil {
			_, _ = d.dropOutput(id, d.fs.RemoveAll) // a sweeper gets what this leaves
			err = data.blame(err)
		}
	}()
	for _, dir := range []string{appDir(id.App), shuffleDir(id.ID)} {
		if _, err := d.fs.Mkdir(dir); err != nil {
			return err
		}
	}
	if err := data.publish(outputFile(id, dataSuffix)); err != nil {
		return err
	}
	return index.publish(outputFile(id, indexSuffix))
}

// syncShuffle makes the names of a shuffle's files durable, if that is asked for.
func (d *disk) syncShuffle(id shuffle.ID) error {
	return d.syncDirs(shuffleDir(id), appDir(id.App), ".")
}

func (d *disk) syncDirs(dirs ...string) error {
	if !d.store.opts.Sync {
		return nil
	}
	for _, dir := range dirs {
		err := d.fs.SyncDir(dir)
		if isMissing(err) {
			err = d.mounted() // it has been removed since
		}
		if err != nil {
			return d.report(err)
		}
	}
	return nil
}
