package blockstore

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// sweepApps clears, from all disks, the apps on this one that are past the
// retention time. It leaves no tombstone: a job that comes back every night must
// not find its name barred, and one that was only idle should run its maps again.
func (d *disk) sweepApps(ctx context.Context) error {
	s := d.store
	if s.opts.Retention == 0 {
		return nil
	}
	since := time.Now().Add(-s.opts.Retention)
	s.mu.Lock()
	maps.DeleteFunc(s.lastRead, func(_ string, read time.Time) bool { return read.Before(since) })
	s.mu.Unlock()

	apps, err := call(ctx, d, func() ([]string, error) { return d.apps(shuffle.Scope{}) }, nil)
	for _, app := range apps {
		seen, failed := call(ctx, d, func() (activity, error) { return d.activity(app, since) }, nil)
		if failed == nil && seen == idle {
			failed = s.expire(ctx, app, since)
		}
		if !errors.Is(failed, fs.ErrPermission) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// expire clears an app, unless some disk shows that it is in use.
func (s *Store) expire(ctx context.Context, app string, since time.Time) error {
	h, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer h.release()
	for _, l := range h.locks {
		seen, err := under(ctx, l, func() (activity, error) { return l.activity(app, since) }, nil)
		if err != nil || seen == active {
			return err
		}
	}
	err = h.each(ctx, func(d *disk) error {
		_, err := d.drop(shuffle.AppScope(app))
		return err
	})
	if err == nil {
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
	read := s.lastRead[app]
	s.mu.Unlock()
	temps, err := d.names(tempDir)
	if err != nil || read.After(since) {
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
