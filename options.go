package sluice

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// Options configure a [Node]. The zero value is a node on a free loopback port,
// with a temporary directory and a tracker of its own.
type Options struct {
	// Dirs holds the outputs, one directory for each disk. With none, the node
	// makes a temporary one, and Close removes it.
	Dirs []string
	// MemoryBytes is the memory in which small outputs stay. What outgrows it goes
	// to disk. Close moves them to Dirs, but a crash loses them. The default is 64 MiB with no
	// Dirs, and otherwise none. Negative means none.
	MemoryBytes int64
	// Listen is the address to serve on. The default is 127.0.0.1:0.
	Listen string
	// Listener is used in place of Listen. The node closes it, even if Start fails.
	Listener net.Listener
	// Advertise is where others fetch this node's outputs. The default is the
	// address that it listens on, with this host's name for an unspecified IP.
	// Start refuses an unspecified IP here, and a tracker on another host refuses
	// the outputs of a node that advertises loopback.
	Advertise string
	// Service says that Advertise is a service that serves Dirs and outlives this
	// node, so that losing the executor loses no output.
	Service bool
	// Executor names the node to the tracker. The default is the address that it
	// listens on.
	Executor string
	// Tracker is the tracker's address. If empty, this node hosts one on its port.
	Tracker string
	// TombstoneTTL is how long the name of a removed shuffle or app stays taken.
	// Set it where the tracker is hosted: other nodes follow the tracker. The
	// default is 10 minutes.
	TombstoneTTL time.Duration

	// Uploads lets other nodes store outputs here. Store.AppQuota bounds them.
	Uploads bool
	// RepairRate bounds the bytes a second that the node sends to restore copies
	// that were lost. The default is 50 MiB.
	RepairRate int64

	// Key is the shared secret, which the node proves and demands. With the key of
	// one app, it serves that app alone.
	Key shuffle.Key
	// ServerTLS and ClientTLS encrypt what the node accepts and what it dials.
	ServerTLS, ClientTLS *tls.Config
	// Dial opens connections to the tracker and to other nodes.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Retries and RetryWait say how often, and how far apart, a passing fault of
	// another node or the tracker is retried. The defaults, 3 and 5 s, wait out a
	// restart. Negative Retries means never.
	Retries   int
	RetryWait time.Duration
	// Budget is what writers and reads draw on, unless they name their own.
	Budget shuffle.Budget
	// Logger hears from every part. Nil means silence.
	Logger *slog.Logger
	// Hooks are called around lookups, fetches and commits.
	Hooks Hooks

	// Settings of the parts. What they leave zero is taken from the fields above.
	Store         blockstore.Options
	Engine        engine.Options
	Fetcher       fetcher.Options
	Registry      tracker.Options       // of a hosted tracker
	TrackerClient tracker.ClientOptions // of a tracker that is not hosted
}

const defaultMemoryBytes = 64 << 20

// patience is how long a passing fault of another node is waited out.
func (o *Options) patience() time.Duration {
	return time.Duration(max(cmp.Or(o.Fetcher.Retries, 3), 0)) * cmp.Or(o.Fetcher.RetryWait, 5*time.Second)
}

// share copies the common settings into those of the parts.
func (o *Options) share() {
	if len(o.Store.Dirs) == 0 {
		o.Store.Dirs = o.Dirs
	}
	if len(o.Store.Dirs) == 0 {
		o.Store.Private = true
		o.MemoryBytes = cmp.Or(o.MemoryBytes, defaultMemoryBytes)
	}
	o.Store.MemoryBytes = cmp.Or(o.Store.MemoryBytes, max(o.MemoryBytes, 0))
	if o.Fetcher.OnFetch == nil {
		o.Fetcher.OnFetch = o.Hooks.Fetch
	}
	o.Registry.TombstoneTTL = cmp.Or(o.Registry.TombstoneTTL, o.TombstoneTTL)
	o.Store.TombstoneTTL = cmp.Or(o.Store.TombstoneTTL, o.TombstoneTTL, o.Registry.TombstoneTTL)
	for _, logger := range []**slog.Logger{&o.Store.Logger, &o.Engine.Logger, &o.Fetcher.Logger, &o.Registry.Logger} {
		*logger = cmp.Or(*logger, o.Logger)
	}
	for _, key := range []*shuffle.Key{&o.Engine.Key, &o.Fetcher.Key, &o.TrackerClient.Key} {
		if key.IsZero() {
			*key = o.Key
		}
	}
	f, t := &o.Fetcher, &o.TrackerClient
	o.Engine.TLS, f.TLS, t.TLS = cmp.Or(o.Engine.TLS, o.ServerTLS), cmp.Or(f.TLS, o.ClientTLS), cmp.Or(t.TLS, o.ClientTLS)
	f.Retries, t.Retries = cmp.Or(f.Retries, o.Retries), cmp.Or(t.Retries, o.Retries)
	f.RetryWait, t.RetryWait = cmp.Or(f.RetryWait, o.RetryWait), cmp.Or(t.RetryWait, o.RetryWait)
	if f.Dial == nil {
		f.Dial = o.Dial
	}
	if t.Dial == nil {
		t.Dial = o.Dial
	}
}
