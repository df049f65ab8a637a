//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/disk"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A volume is a directory of shuffles, on the machine's own disk or on a modelled
// one. Each data file has three names: under store/, spark/ and plain/.
type volume struct {
	dir   string
	model *disk.Model // nil on the machine's own disk, as disk is
	disk  *disk.Disk
	sets  map[setKey]*dataset.Set
}

// A setKey names a shuffle. Those of one app and shape differ in their instance.
type setKey struct {
	app      string
	shape    dataset.Shape
	instance int
}

// apps are those that have shuffles, and that each server is told of.
var apps = []string{dataset.App, smallApp}

func (v *volume) path(name string) string { return filepath.Join(v.dir, name) }

func (v *volume) layout(app string) sparkclient.Layout {
	return sparkclient.Layout{Dirs: []string{filepath.Join(v.path("spark"), "blockmgr-"+app)}}
}

// prepare makes the directories of an empty volume.
func (v *volume) prepare() error {
	v.sets = map[setKey]*dataset.Set{}
	err := errors.Join(os.Mkdir(v.path("store"), 0o755), os.Mkdir(v.path("plain"), 0o755))
	for _, app := range apps {
		err = errors.Join(err, os.MkdirAll(v.layout(app).Dirs[0], 0o755))
	}
	return err
}

// useDisk puts the shuffles and servers that follow on a modelled disk or, given
// nil, on the machine's own. A modelled disk lasts until another is asked for.
func (l *lab) useDisk(model *disk.Model) error {
	if model == l.volume.model {
		return nil
	}
	if err := l.unmount(); err != nil || model == nil {
		return err
	}
	mounted, err := disk.Mount(*model, l.path("disk"))
	if err != nil {
		return err
	}
	l.volume = &volume{dir: l.path("disk"), model: model, disk: mounted}
	return errors.Join(l.volume.prepare(), l.handOver(l.volume.dir))
}

// unmount ends the modelled disk, if there is one, and the servers on it.
func (l *lab) unmount() error {
	v := l.volume
	if v.disk == nil {
		return nil
	}
	l.stopServers(func(spec serverSpec) bool { return spec.volume == v })
	l.volume = l.ownVolume
	return v.disk.Close()
}

// set returns the usual app's shuffle of a shape.
func (l *lab) set(ctx context.Context, shape dataset.Shape) (*dataset.Set, error) {
	return l.setOf(ctx, setKey{app: dataset.App, shape: shape})
}

// setOf returns a shuffle, which it writes the first time.
func (l *lab) setOf(ctx context.Context, key setKey) (*dataset.Set, error) {
	v := l.volume
	if set := v.sets[key]; set != nil {
		return set, nil
	}
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{v.path("store")}})
	if err != nil {
		return nil, err
	}
	set, err := dataset.Write(ctx, store, v.path("plain"), shuffle.ID{App: key.app, Shuffle: len(v.sets)}, key.shape)
	if err := errors.Join(err, store.Close()); err != nil {
		return nil, err
	}
	v.sets[key] = set
	if err := v.linkForSpark(ctx, set); err != nil {
		return nil, err
	}
	return set, errors.Join(l.handOver(v.dir), v.flush())
}

func (v *volume) linkForSpark(ctx context.Context, set *dataset.Set) error {
	var index []byte
	for p := range set.Partitions + 1 {
		index = binary.BigEndian.AppendUint64(index, uint64(set.Offset(p)))
	}
	layout := v.layout(set.ID.App)
	for m, source := range v.dataFiles(set) {
		dataName, indexName := sparkclient.MapFiles(set.ID.Shuffle, int64(m))
		data := layout.Path(dataName)
		err := errors.Join(ctx.Err(), layout.WriteFile(indexName, index), os.MkdirAll(filepath.Dir(data), 0o755), os.Link(source, data))
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *volume) dataFiles(set *dataset.Set) []string {
	paths := make([]string, set.Maps)
	for m := range paths {
		paths[m] = dataset.Path(v.path("plain"), set.ID.Shuffle, m)
	}
	return paths
}

// flush keeps write-back out of the turns, and leaves pages clean, so that they can
// be evicted.
func (v *volume) flush() error {
	dir, err := os.Open(v.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// evict drops the data files of the sets from the page cache. On a modelled disk it
// first waits for reads that a server began ahead of need.
func (v *volume) evict(ctx context.Context, sets ...*dataset.Set) error {
	if v.disk != nil {
		if err := v.disk.AwaitIdle(ctx); err != nil {
			return err
		}
	}
	var paths []string
	for _, set := range sets {
		paths = append(paths, v.dataFiles(set)...)
	}
	return evict(paths)
}

// setOwner gives the data files of a set to the servers' user or, if they are to be
// foreign, to ours. Anyone may read them.
func (l *lab) setOwner(set *dataset.Set, foreign bool) error {
	uid := l.user
	if foreign {
		uid = os.Geteuid()
	}
	for _, path := range l.volume.dataFiles(set) {
		if err := errors.Join(os.Chown(path, uid, -1), os.Chmod(path, 0o644)); err != nil {
			return err
		}
	}
	return nil
}
