// Package sluicetest runs a cluster in one process, for the tests of programs that
// embed Sluice. Its nodes can be killed, restarted, silenced and wiped.
//
// The nodes are real, and keep their outputs in temporary directories. Only the
// network is in memory, so that a cluster also works within [testing/synctest.Test],
// where a timeout of minutes passes at once. Start it inside the bubble.
//
// Each node is on a host of its own: node 0 has the address node0.test:7337.
package sluicetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/sluicetest/internal/memnet"
	"github.com/sluice-shuffle/sluice/tracker"
)

// Tracker is the number of one more node, which hosts the tracker as an engine's
// driver would. It can suffer the same faults as the others.
const Tracker = -1

// joinTimeout is how long a node that can reach the tracker may take to join it.
const joinTimeout = time.Minute

// T is the part of [testing.TB] that a cluster uses.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Options configure a [Cluster]. The zero value is a tracker and three nodes.
type Options struct {
	// Nodes is how many there are besides the tracker's. The default is 3.
	Nodes int
	// Node changes the options of node i, before each of its starts. Dirs, Listener,
	// Dial and Tracker are already set. It may wrap Listener and Dial, and clear Dirs
	// or replace them with directories below the one given.
	Node func(i int, options *sluice.Options)
	// Tracker does the same for the node that hosts the tracker. Registry.Dir is set
	// too, so that the tracker keeps its state through a restart.
	Tracker func(options *sluice.Options)
}

// A Cluster is a tracker and its nodes, which are numbered from 0. It is safe for
// concurrent use. A method that cannot do its work fails the test, with Fatalf.
type Cluster struct {
	t        T
	network  *memnet.Network
	outsider *memnet.Process // dials for the test itself
	machines []*machine      // the tracker's is first
}

// Start starts a cluster, and returns when its nodes have joined the tracker. The
// test's cleanup stops them and deletes their files.
func Start(t T, options Options) *Cluster {
	t.Helper()
	if options.Nodes < 0 {
		t.Fatalf("sluicetest: Options.Nodes is negative")
	}
	root, err := os.MkdirTemp("", "sluicetest-")
	c := &Cluster{t: t, network: memnet.New()}
	c.check(err)
	c.outsider = c.network.Listen(address("outside.test"))
	t.Cleanup(func() { c.check(c.close(root)) })

	add := func(host string, configure func(*sluice.Options)) {
		c.machines = append(c.machines, newMachine(c.network, host, filepath.Join(root, host), configure))
	}
	add(trackerHost, options.Tracker)
	for i := range cmp.Or(options.Nodes, 3) {
		add(fmt.Sprintf("node%d.test", i), func(o *sluice.Options) {
			if options.Node != nil {
				options.Node(i, o)
			}
		})
	}
	for _, m := range c.machines {
		c.check(m.restart())
	}
	c.check(c.awaitJoins())
	return c
}

// Node returns node i. After Kill or Wipe that node is closed, and after Restart
// it is a new one.
func (c *Cluster) Node(i int) *sluice.Node {
	c.t.Helper()
	return c.machine(i).latest.Load().node
}

// Dial connects to an address of the cluster, from a host outside it. Give it to a
// fetcher or a tracker's client that belongs to no node.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return c.outsider.Dial(ctx, network, addr)
}

// Kill ends node i as a crash would: all its connections break at one instant, and
// new ones are refused. Its files stay, its outputs in memory are lost, and nobody
// tells the tracker. Kill waits for the node to close, so the node's own hooks must
// not call it.
func (c *Cluster) Kill(i int) {
	c.t.Helper()
	c.check(c.machine(i).kill())
}

// Wipe kills node i and deletes its files, as when its machine is taken away.
func (c *Cluster) Wipe(i int) {
	c.t.Helper()
	c.check(c.machine(i).wipe())
}

// Restart kills node i if it runs, and starts it at the same address with the files
// that it has left. It returns when every node that can reach the tracker has joined.
func (c *Cluster) Restart(i int) {
	c.t.Helper()
	c.check(c.machine(i).restart())
	c.check(c.awaitJoins())
}

// Silence cuts node i off from the network. It keeps running and its connections
// stay open, but nothing passes either way, so others notice only by their timeouts.
// The silence lasts until Hear, also through Kill and Restart.
func (c *Cluster) Silence(i int) {
	c.t.Helper()
	c.network.SetSilent(c.machine(i).host, true)
}

// Hear ends the silence of node i. What was sent in the meantime now arrives.
func (c *Cluster) Hear(i int) {
	c.t.Helper()
	c.network.SetSilent(c.machine(i).host, false)
}

func (c *Cluster) machine(i int) *machine {
	c.t.Helper()
	if last := len(c.machines) - 2; i < Tracker || i > last {
		c.t.Fatalf("sluicetest: there is no node %d, only 0 to %d and sluicetest.Tracker", i, last)
	}
	return c.machines[i-Tracker]
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("sluicetest: %v", err)
	}
}

// awaitJoins polls, because the tracker has no call that waits for a node.
func (c *Cluster) awaitJoins() error {
	deadline := time.Now().Add(joinTimeout)
	for _, m := range c.machines {
		for pause := time.Millisecond; c.joining(m); pause = min(2*pause, 50*time.Millisecond) {
			if time.Now().After(deadline) {
				return fmt.Errorf("%s did not join the tracker in %v: do the two have the same key and TLS settings?", m.host, joinTimeout)
			}
			time.Sleep(pause)
		}
	}
	return nil
}

// joining reports whether a machine's node can join the tracker, and has yet to.
func (c *Cluster) joining(m *machine) bool {
	run, trackerRun := m.latest.Load(), c.machine(Tracker).latest.Load()
	if !run.joins || run.killed.Load() || trackerRun.killed.Load() || !c.network.Reaches(m.host, trackerHost) {
		return false
	}
	return !slices.ContainsFunc(trackerRun.node.Registry().Nodes(), func(info tracker.NodeInfo) bool {
		return info.Location == run.node.Location() && info.LastHeard <= time.Since(run.started)
	})
}

// close stops the nodes, the tracker last, and deletes the files.
func (c *Cluster) close(root string) error {
	var failures []error
	c.outsider.Kill()
	for _, m := range slices.Backward(c.machines) {
		failures = append(failures, m.kill())
	}
	return errors.Join(append(failures, os.RemoveAll(root))...)
}
