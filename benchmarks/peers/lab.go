//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
)

// A lab is a temporary directory and the processes that work in it.
type lab struct {
	*options
	root     string
	progress io.Writer
	spark    *sparktest.Install // nil if there is none
	nginx    string             // "" if there is none
	secret   string
	trust    *tls.Config

	ownVolume *volume // on the machine's own disk
	volume    *volume // of the current row

	servers map[serverSpec]*server
	drivers map[string]*proc.Process // of the row's Spark applications, by peer
	java    *proc.Process            // runs Spark's client
	tuned   map[tuning]setting
}

func newLab(ctx context.Context, o *options, progress io.Writer) (*lab, error) {
	dir, err := filepath.Abs(o.dir)
	if err != nil {
		return nil, err
	}
	l := &lab{
		options: o, progress: progress, secret: rand.Text(),
		servers: map[serverSpec]*server{}, drivers: map[string]*proc.Process{}, tuned: map[tuning]setting{},
	}
	if l.root, err = os.MkdirTemp(dir, "sluice-peers-"); err != nil {
		return nil, err
	}
	l.ownVolume = &volume{dir: l.root}
	l.volume = l.ownVolume
	if err := l.furnish(ctx); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lab) path(names ...string) string { return filepath.Join(l.root, filepath.Join(names...)) }

func (l *lab) furnish(ctx context.Context) (err error) {
	if err := errors.Join(os.Mkdir(l.path("logs"), 0o755), l.volume.prepare()); err != nil {
		return err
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
	return errors.Join(copyProgram("/proc/self/exe", l.path("peers")), l.buildSluice(ctx, "sluice"),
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
	l.stopDrivers()
	l.stopServers(func(serverSpec) bool { return true })
	if l.java != nil {
		l.java.Stop()
	}
	return errors.Join(l.unmount(), os.RemoveAll(l.root))
}

func (l *lab) logf(format string, args ...any) { fmt.Fprintf(l.progress, format+"\n", args...) }
