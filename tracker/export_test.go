package tracker

import (
	"context"

	"github.com/sluice-shuffle/sluice/wire"
)

// A Hook stands between a client and its registry. pass delivers the request and
// fills in the reply.
type Hook func(ctx context.Context, request, reply wire.Message, pass func() error) error

type hooked struct {
	direct
	hook Hook
}

func (h hooked) Call(ctx context.Context, kind wire.Kind, request, reply wire.Message) error {
	return h.hook(ctx, request, reply, func() error { return h.direct.Call(ctx, kind, request, reply) })
}

func (r *Registry) HookedClient(options ClientOptions, hook Hook) *Client {
	return newClient(hooked{direct{r}, hook}, options).CachingSmallAnswers()
}

// CachingSmallAnswers lets a test reach the cache with few maps.
func (c *Client) CachingSmallAnswers() *Client {
	c.cache.keepSmall = true
	return c
}

func (c *Client) CachedBytes() int64 { return c.cache.bytes }

func (r *Registry) InterceptDisk(before func() error) { r.journal.Intercept(before) }
