//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
)

// A lab is a temporary directory and the processes that work in it. Each data file
// has three names: under store/, spark/ and plain/.
type lab struct {
	*options
	root     string
	progress io.Writer
	spark    *sparktest.Install // nil if there is none
	nginx    string             // "" if there is none
	secret   string
	trust    *tls.Config

	sets    map[dataset.Shape]*dataset.Set
	servers map[serverSpec]*server
	java    *proc.Process // runs Spark's client
	tuned   map[tuning]setting
}

func newLab(ctx context.Context, o *options, progress io.Writer) (*lab, error) {
	dir, err := filepath.Abs(o.dir)
	if err != nil {
		return nil, err
	}
	l := &lab{
		options: o, progress: progress, secret: rand.Text(),
		sets: map[dataset.Shape]*dataset.Set{}, servers: map[serverSpec]*server{}, tuned: map[tuning]setting{},
	}
	if l.root, err = os.MkdirTemp(dir, "sluice-peers-"); err != nil {
		return nil, err
	}
	if err := l.furnish(ctx); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lab) path(names ...string) string { return filepath.Join(l.root, filepath.Join(names...)) }

func (l *lab) layout() sparkclient.Layout {
	return sparkclient.Layout{Dirs: []string{l.path("spark", "blockmgr-1")}}
}

func (l *lab) furnish(ctx context.Context) (err error) {
	for _, dir := range []string{l.path("logs"), l.path("store"), l.path("plain"), l.layout().Dirs[0]} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	installs, err := sparktest.Installs()
	if err != nil {
		return err
	}
	if _, err := exec.LookPath("javac"); err == nil && len(installs) > 0 {
		l.spark = &installs[0]
	}
	for _, name := range []string{"nginx", "/usr/sbin/nginx"} {
		if path, err := exec.LookPath(name); err == nil && l.nginx == "" {
			l.nginx = path
		}
	}
	identity, err := sparktest.WriteIdentity(l.root)
	if err != nil {
		return err
	}
	l.trust = &tls.Config{RootCAs: identity.Pool, MinVersion: tls.VersionTLS13}
	// The servers' user may not be able to reach the programs where they are.
	return errors.Join(copyProgram("/proc/self/exe", l.path("peers")), l.buildSluice(ctx),
		os.WriteFile(l.path("secret"), []byte(l.secret), 0o600), l.handOver(l.root))
}

func copyProgram(from, to string) error {
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, program, 0o755)
}

// handOver gives a tree to the servers' user.
func (l *lab) handOver(dir string) error {
	if l.user == os.Geteuid() {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = os.Lchown(path, l.user, l.user)
		}
		if errors.Is(err, fs.ErrNotExist) { // a running server removed it
			return nil
		}
		return err
	})
}

func (l *lab) close() error {
	for _, s := range l.servers {
		s.stop()
	}
	if l.java != nil {
		l.java.Stop()
	}
	return os.RemoveAll(l.root)
}

// set returns the shuffle of a shape, which it writes the first time.
func (l *lab) set(ctx context.Context, shape dataset.Shape) (*dataset.Set, error) {
	if set := l.sets[shape]; set != nil {
		return set, nil
	}
	store, err := blockstore.Open(ctx, blockstore.Options{Dirs: []string{l.path("store")}})
	if err != nil {
		return nil, err
	}
	set, err := dataset.Write(ctx, store, l.path("plain"), len(l.sets), shape)
	if err := errors.Join(err, store.Close()); err != nil {
		return nil, err
	}
	l.sets[shape] = set
	if err := l.linkForSpark(ctx, set); err != nil {
		return nil, err
	}
	return set, errors.Join(l.handOver(l.root), l.flush())
}

func (l *lab) linkForSpark(ctx context.Context, set *dataset.Set) error {
	var index []byte
	for p := range set.Partitions + 1 {
		index = binary.BigEndian.AppendUint64(index, uint64(set.Offset(p)))
	}
	for m, source := range l.dataFiles(set) {
		dataName, indexName := sparkclient.MapFiles(set.ID.Shuffle, int64(m))
		data := l.layout().Path(dataName)
		err := errors.Join(ctx.Err(), l.layout().WriteFile(indexName, index), os.MkdirAll(filepath.Dir(data), 0o755), os.Link(source, data))
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) dataFiles(set *dataset.Set) []string {
	paths := make([]string, set.Maps)
	for m := range paths {
		paths[m] = dataset.Path(l.path("plain"), set.ID.Shuffle, m)
	}
	return paths
}

// flush keeps write-back out of the turns, and leaves pages clean, so that they can
// be evicted.
func (l *lab) flush() error {
	dir, err := os.Open(l.root)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

// setOwner gives the data files of a set to the servers' user or, if they are to be
// foreign, to ours. Anyone may read them.
func (l *lab) setOwner(set *dataset.Set, foreign bool) error {
	uid := l.user
	if foreign {
		uid = os.Geteuid()
	}
	for _, path := range l.dataFiles(set) {
		if err := errors.Join(os.Chown(path, uid, -1), os.Chmod(path, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) logf(format string, args ...any) { fmt.Fprintf(l.progress, format+"\n", args...) }
