package blockstore

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Shuffles returns the shuffles in scope that the store may hold outputs of. If a
// disk cannot be read, it returns those of the others with the error.
func (s *Store) Shuffles(ctx context.Context, scope shuffle.Scope) ([]shuffle.ID, error) {
	if err := scope.Validate(); err != nil {
		return nil, err
	}
	var ids []shuffle.ID
	var failures error
	seen := map[shuffle.ID]bool{}
	for _, d := range s.disks {
		err := d.eachShuffle(ctx, scope, shuffle.ID{}, func(id shuffle.ID) (bool, error) {
			if !seen[id] {
				seen[id] = true
				ids = append(ids, id)
			}
			return true, nil
		})
		failures = errors.Join(failures, d.report(err))
	}
	return ids, failures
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
		err = errors.Join(h.missed, h.each(ctx, func(d *disk) error { return d.discard(some) }))
		h.release()
		if failures == nil {
			failures = err
		}
	}
	return failures
}

func (d *disk) discard(outputs []shuffle.OutputInfo) error {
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
