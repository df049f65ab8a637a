package blockstore

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// List returns the first limit outputs in scope that sort after the given one,
// in the order of [shuffle.OutputID.Compare]. The zero OutputID sorts before all.
//
// It reads only the footer of each index. It fails if any disk cannot be read,
// rather than pass part of the store off as the whole; but a listing of
// everything passes over directories that the process may not enter.
func (s *Store) List(ctx context.Context, scope shuffle.Scope, after shuffle.OutputID, limit int) ([]shuffle.OutputInfo, error) {
	if err := scope.Validate(); err != nil {
		return nil, err
	}
	if limit < 1 {
		return nil, shuffle.ErrInvalid.Errorf("the limit of a listing is %d; it must be at least 1", limit)
	}
	var all []shuffle.OutputInfo
	for _, d := range s.disks {
		infos, err := d.list(ctx, scope, after, limit)
		if err != nil {
			return nil, d.report(err)
		}
		all = append(all, infos...)
	}
	slices.SortStableFunc(all, func(a, b shuffle.OutputInfo) int { return a.ID.Compare(b.ID) })
	all = slices.CompactFunc(all, func(a, b shuffle.OutputInfo) bool { return a.ID == b.ID })
	return all[:min(limit, len(all))], nil
}

func (d *disk) list(ctx context.Context, scope shuffle.Scope, after shuffle.OutputID, limit int) (infos []shuffle.OutputInfo, err error) {
	err = d.eachShuffle(ctx, scope, after.ID, func(id shuffle.ID) (more bool, err error) {
		outputs, err := call(ctx, d, func() ([]shuffle.OutputID, error) { return d.outputs(id, scope) }, nil)
		outputs = slices.DeleteFunc(outputs, func(id shuffle.OutputID) bool { return id.Compare(after) <= 0 })
		slices.SortFunc(outputs, shuffle.OutputID.Compare)
		for _, id := range outputs {
			info, err := call(ctx, d, func() (shuffle.OutputInfo, error) { return d.describe(id) }, nil)
			if isMissing(err) {
				continue
			} else if err != nil {
				return false, err
			}
			if infos = append(infos, info); len(infos) == limit {
				return false, nil
			}
		}
		return true, err
	})
	if err == nil {
		err = d.do(ctx, d.mounted)
	}
	return infos, err
}

// eachShuffle visits in order the shuffles in scope, from the given one on.
func (d *disk) eachShuffle(ctx context.Context, scope shuffle.Scope, from shuffle.ID, visit func(shuffle.ID) (more bool, err error)) error {
	apps, err := call(ctx, d, func() ([]string, error) { return d.apps(scope) }, nil)
	if err != nil {
		return err
	}
	_, named := scope.App()
	for _, app := range apps {
		if app < from.App {
			continue
		}
		ids, err := call(ctx, d, func() ([]shuffle.ID, error) { return d.shuffles(app, scope) }, nil)
		for i := 0; err == nil && i < len(ids); i++ {
			if app == from.App && ids[i].Shuffle < from.Shuffle {
				continue
			}
			var more bool
			if more, err = visit(ids[i]); err == nil && !more {
				return nil
			}
		}
		if err != nil && (named || !errors.Is(err, fs.ErrPermission)) {
			return err
		}
	}
	return nil
}

// apps returns, in order, the apps in scope that may have a directory.
func (d *disk) apps(scope shuffle.Scope) (apps []string, err error) {
	if app, ok := scope.App(); ok {
		return []string{app}, nil
	}
	names, err := d.names(".")
	for _, name := range names {
		if app, ok := parseAppDir(name); ok {
			apps = append(apps, app)
		}
	}
	slices.Sort(apps)
	return apps, err
}

// shuffles returns, in order, an app's shuffles in scope that may have a directory.
func (d *disk) shuffles(app string, scope shuffle.Scope) (ids []shuffle.ID, err error) {
	names, err := d.names(appDir(app))
	only, isOne := scope.Shuffle()
	for _, name := range names {
		if n, ok := parseShuffleDir(name); ok && (!isOne || n == only.Shuffle) {
			ids = append(ids, shuffle.ID{App: app, Shuffle: n})
		}
	}
	slices.SortFunc(ids, func(a, b shuffle.ID) int { return cmp.Compare(a.Shuffle, b.Shuffle) })
	return ids, err
}

// outputs returns a shuffle's outputs in scope that may have an index.
func (d *disk) outputs(id shuffle.ID, scope shuffle.Scope) ([]shuffle.OutputID, error) {
	if one, ok := scope.Output(); ok {
		return []shuffle.OutputID{one}, nil
	}
	names, err := d.names(shuffleDir(id))
	return parseOutputFiles(id, names, indexSuffix), err
}

func (d *disk) describe(id shuffle.OutputID) (shuffle.OutputInfo, error) {
	info := shuffle.OutputInfo{ID: id}
	file, err := d.fs.Open(outputFile(id, indexSuffix))
	if errors.Is(err, fs.ErrPermission) {
		return info, nil
	} else if err != nil {
		return info, err
	}
	defer file.Close()
	if info.Modified = file.Modified; file.Size < footerSize {
		return info, nil
	}
	var b [footerSize]byte
	if err := file.ReadFull(b[:], file.Size-footerSize); err != nil {
		return info, err
	}
	if f, err := parseFooter(b[:], file.Size); err == nil {
		info.Content, info.Partitions, info.Bytes = f.content, f.partitions, f.dataLength
	}
	return info, nil
}
