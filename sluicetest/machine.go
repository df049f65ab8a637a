package sluicetest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/sluicetest/internal/memnet"
)

const trackerHost = "tracker.test"

func address(host string) string { return net.JoinHostPort(host, "7337") }

// A machine is a host name and a directory, on which one node after another runs.
type machine struct {
	network   *memnet.Network
	host, dir string
	configure func(*sluice.Options) // may be nil

	// busy is held through a start, kill or wipe. It is no mutex, because synctest's
	// clock stands still while a goroutine waits for one, and closing may take time.
	busy   chan struct{}
	latest atomic.Pointer[run] // nil before the first start
}

// A run is one node, from its start to its death.
type run struct {
	node    *sluice.Node
	process *memnet.Process
	started time.Time
	dirs    []string // where it keeps files
	joins   bool     // the tracker is going to list it
	killed  atomic.Bool
}

func newMachine(network *memnet.Network, host, dir string, configure func(*sluice.Options)) *machine {
	return &machine{network: network, host: host, dir: dir, configure: configure, busy: make(chan struct{}, 1)}
}

func (m *machine) kill() error { return m.killThen(func() error { return nil }) }

func (m *machine) wipe() error { return m.killThen(m.deleteFiles) }

func (m *machine) restart() error { return m.killThen(m.start) }

// killThen kills the node if one runs, and calls next before another can start.
func (m *machine) killThen(next func() error) error {
	m.busy <- struct{}{}
	defer func() { <-m.busy }()
	if r := m.latest.Load(); r != nil && !r.killed.Load() {
		if err := m.crash(r); err != nil {
			return fmt.Errorf("closing %s: %w", m.host, err)
		}
	}
	return next()
}

// crash closes a node, and hides from the others and from its successor what it does
// on the way out. Close writes the outputs that are in memory to disk, for one.
func (m *machine) crash(r *run) error {
	r.killed.Store(true)
	r.process.Kill()
	before := m.files()
	err := r.node.Close()
	for path := range m.files() {
		if !before[path] {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// files returns the set of the machine's files, without those that go while it looks.
func (m *machine) files() map[string]bool {
	files := map[string]bool{}
	_ = filepath.WalkDir(m.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = true
		}
		return nil
	})
	return files
}

func (m *machine) start() (err error) {
	r := &run{process: m.network.Listen(address(m.host)), started: time.Now()}
	o := sluice.Options{Dirs: []string{filepath.Join(m.dir, "outputs")}, Listener: r.process, Dial: r.process.Dial}
	if m.host == trackerHost {
		o.Registry.Dir = filepath.Join(m.dir, "tracker")
	} else {
		o.Tracker = address(trackerHost)
	}
	// An event loop waits in a system call, which would stop synctest's clock.
	o.Engine.Portable = true
	if m.configure != nil {
		m.configure(&o)
	}
	r.dirs = slices.Concat(o.Dirs, o.Store.Dirs, []string{o.Registry.Dir})
	r.joins = !o.Service && o.Engine.Resolver == nil && len(o.Engine.Catalogs) == 0
	if r.node, err = sluice.Start(context.Background(), o); err != nil {
		return fmt.Errorf("starting %s: %w", m.host, err)
	}
	m.latest.Store(r)
	return nil
}

func (m *machine) deleteFiles() error {
	for _, dir := range m.latest.Load().dirs {
		if below, _ := filepath.Rel(m.dir, dir); dir != "" && !filepath.IsLocal(below) {
			return fmt.Errorf("cannot wipe %s: it keeps files in %s, which the cluster did not make", m.host, dir)
		}
	}
	return os.RemoveAll(m.dir)
}
