package blockstore

import (
	"errors"
	"io/fs"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A tombstone is an empty file that says, by its modification time, when an app
// or a shuffle was removed. While one is on a disk, expired or not, nothing in
// its scope is committed there. So whatever lies under a tombstone is left over
// from the removal, and anyone who holds the lock may delete it.

// clockTolerance is how far in the future a file's time may lie without being
// wrong. Some file systems round times up.
const clockTolerance = 2 * time.Second

// tombstones fails with ErrRemoved if a shuffle or its app has a live tombstone.
// Otherwise it returns those of the two that have an expired one.
func (d *disk) tombstones(id shuffle.ID) (expired []shuffle.Scope, err error) {
	if d.store.opts.Private {
		return nil, d.store.table.checkTombstones(id)
	}
	for _, scope := range enclosingScopes(id) {
		left, exists, err := d.tombstone(scope)
		switch {
		case err != nil:
			return nil, err
		case exists && left > 0:
			return nil, removedError(scope, left)
		case exists:
			expired = append(expired, scope)
		}
	}
	return expired, nil
}

// enclosingScopes returns the scopes whose tombstones bar a shuffle.
func enclosingScopes(id shuffle.ID) [2]shuffle.Scope {
	return [...]shuffle.Scope{shuffle.AppScope(id.App), shuffle.ShuffleScope(id)}
}

// removedError describes a tombstone that has some time left.
func removedError(scope shuffle.Scope, left time.Duration) error {
	what, name := "app", "app name"
	if _, isShuffle := scope.Shuffle(); isShuffle {
		what, name = "shuffle", "shuffle number"
	}
	return shuffle.ErrRemoved.Errorf("%s %q was removed; to write, pick another %s, or wait %v until it is free",
		what, scope, name, left.Truncate(time.Second)+time.Second)
}

// tombstone returns how long a tombstone has left.
func (d *disk) tombstone(scope shuffle.Scope) (left time.Duration, exists bool, err error) {
	info, err := d.fs.Stat(tombstoneFile(scope))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	age := d.clock.age(scope, info.ModTime())
	if time.Until(info.ModTime()) > clockTolerance {
		// The clock was set back. Correcting the file tells the processes that start
		// later; one that may not do so still has its own clock.
		corrected := time.Now().Add(-age).Round(0)
		err := d.fs.SetModified(tombstoneFile(scope), corrected)
		if err == nil {
			age = d.clock.age(scope, corrected)
		}
	}
	return d.store.opts.TombstoneTTL - age, true, nil
}

// bury writes a tombstone, or renews it.
func (d *disk) bury(scope shuffle.Scope) error {
	if err := d.withRepair(func() error { return d.writeTombstone(scope) }); err != nil {
		return err
	}
	_, _, _ = d.tombstone(scope) // this starts its clock, as any later look would
	return nil
}

func (d *disk) writeTombstone(scope shuffle.Scope) error {
	name := tombstoneFile(scope)
	if _, exists, err := d.tombstone(scope); err != nil {
		return err
	} else if !exists {
		return d.touch(name)
	}
	fresh := tempDir + "/tombstone-" + randomName()
	if err := d.touch(fresh); err != nil {
		return err
	}
	return d.fs.Rename(fresh, name)
}

// lift deletes a tombstone, after finishing the removal that it stands for.
func (d *disk) lift(scope shuffle.Scope) error {
	if _, exists, err := d.tombstone(scope); !exists {
		return err
	}
	if err := d.drop(scope); err != nil {
		return err
	}
	if err := d.fs.Remove(tombstoneFile(scope)); err != nil {
		return err
	}
	return d.syncDirs(removedDir) // back after a power loss, it would doom new outputs
}

// buried returns the apps and shuffles that have a tombstone.
func (d *disk) buried() ([]shuffle.Scope, error) {
	names, err := d.names(removedDir)
	var scopes []shuffle.Scope
	for _, name := range names {
		if scope, ok := parseTombstoneFile(name); ok {
			scopes = append(scopes, scope)
		}
	}
	return scopes, err
}
