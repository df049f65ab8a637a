package blockstore

import (
	"cmp"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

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
// It reads the app's directory only if the scope is wider than one shuffle.
func (d *disk) shuffles(app string, scope shuffle.Scope) (ids []shuffle.ID, err error) {
	if only, ok := scope.Shuffle(); ok {
		_, err := d.fs.Stat(shuffleDir(only))
		if isMissing(err) {
			return nil, d.mounted()
		} else if err != nil {
			return nil, err
		}
		return []shuffle.ID{only}, nil
	}
	names, err := d.names(appDir(app))
	for _, name := range names {
		if n, ok := parseShuffleDir(name); ok {
			ids = append(ids, shuffle.ID{App: app, Shuffle: n})
		}
	}
	slices.SortFunc(ids, compareShuffles)
	return ids, err
}

// compareShuffles orders the shuffles of one app.
func compareShuffles(a, b shuffle.ID) int { return cmp.Compare(a.Shuffle, b.Shuffle) }

// outputs returns a shuffle's outputs in scope that may have an index.
func (d *disk) outputs(id shuffle.ID, scope shuffle.Scope) ([]shuffle.OutputID, error) {
	if one, ok := scope.Output(); ok {
		return []shuffle.OutputID{one}, nil
	}
	names, err := d.names(shuffleDir(id))
	return parseOutputFiles(id, names, indexSuffix), err
}
