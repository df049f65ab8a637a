package blockstore

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Shuffles returns the shuffles in scope that the store may hold outputs of. If a
// disk cannot be read, it returns those of the others with the error.
func (s *Store) Shuffles(ctx context.Context, scope shuffle.Scope) ([]shuffle.ID, error) {
	if err := scope.Validate(); err != nil {
		return nil, err
	}
	all := s.table.shuffles(scope)
	if s.opts.Private {
		return all, s.ready(ctx)
	}
	var failures error
	seen := map[shuffle.ID]bool{}
	for _, id := range all {
		seen[id] = true
	}
	for _, d := range s.disks {
		ids, err := d.heldShuffles(ctx, scope)
		failures = errors.Join(failures, d.report(err))
		for _, id := range ids {
			if !seen[id] {
				seen[id] = true
				all = append(all, id)
			}
		}
	}
	return all, failures
}

// heldShuffles passes over the apps whose directories the process may not enter.
func (d *disk) heldShuffles(ctx context.Context, scope shuffle.Scope) ([]shuffle.ID, error) {
	apps, err := call(ctx, d, func() ([]string, error) { return d.apps(scope) }, nil)
	if err != nil {
		return nil, err
	}
	var all []shuffle.ID
	for _, app := range apps {
		ids, err := call(ctx, d, func() ([]shuffle.ID, error) { return d.shuffles(app, scope) }, nil)
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return all, err
		}
		all = append(all, ids...)
	}
	return all, nil
}

// Discard deletes each of the outputs if it still has the given content id, and so
// spares whatever was written under its name since. It leaves no tombstone.
func (s *Store) Discard(ctx context.Context, outputs []shuffle.OutputInfo) error {
	for _, info := range outputs {
		if err := info.ID.Validate(); err != nil {
			return err
		}
	}
	var failure error
	for some := range slices.Chunk(slices.Clone(outputs), removalBatch) {
		h, err := s.lockIf(ctx, func() bool {
			return slices.ContainsFunc(some, func(info shuffle.OutputInfo) bool { return s.mayBeOnDisk(shuffle.OutputScope(info.ID)) })
		})
		if err != nil {
			return err
		}
		for _, info := range some {
			s.table.drop(shuffle.OutputScope(info.ID), func(r row) bool { return r.inMemory() && r.memory.Index().Content == info.Content })
		}
		locks, err := h.locks, h.missed
		trash := make([][]string, len(locks))
		for i, l := range locks {
			var failed error
			trash[i], failed = under(ctx, l, func() ([]string, error) { return l.trashUnchanged(some) }, nil)
			err = errors.Join(err, failed)
		}
		h.release()
		for i, l := range locks {
			err = errors.Join(err, l.deleteTrash(ctx, trash[i]))
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

// trashUnchanged removes the outputs that still have the given content ids, and
// returns their entries in the trash.
func (d *disk) trashUnchanged(outputs []shuffle.OutputInfo) (trash []string, _ error) {
	for _, want := range outputs {
		have, err := d.describe(want.ID)
		if err == nil && have.Content == want.Content {
			var r removal
			r, err = d.remove(shuffle.OutputScope(want.ID))
			trash = append(trash, r.trash...)
			if err == nil {
				d.store.noteOffDisk(shuffle.OutputScope(want.ID))
			}
		}
		if err != nil && !isMissing(err) {
			return trash, err
		}
	}
	return trash, nil
}

// Reuse lifts the tombstones of a shuffle and of its app early, if they are from
// before a time or that time is zero. It is for a name that a tracker has
// registered again.
func (s *Store) Reuse(ctx context.Context, id shuffle.ID, before time.Time) error {
	if err := id.Validate(); err != nil {
		return err
	}
	h, err := s.lockIf(ctx, func() bool { return !s.opts.Private })
	if err != nil {
		return err
	}
	defer h.release()
	for _, scope := range enclosingScopes(id) {
		s.table.liftOlder(scope, before)
	}
	return h.each(ctx, func(d *disk) error {
		return errors.Join(d.liftOlder(shuffle.AppScope(id.App), before), d.liftOlder(shuffle.ShuffleScope(id), before))
	})
}

func (d *disk) liftOlder(scope shuffle.Scope, before time.Time) error {
	limit := time.Since(before)
	left, exists, err := d.tombstone(scope)
	if age := d.store.opts.TombstoneTTL - left; !exists || !before.IsZero() && age < limit {
		return err
	}
	return d.lift(scope)
}
