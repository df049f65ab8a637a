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
// and has room for size bytes. Disks that are set aside come last.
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
	if _, err := d.roomFor(size); err != nil {
		return nil, err
	}
	t, err := d.createTempFor(id)
	if err != nil {
		return nil, err
	}
	// In this order, a removal either has left its tombstone or will see the file.
	if _, err := d.tombstones(id); err != nil {
		t.drop()
		return nil, d.report(err)
	}
	return t, nil
}

// commit publishes data under id with the given index, unless the name is taken:
// then it returns the index of the output that has it. The caller discards data
// in either case.
//
// After an error the output is absent, unless the disk hung, or failed to sync a
// directory, after the index was moved: then it is whole.
func (s *Store) commit(ctx context.Context, id shuffle.OutputID, data *temp, x *shuffle.Index) (winner *shuffle.Index, err error) {
	index, err := data.disk.createTempFor(id.ID)
	if err != nil {
		return nil, err
	}
	defer index.drop()
	buf := bufpool.Get(indexSize(x))
	err = index.write(appendIndex(buf.B[:0], x))
	bufpool.Put(buf)
	if err == nil && s.opts.Sync {
		err = data.blame(errors.Join(data.file.Sync(), index.file.Sync()))
	}
	if err != nil {
		return nil, err
	}

	// Good bytes are not thrown away for a winner that has rotted or was torn by a
	// loss of power, or the name could never be read again.
	for damaged := shuffle.ContentID(0); ; {
		first, err := s.publish(ctx, id, data, index, damaged)
		if errors.Is(err, errLockDeleted) {
			first, err = s.publish(ctx, id, data, index, damaged)
		}
		if err != nil {
			return nil, err
		}
		if first.data == nil {
			return nil, data.disk.syncShuffle(id.ID)
		}
		s.noteUse(id.App)
		bad, err := Verify(ctx, first.data, first.index)
		first.close()
		if err != nil {
			return nil, err
		}
		if len(bad) == 0 {
			return first.index, first.disk.syncShuffle(id.ID)
		}
		damaged = first.index.Content
	}
}

// publish moves both files into place, unless it returns the output that is
// there already. One whose content id is damaged does not count.
func (s *Store) publish(ctx context.Context, id shuffle.OutputID, data, index *temp, damaged shuffle.ContentID) (output, error) {
	h, err := s.lock(ctx)
	if err != nil {
		return output{}, err
	}
	defer h.release()
	own, err := h.on(data.disk)
	if err != nil {
		return output{}, err
	}
	for _, l := range h.locks {
		first, err := insist(func() (output, error) {
			return under(ctx, l, func() (output, error) { return l.vacate(id, damaged, l == own) }, output.close)
		})
		if isDiskFault(err) && l != own {
			continue // what it may hold cannot be read, so must be written again
		}
		if err != nil || first.data != nil {
			return first, err
		}
	}
	if err := s.ready(ctx); err != nil {
		return output{}, err
	}
	_, err = under(context.WithoutCancel(ctx), own, func() (none, error) {
		if err := own.confirm(); err != nil {
			return none{}, err
		}
		return none{}, own.install(id, data, index)
	}, nil)
	return output{}, err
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
