package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// noteUse records a use of an app that leaves no trace on a disk.
func (s *Store) noteUse(app string) {
	if s.opts.Retention > 0 {
		s.mu.Lock()
		s.lastUsed[app] = time.Now()
		s.mu.Unlock()
	}
}

// Retain exempts an app from Options.Retention until release is called. It is for a
// caller that knows by other means that the app is alive.
func (s *Store) Retain(app string) (release func()) {
	s.countRetained(app, 1)
	return sync.OnceFunc(func() { s.countRetained(app, -1) })
}

func (s *Store) countRetained(app string, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retained[app] += change
	if s.retained[app] == 0 {
		delete(s.retained, app)
	}
}

// sweepApps clears, from all disks, the apps on this one that are past the
// retention time. It leaves no tombstone: a job that comes back every night must
// not find its name barred, and one that was only idle should run its maps again.
func (d *disk) sweepApps(ctx context.Context) error {
	s := d.store
	since := time.Now().Add(-s.opts.Retention)
	if s.opts.Retention == 0 || s.opened.After(since) { // reads before the store opened are unknown
		return nil
	}
	s.mu.Lock()
	maps.DeleteFunc(s.lastUsed, func(_ string, used time.Time) bool { return used.Before(since) })
	s.mu.Unlock()

	apps, err := call(ctx, d, func() ([]string, error) { return d.apps(shuffle.Scope{}) }, nil)
	apps = append(apps, s.table.appNames()...)
	slices.Sort(apps)
	for _, app := range slices.Compact(apps) {
		seen, failed := call(ctx, d, func() (activity, error) { return d.activity(app, since) }, nil)
		if failed == nil && seen == idle {
			if failed = s.expire(ctx, app, since); isDiskFault(failed) {
				continue // the disk at fault is set aside, and need not be this one
			}
		}
		if !errors.Is(failed, fs.ErrPermission) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// expire clears an app, unless some disk shows that it is in use, or might if it
// had not failed within the retention time.
func (s *Store) expire(ctx context.Context, app string, since time.Time) error {
	h, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer h.release()
	for _, d := range s.disks {
		var seen activity
		l, err := h.on(d)
		if err == nil {
			seen, err = under(ctx, l, func() (activity, error) { return d.activity(app, since) }, nil)
		}
		if isDiskFault(err) && !d.state().Since.After(since) {
			continue
		}
		if err != nil || seen == active {
			return err
		}
	}
	err = h.each(ctx, func(d *disk) error { return d.drop(shuffle.AppScope(app)) })
	if err == nil {
		s.noteOffDisk(shuffle.AppScope(app))
		s.opts.Logger.Info("cleared an abandoned app", "app", app, "retention", s.opts.Retention)
	}
	return err
}

// An activity is what one disk shows of an app.
type activity int

const (
	absent activity = iota
	idle
	active
)

func (d *disk) activity(app string, since time.Time) (activity, error) {
	s := d.store
	s.mu.Lock()
	used, retained := s.lastUsed[app], s.retained[app] > 0
	s.mu.Unlock()
	temps, err := d.names(tempDir)
	if err != nil || retained || used.After(since) || s.table.hasDrafts(shuffle.AppScope(app)) {
		return active, err
	}
	prefix := tempPrefix(shuffle.AppScope(app))
	for _, name := range temps {
		if strings.HasPrefix(name, prefix) { // those of dead writers were swept just before
			return active, nil
		}
	}
	ids, err := d.shuffles(app, shuffle.AppScope(app))
	seen := absent
	if s.table.anyOutput(shuffle.AppScope(app), func(r row) bool { return r.committed.After(since) }) {
		return active, nil
	} else if s.table.anyOutput(shuffle.AppScope(app), row.inMemory) {
		seen = idle
	}
	for _, id := range ids {
		info, err := d.fs.Stat(shuffleDir(id)) // each commit renews its modification time
		switch {
		case isMissing(err):
		case err != nil || info.ModTime().After(since):
			return active, err
		case info.IsDir():
			seen = idle
		}
	}
	return seen, err
}
