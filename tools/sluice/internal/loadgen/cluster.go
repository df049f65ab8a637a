package loadgen

import (
	"context"
	"net"
	"os"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A cluster is the nodes that a native run starts. None of them joins a running
// tracker, which would list it long after the run.
type cluster struct {
	// client registers, uploads, reads and removes. It holds no output, so every
	// block crosses a socket.
	client *sluice.Node
	// writers commit outputs where they are served: they are the run's own servers,
	// or write in the directories of running ones. Uploads need none.
	writers []*sluice.Node
	own     []*engine.Engine
}

// start starts the nodes that the run needs.
func (t *nativeTarget) start(ctx context.Context) (err error) {
	common := sluice.Options{Tracker: t.Tracker, TrackerClient: t.TrackerClient, Key: t.Fetcher.Key}
	if t.Tracker == "" {
		// It has a node to itself, so that every call costs a round trip, as in a cluster.
		host, err := t.startNode(ctx, servingNothing(sluice.Options{Key: common.Key}))
		if err != nil {
			return err
		}
		common.Tracker, common.TrackerClient.TLS = host.Addr(), nil
	}
	client := servingNothing(common)
	client.Fetcher = t.Fetcher
	if t.client, err = t.startNode(ctx, client); err != nil {
		return err
	}
	switch {
	case t.StartsNodes():
		return t.startServers(ctx, common)
	case t.writesInServices():
		return t.openServices(ctx, common)
	}
	return nil
}

// writesInServices reports whether the run writes in the directories of running servers.
func (t *nativeTarget) writesInServices() bool {
	return t.Write && len(t.Addrs) > 0 && t.Writing.Copies == 0
}

func (t *nativeTarget) startNode(ctx context.Context, options sluice.Options) (*sluice.Node, error) {
	node, err := sluice.Start(ctx, options)
	if err == nil {
		t.add(node.Close)
	}
	return node, err
}

func (t *nativeTarget) startServers(ctx context.Context, common sluice.Options) error {
	for i := range t.Nodes {
		options := common
		options.Store = t.Store
		options.Store.Dirs = nil
		options.MemoryBytes, options.Uploads = t.NodeMemory, t.Writing.Copies > 0
		// With memory and no directory, a node touches a disk only when it must.
		if t.NodeMemory == 0 || len(t.Store.Dirs) > 0 {
			dir, err := t.scratch(t.Store.Dirs, i)
			if err != nil {
				return err
			}
			options.Dirs = []string{dir}
		}
		if t.Tracker != "" {
			// A node that is its own service does not join.
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			options.Listener, options.Advertise, options.Service = listener, listener.Addr().String(), true
		}
		node, err := t.startNode(ctx, options)
		if err != nil {
			return err
		}
		t.own = append(t.own, node.Engine())
		if t.Writing.Copies == 0 {
			t.writers = append(t.writers, node)
		}
	}
	if t.Writing.Copies > 0 {
		return t.awaitJoined(ctx)
	}
	return nil
}

// awaitJoined waits until the run's own tracker can pick any of its servers.
func (t *nativeTarget) awaitJoined(ctx context.Context) error {
	for {
		joined, err := t.client.Tracker().Nodes(ctx)
		if err != nil || len(joined) >= t.Nodes {
			return err
		}
		sleep(ctx, time.Millisecond)
	}
}

func (t *nativeTarget) openServices(ctx context.Context, common sluice.Options) error {
	for i, addr := range t.Addrs {
		options := servingNothing(common)
		options.Store = t.Store
		options.Store.Dirs = t.Store.Dirs[i : i+1]
		options.Executor, options.Advertise, options.Service = addr, addr, true
		node, err := t.startNode(ctx, options)
		if err != nil {
			return err
		}
		t.writers = append(t.writers, node)
	}
	return nil
}

// servingNothing returns the options of a node that sends no outputs. As its
// engine does not serve its store, it does not join the tracker.
func servingNothing(options sluice.Options) sluice.Options {
	options.Engine = engine.Options{Resolver: noOutputs{}, Loops: 1}
	return options
}

type noOutputs struct{}

func (noOutputs) Open(_ context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	return nil, nil, shuffle.ErrLost.Errorf("this node serves no outputs, and so not %v", id)
}
