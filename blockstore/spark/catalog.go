package spark

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
)

var _ shuffle.Catalog = (*Store)(nil)

// An output is a map output that a walk came across.
type output struct {
	id       shuffle.OutputID
	executor *Executor
}

func (o output) file() File { return File{ID: int32(o.id.Shuffle), Map: int64(o.id.Map)} }

// List implements [shuffle.Catalog] for the map outputs of registered executors.
// Attempt is 0, unless several executors hold an output of one name, as happens
// with Spark's old fetch protocol: then it numbers them.
func (s *Store) List(ctx context.Context, scope shuffle.Scope, after shuffle.OutputID, limit int) ([]shuffle.OutputInfo, error) {
	if err := scope.Validate(); err != nil {
		return nil, err
	}
	if limit < 1 {
		return nil, shuffle.ErrInvalid.Errorf("the limit of a listing is %d; it must be at least 1", limit)
	}
	var infos []shuffle.OutputInfo
	for _, app := range s.apps(scope) {
		if len(infos) >= limit || app[0].rec.App < after.App {
			continue
		}
		found, err := outputs(ctx, app, scope)
		if err != nil {
			return nil, err
		}
		for _, o := range found {
			if len(infos) < limit && o.id.Compare(after) > 0 {
				infos = append(infos, o.info())
			}
		}
	}
	return infos, nil
}

// Remove implements [shuffle.Catalog]. Removing an app also deletes its cached
// blocks and its registrations, so it cannot use the service again.
func (s *Store) Remove(ctx context.Context, scope shuffle.Scope) (int, error) {
	if _, ok := scope.App(); !ok {
		return 0, shuffle.ErrInvalid.Errorf("name an app, a shuffle or an output to remove")
	}
	if err := scope.Validate(); err != nil {
		return 0, err
	}
	apps := s.apps(scope)
	if len(apps) == 0 {
		return 0, nil
	}
	found, err := outputs(ctx, apps[0], scope)
	if err != nil {
		return 0, err
	}
	if _, ok := scope.Shuffle(); !ok {
		if err := s.removeApp(ctx, apps[0]); err != nil {
			return 0, err
		}
		return len(found), nil
	}
	for i, o := range found {
		// The index goes last, so that a removal that fails can be listed and repeated.
		if _, err := o.executor.Remove(ctx, []string{o.file().name(dataSuffix)}); err != nil {
			return i, err
		}
		if _, err := o.executor.Remove(ctx, []string{o.file().name(indexSuffix)}); err != nil {
			return i, err
		}
	}
	return len(found), nil
}

func (s *Store) removeApp(ctx context.Context, app []*Executor) error {
	for _, e := range app {
		if err := e.purge(ctx); err != nil {
			return err
		}
	}
	return s.forget(app)
}

// outputs returns what one app's executors hold within scope, in order.
func outputs(ctx context.Context, app []*Executor, scope shuffle.Scope) ([]output, error) {
	var found []output
	for _, e := range app {
		seen := map[File]bool{} // a directory may be registered twice
		err := e.walk(ctx, func(_ directory, _ string, names []string) error {
			for _, name := range names {
				if f, suffix, ok := parseName(name); ok && suffix == indexSuffix && !seen[f] {
					seen[f] = true
					found = append(found, output{shuffle.ID{App: e.rec.App, Shuffle: int(f.ID)}.Output(int(f.Map), 0), e})
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(found, func(a, b output) int { return a.id.Compare(b.id) })
	for i := 1; i < len(found); i++ {
		if found[i].file() == found[i-1].file() {
			found[i].id.Attempt = found[i-1].id.Attempt + 1
		}
	}
	return slices.DeleteFunc(found, func(o output) bool { return !scope.Contains(o.id) }), nil
}

// info leaves at zero what it cannot read.
func (o output) info() shuffle.OutputInfo {
	info := shuffle.OutputInfo{ID: o.id, Spark: true}
	if index, size, err := o.executor.open(o.file().name(indexSuffix)); err == nil {
		if stat, err := index.Stat(); err == nil && checkIndexLen(size) == nil {
			info.Partitions, info.Modified = int(size/8-1), stat.ModTime()
		}
		_ = index.Close()
	}
	if data, size, err := o.executor.open(o.file().name(dataSuffix)); err == nil {
		info.Bytes = size
		_ = data.Close()
	}
	return info
}

// walk calls visit with the path of each of the executor's subdirectories, and the
// names in it.
func (e *Executor) walk(ctx context.Context, visit func(d directory, sub string, names []string) error) error {
	for _, d := range e.dirs {
		if d.root == nil {
			continue
		}
		subs, err := d.names(d.Path)
		if err != nil {
			return err
		}
		for _, sub := range subs {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if !isSubDir(sub) {
				continue
			}
			sub = filepath.Join(d.Path, sub)
			names, err := d.names(sub)
			if err == nil && names != nil {
				err = visit(d, sub, names)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func isSubDir(name string) bool {
	return len(name) >= 2 && len(name) <= 4 && strings.Trim(name, "0123456789abcdef") == ""
}

// names lists a directory. It returns nil for one that is not there, whether gone,
// unmounted, or behind a link that leaves the root.
func (d directory) names(path string) (names []string, err error) {
	if d.root.overdue.Load() > 0 {
		return nil, inFile(d.root.path, errHung)
	}
	err = d.root.confined(path, func(top *os.Root, rel string) error {
		dir, err := top.OpenFile(rel, os.O_RDONLY|noWait, 0)
		if err != nil {
			return err
		}
		names, err = dir.Readdirnames(-1)
		return errors.Join(err, dir.Close())
	})
	switch {
	case err == nil:
		return names, nil
	case isMissing(err) || isRefusal(err):
		return nil, nil
	}
	return nil, d.describe("list", path, err)
}
