package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Shuffles returns the shuffles in scope that the store may hold outputs of. If a
// disk cannot be read, it returns those of the others with the error.
func (s *Store) Shuffles(ctx context.Context, scope shuffle.Scope) ([]shuffle.ID, error) {
	if err := scope.Validate(); err != nil {
		return nil, err
	}
	var all []shuffle.ID
	var failures error
	seen := map[shuffle.ID]bool{}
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
	const perLock = 64 // Commits wait while the lock is held.
	var failures error
	for some := range slices.Chunk(slices.Clone(outputs), perLock) {
		h, err := s.lock(ctx)
		if err != nil {
			return err
		}
		err = errors.Join(h.missed, h.each(ctx, func(d *disk) error { return d.dropUnchanged(some) }))
		h.release()
		if failures == nil {
			failures = err
		}
	}
	return failures
}

func (d *disk) dropUnchanged(outputs []shuffle.OutputInfo) error {
	for _, want := range outputs {
		have, err := d.describe(want.ID)
		if err == nil && have.Content == want.Content {
			_, err = d.dropOutput(want.ID, d.fs.RemoveAll)
		}
		if err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}

// Reuse lifts the tombstones of a shuffle and of its app before their time. It is
// for a name that a tracker has registered again.
func (s *Store) Reuse(ctx context.Context, id shuffle.ID) error {
	if err := id.Validate(); err != nil {
		return err
	}
	h, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer h.release()
	return h.each(ctx, func(d *disk) error {
		return errors.Join(d.lift(shuffle.AppScope(id.App)), d.lift(shuffle.ShuffleScope(id)))
	})
}
