package sluice

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
	"github.com/sluice-shuffle/sluice/uploader"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Node writes, serves and reads map outputs. It is safe for concurrent use.
type Node struct {
	location  shuffle.Location
	addr      string
	budget    shuffle.Budget
	keyApp    string // the only app that the tracker client's key opens, if it is an app's
	unchecked bool   // the fetcher skips checksums
	store     *blockstore.Store
	engine    *engine.Engine
	fetcher   *fetcher.Fetcher
	registry  *tracker.Registry
	tracker   *tracker.Client
	member    *member.Member
	sender    replica.Sender
	keeper    *replica.Keeper
	log       *slog.Logger
	hooks     Hooks
	writes    writeTotals

	life    context.Context // ends at Close
	end     context.CancelFunc
	running sync.WaitGroup // see background

	mu        sync.Mutex
	uncleared map[shuffle.Scope][]string // the addresses that a Remove could not reach

	closers []func() error // in the order of opening
	closing sync.Once
	closed  error
}

// Start starts a node. The context covers only this call.
func Start(ctx context.Context, options Options) (*Node, error) {
	options.share()
	listener := options.Listener
	if listener == nil {
		var err error
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(options.Listen, "127.0.0.1:0")); err != nil {
			return nil, shuffle.ErrUnavailable.Errorf("%w", err)
		}
	}
	n := &Node{addr: member.Reachable(listener.Addr()), budget: options.Budget, uncleared: map[shuffle.Scope][]string{}, unchecked: options.Fetcher.SkipChecksums}
	n.location = shuffle.Location{Executor: cmp.Or(options.Executor, n.addr), Addr: cmp.Or(options.Advertise, n.addr), Service: options.Service}
	n.log = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	n.hooks, n.keyApp = options.Hooks, options.TrackerClient.Key.App()
	n.life, n.end = context.WithCancel(context.Background())
	if err := n.start(ctx, &options, listener); err != nil {
		_, _ = listener.Close(), n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, o *Options, listener net.Listener) (err error) {
	if err := n.location.Validate(); err != nil {
		return err
	}
	if err := member.CheckAdvertised(o.Advertise); err != nil {
		return err
	}
	if o.Service && (o.Advertise == "" || len(o.Store.Dirs) == 0) {
		return shuffle.ErrInvalid.Errorf("a node with Service set needs the service's address in Advertise, and its directories in Dirs")
	}
	if o.Service && o.Store.MemoryBytes > 0 {
		return shuffle.ErrInvalid.Errorf("a node with Service set cannot use MemoryBytes: the service would not see those outputs")
	}
	if o.RepairRate < 0 {
		return shuffle.ErrInvalid.Errorf("RepairRate is negative")
	}
	if n.store, err = blockstore.Open(ctx, o.Store); err != nil {
		return err
	}
	n.closers = append(n.closers, n.store.Close)

	if o.Tracker == "" {
		if n.registry, err = tracker.Open(ctx, o.Registry); err != nil {
			return err
		}
		n.tracker, n.closers = n.registry.Client(), append(n.closers, n.registry.Close)
		o.Engine.Services = append(slices.Clip(o.Engine.Services), service.New(n.registry))
	} else if n.tracker, err = tracker.NewClient(o.Tracker, o.TrackerClient); err != nil {
		return err
	}
	n.closers = append(n.closers, n.tracker.Close)

	// A service announces itself. A member clears only its store, so a node that
	// serves anything else stays unlisted, and Remove calls it.
	var announced shuffle.Location
	if !o.Service && o.Engine.Resolver == nil && len(o.Engine.Catalogs) == 0 {
		announced = n.location
	}
	if err := n.prepareCopies(o, announced.Addr); err != nil {
		return err
	}
	if o.Engine.Resolver == nil {
		o.Engine.Resolver = n.store
	}
	if n.engine, err = engine.Start(listener, o.Engine); err != nil {
		return err
	}
	n.closers = append(n.closers, n.engine.Close)

	if o.Fetcher.Local == nil {
		o.Fetcher.Local = n.store
	}
	o.Fetcher.LocalAddr = cmp.Or(o.Fetcher.LocalAddr, n.location.Addr)
	o.Fetcher.DiskScheduler = n.engine.DiskScheduler()
	if n.fetcher, err = fetcher.New(o.Fetcher); err != nil {
		return err
	}
	n.closers = append(n.closers, n.fetcher.Close)

	n.member = member.Join(member.Config{
		Tracker: n.tracker, Timeout: o.TrackerClient.Timeout, Store: n.store, Location: announced, Uploads: o.Uploads, Forget: n.forget, Logger: n.log,
	})
	n.keeper.Start(n.engine, n.member)
	n.closers = append(n.closers, n.member.Close, n.keeper.Close)
	return nil
}

// prepareCopies makes the parts that send and receive outputs, and adds them to the
// engine's options.
func (n *Node) prepareCopies(o *Options, announced string) error {
	f := &o.Fetcher
	uploads, err := uploader.New(uploader.Options{Key: f.Key, TLS: f.TLS, Dial: f.Dial, Timeout: f.Timeout, Logger: o.Logger})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, uploads.Close)
	n.sender = replica.Sender{Tracker: n.tracker, Uploader: uploads, Patience: o.patience()}
	n.keeper = replica.NewKeeper(replica.Config{
		Store: n.store, Uploader: uploads, Tracker: n.tracker, Addr: announced, RepairRate: o.RepairRate, Logger: o.Logger,
	})
	o.Engine.Services = append(slices.Clip(o.Engine.Services), n.keeper.Service(o.Engine.Key))
	if o.Uploads && o.Engine.Uploads == nil {
		o.Engine.Uploads = n.keeper
	}
	return nil
}

// background runs f on a goroutine that Close cancels and waits for. After Close
// it runs nothing, and returns false.
func (n *Node) background(f func(context.Context)) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.life.Err() != nil {
		return false
	}
	n.running.Go(func() { f(n.life) })
	return true
}

// Addr returns the address that the node serves on: its outputs, and the tracker
// if it hosts one.
func (n *Node) Addr() string { return n.addr }

// Location returns what the node registers its outputs under.
func (n *Node) Location() shuffle.Location { return n.location }

// Tracker returns the node's client of the tracker. The node closes it, and the
// other parts.
func (n *Node) Tracker() *tracker.Client { return n.tracker }

// Registry returns the tracker that the node hosts, or nil.
func (n *Node) Registry() *tracker.Registry { return n.registry }

// Store returns the node's block store.
func (n *Node) Store() *blockstore.Store { return n.store }

// Engine returns the node's server.
func (n *Node) Engine() *engine.Engine { return n.engine }

// Fetcher returns the node's fetcher.
func (n *Node) Fetcher() *fetcher.Fetcher { return n.fetcher }

// Register announces a shuffle to the tracker. It is called once, on any node,
// before the maps run; a second call fails with [shuffle.ErrExists].
func (n *Node) Register(ctx context.Context, id ID, maps, partitions int) error {
	return n.tracker.Register(ctx, id, maps, partitions)
}

// WaitForLoss blocks until the tracker has dropped an output or a copy of a shuffle
// since an epoch, and returns the epoch to pass next. The first is that of Describe.
// A driver whose reads follow the maps needs it, since those wait for a lost map and
// do not fail: Missing then lists what to run again, which may be nothing.
//
// It outlasts faults of the tracker, and fails with [shuffle.ErrRemoved] once the
// shuffle is removed.
func (n *Node) WaitForLoss(ctx context.Context, id ID, epoch uint64) (uint64, error) {
	if err := id.Validate(); err != nil {
		return 0, err
	}
	if app := n.keyApp; app != "" && app != id.App {
		return 0, shuffle.ErrUnauthorized.Errorf("the key of app %q does not open app %q", app, id.App)
	}
	return n.member.Wait(ctx, wire.TrackerWatch{Shuffle: id, Epoch: epoch, Losses: true})
}

// Shutdown lets the transfers that others have under way finish, until ctx ends,
// and then closes the node.
func (n *Node) Shutdown(ctx context.Context) error {
	return errors.Join(n.engine.Shutdown(ctx), n.Close())
}

// Close stops the node at once. Its committed outputs stay in Dirs, and stay
// registered.
func (n *Node) Close() error {
	n.closing.Do(func() {
		n.mu.Lock()
		n.end()
		n.mu.Unlock()
		n.running.Wait()
		for _, closer := range slices.Backward(n.closers) {
			n.closed = errors.Join(n.closed, closer())
		}
	})
	return n.closed
}
