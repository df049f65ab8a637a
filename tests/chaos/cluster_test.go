//go:build linux

package chaos

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/tracker"
)

const (
	// mainTombstoneTTL outlasts the time for which faults can delay a removal that
	// its client has given up on. A shorter one would let it remove the next run.
	mainTombstoneTTL = 5 * time.Second
	sideTombstoneTTL = time.Second
)

// A cluster is a tracker, the services that have joined it, and nodes that use them.
//
// The main cluster has several drivers, and suffers random faults. Every writer
// there also deletes removed shuffles from its directory, and frequent restarts of
// the tracker renew every lease. Both could hide a defect, so each side cluster has
// one driver, and suffers only the faults that this driver causes.
type cluster struct {
	tracker  *server
	services []*server
	nodes    []*sluice.Node

	tombstoneTTL time.Duration
	route        string // the name under which faults on the way to its services are counted
	smallDisk    string // the directory of the service whose disk can be filled, if any
}

func (r *run) newCluster(trackerName string, tombstoneTTL time.Duration, flags ...string) *cluster {
	return &cluster{tracker: r.newTracker(trackerName, append(flags, "--tombstone-ttl", tombstoneTTL.String())...), tombstoneTTL: tombstoneTTL, route: toService}
}

func (r *run) newMainCluster() *cluster {
	c := r.newCluster("tracker", mainTombstoneTTL, "--dir", r.t.TempDir())
	c.services = []*server{
		r.newService(c, "the service on loops"), r.newService(c, "the portable service", "--portable"), r.newService(c, "the service never killed"),
	}
	return c
}

func (r *run) newSideCluster(name string, trackerFlags ...string) *cluster {
	c := r.newCluster("the tracker "+name, sideTombstoneTTL, trackerFlags...)
	for range serviceCount {
		c.services = append(c.services, r.newService(c, "a service "+name))
	}
	return c
}

func (c *cluster) servers() []*server { return append(slices.Clone(c.services), c.tracker) }

// startNode starts a node on the host of a service, or with nil on a host of its own.
func (c *cluster) startNode(ctx context.Context, options sluice.Options, host *server) (*sluice.Node, error) {
	options.Tracker = c.tracker.proxy.Addr()
	if host != nil {
		options.Dirs, options.Advertise, options.Service = []string{host.dir}, host.proxy.Addr(), true
	}
	return sluice.Start(ctx, options)
}

// awaitJoined returns once the tracker lists these services as up.
func (c *cluster) awaitJoined(services ...*server) {
	t := c.tracker.t
	client, err := tracker.NewClient(c.tracker.Addr, tracker.ClientOptions{Key: key})
	testenv.Must(t, err)
	defer client.Close()
	for _, s := range services {
		testenv.Until(t, s.name+" has joined", func() bool {
			nodes, err := client.Nodes(t.Context())
			return err == nil && slices.ContainsFunc(nodes, func(n tracker.NodeInfo) bool {
				return n.Location.Addr == s.proxy.Addr() && n.State == tracker.NodeUp
			})
		})
	}
}

// awaitIdle returns once the only connections are those of the services to the tracker.
func (c *cluster) awaitIdle() {
	for _, s := range c.servers() {
		for _, p := range s.proxies() {
			want := 0
			if p == c.tracker.proxy {
				want = len(c.services)
			}
			testenv.Until(s.t, "the clients of "+s.name+" have gone", func() bool { return p.Connections() == want })
		}
	}
}

// measureFresh notes what each server holds just after its start: the tracker with
// no client, and a service once it has joined.
func (c *cluster) measureFresh() {
	for _, s := range c.servers() {
		s.kill()
	}
	c.tracker.start()
	c.tracker.measureFresh()
	c.tracker.start()
	for _, s := range c.services {
		s.start()
		c.awaitJoined(s)
		s.measureFresh()
		s.start()
	}
}
