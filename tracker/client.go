package tracker

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// ClientOptions configure a [Client]. The zero value is plain TCP with no key.
type ClientOptions struct {
	// Dial opens the connection. Nil means a net.Dialer.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	TLS  *tls.Config
	Key  shuffle.Key
	// Timeout is how long a tracker that owes an answer may stay silent. The
	// default is 30 seconds.
	Timeout time.Duration
	// Retries is how often a call is repeated after a broken connection or a busy
	// tracker. The default is 3; a negative number means never.
	Retries int
	// RetryWait is the pause before each retry. The default is 5 seconds.
	RetryWait time.Duration
	// CacheBytes bounds the memory for the answers to lookups. The default is
	// 64 MiB; a negative number means no cache.
	CacheBytes int64
}

const (
	defaultRetries    = 3
	defaultRetryWait  = 5 * time.Second
	defaultCacheBytes = 64 << 20

	// maxSent bounds the requests that are out at once, so that with the waits that
	// the tracker holds back they stay within an engine's limit for a connection.
	// It is above maxParkedByPeer, so waits cannot take every turn.
	maxSent = 320
)

// A Client makes calls to one tracker. It is safe for concurrent use. A call
// that fails with [shuffle.ErrUnavailable], a disk error or its context's error
// may still have taken effect.
type Client struct {
	options   ClientOptions
	transport transport
	life      context.Context
	end       context.CancelFunc
	cache     cache
	// changes counts the calls that may have changed the tracker. Calls share a
	// request only if it is the same, so each sees what this client did before it.
	changes atomic.Uint64
	lookups flights[lookupKey, *answer]
	waits   flights[waitKey, struct{}]

	leasesMu sync.Mutex // orders the start of a lease against Close
	leases   sync.WaitGroup
}

type transport interface {
	Call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error
	Close() error
}

// NewClient returns a client of the tracker at addr. It connects at its first call.
func NewClient(addr string, options ClientOptions) (*Client, error) {
	if _, _, err := net.SplitHostPort(addr); addr == "" || err != nil && options.Dial == nil {
		return nil, shuffle.ErrInvalid.Errorf("the tracker's address, %q, is not of the form HOST:PORT", addr)
	}
	if options.Timeout < 0 || options.RetryWait < 0 {
		return nil, shuffle.ErrInvalid.Errorf("the tracker client's Timeout and RetryWait may not be negative")
	}
	config := mux.Config{Dial: options.Dial, TLS: options.TLS, Key: options.Key, Timeout: options.Timeout}
	return newClient(remote{mux.NewCaller(addr, config), make(chan struct{}, maxSent)}, options), nil
}

// Client returns a new client that calls the registry directly, and may touch
// every app. Closing it leaves the registry open.
func (r *Registry) Client() *Client { return newClient(direct{r}, ClientOptions{}) }

func newClient(t transport, options ClientOptions) *Client {
	options.Timeout = cmp.Or(options.Timeout, mux.DefaultTimeout)
	options.Retries = cmp.Or(options.Retries, defaultRetries)
	options.RetryWait = cmp.Or(options.RetryWait, defaultRetryWait)
	c := &Client{options: options, transport: t}
	c.cache.limit = cmp.Or(options.CacheBytes, defaultCacheBytes)
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Close fails the calls under way, and later ones, with [shuffle.ErrClosed].
func (c *Client) Close() error {
	c.leasesMu.Lock()
	c.end()
	c.leasesMu.Unlock()
	err := c.transport.Close()
	c.leases.Wait()
	c.lookups.close()
	c.waits.close()
	c.cache.drop(func(shuffle.ID) bool { return true })
	return err
}

func errClientClosed() error { return shuffle.ErrClosed.Errorf("the tracker client was closed") }

// remote is the transport over a network. Calls past maxSent wait for their turn,
// which is far sooner than the retry after a refusal.
type remote struct {
	*mux.Caller
	turns chan struct{}
}

func (r remote) Call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	select {
	case r.turns <- struct{}{}:
		defer func() { <-r.turns }()
		return r.Caller.Call(ctx, kind, request, reply)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// direct is the transport within a process. It passes the same bytes as the
// network would, so that there is one set of rules and limits, and the registry
// and its callers share no memory.
type direct struct{ registry *Registry }

// smallMessage is room for most requests and replies, in bytes.
const smallMessage = 128

func (d direct) Call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	message, err := d.registry.Answer(ctx, Request{Kind: kind, Body: request.Append(make([]byte, 0, smallMessage))})
	if err != nil || reply == nil {
		return err
	}
	return reply.Decode(message.Append(make([]byte, 0, smallMessage)))
}

func (direct) Close() error { return nil }

// Call sends one request of docs/protocol-tracker.md, with no retries. It is for
// the parts of a node, as [Registry.Answer] is for transports; programs use the
// other methods.
func (c *Client) Call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	if c.life.Err() != nil {
		return errClientClosed()
	}
	return c.transport.Call(ctx, kind, request, reply)
}

// call makes one request, and repeats it after passing faults. Every request is
// safe to repeat.
func (c *Client) call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	for tries := 1; ; tries++ {
		err := c.Call(ctx, kind, request, reply)
		if !mux.Retryable(err) {
			return err
		}
		if tries > c.options.Retries {
			return fmt.Errorf("tracker, try %d: %w", tries, err)
		}
		if stop := c.pause(ctx, c.options.RetryWait); stop != nil {
			return fmt.Errorf("%w, while waiting to try the tracker again after: %s", stop, err.Error())
		}
	}
}

// change is call for a request that may change the tracker.
func (c *Client) change(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	defer c.changes.Add(1)
	return c.call(ctx, kind, request, reply)
}

func (c *Client) pause(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.life.Done():
		return errClientClosed()
	}
}

func errBadReply(what string) error {
	return shuffle.ErrInvalid.Errorf("the tracker's answer makes no sense: %s", what)
}
