package mux

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Caller makes calls to one server, on one connection that it dials when
// needed. It is safe for concurrent use.
type Caller struct {
	addr   string
	config Config
	life   context.Context
	end    context.CancelFunc
	wg     sync.WaitGroup

	mu   sync.Mutex
	link *link
}

// NewCaller returns a Caller that has not dialled yet.
func NewCaller(addr string, config Config) *Caller {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	c := &Caller{addr: addr, config: config}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Call sends request and decodes the answer into reply, which may be nil. The
// server's errors are *wire.Error. If a connection that was already open turns
// out to be dead, the request is sent once more on a new one.
//
// A listing or removal may take longer than Config.Timeout, for as long as the
// server answers pings.
func (c *Caller) Call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	return c.call(ctx, func(string) bool { return false }, kind, request, reply)
}

// CallAbout is Call for a request about a scope, which a server with only the
// key of that scope's app may answer too. Such a server lists its own app alone.
func (c *Caller) CallAbout(ctx context.Context, scope shuffle.Scope, kind wire.Kind, request, reply wire.Message) error {
	about, narrowed := scope.App()
	return c.call(ctx, func(app string) bool { return !narrowed || app == about }, kind, request, reply)
}

func (c *Caller) call(ctx context.Context, within func(app string) bool, kind wire.Kind, request, reply wire.Message) error {
	for first := true; ; first = false {
		if err := ctx.Err(); err != nil {
			return err
		}
		l, err := c.current()
		if err != nil {
			return err
		}
		pooled := l.connected()
		err = l.call(ctx, within, kind, request, reply)
		if !first || !pooled || !errors.Is(err, shuffle.ErrUnavailable) || l.life.Err() == nil {
			return err
		}
	}
}

func (c *Caller) current() (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, errClosed
	}
	if c.link == nil || c.link.life.Err() != nil {
		l := newLink(c.life, c.addr, c.config)
		c.link = l
		c.wg.Go(l.run)
	}
	return c.link, nil
}

var errClosed = shuffle.ErrClosed.Errorf("the client was closed")

// Close fails the calls under way and drops the connection.
func (c *Caller) Close() error {
	c.mu.Lock()
	if c.link != nil {
		c.link.fail(errClosed)
	}
	c.end()
	c.mu.Unlock()
	c.wg.Wait()
	return nil
}
