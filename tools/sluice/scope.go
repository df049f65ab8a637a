package main

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

const serviceListUsage = "`host:port` of a service; may be repeated (default " + defaultServiceAddr + " if there is no --tracker)"

// parseScope also takes a name with a slash after it, as paths are typed.
func parseScope(text string) (shuffle.Scope, error) {
	if len(text) > 1 {
		text = strings.TrimSuffix(text, "/")
	}
	return shuffle.ParseScope(text)
}

// tracked returns the registered shuffles that a scope touches: none without a tracker.
func (c *client) tracked(ctx context.Context, scope shuffle.Scope) ([]tracker.Info, error) {
	if c.tracker == nil {
		return nil, nil
	}
	app, _ := scope.App()
	infos, err := c.tracker.Shuffles(ctx, app)
	if id, ok := scope.Shuffle(); ok {
		infos = slices.DeleteFunc(infos, func(info tracker.Info) bool { return info.ID != id })
	}
	return infos, err
}

// holders returns the services of --addr, and those with outputs of the shuffles.
func (c *client) holders(ctx context.Context, shuffles []tracker.Info) ([]string, error) {
	if c.tracker == nil && len(c.addrs) == 0 {
		return []string{defaultServiceAddr}, nil
	}
	addrs := slices.Clone(c.addrs)
	for _, info := range shuffles {
		more, err := c.tracker.Addresses(ctx, info.ID)
		if err != nil {
			return nil, err
		}
		addrs = append(addrs, more...)
	}
	slices.Sort(addrs)
	return slices.Compact(addrs), nil
}
