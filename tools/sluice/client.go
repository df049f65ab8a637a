package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
)

// A client is what the commands that talk to servers share: the flags that say
// where they are and how to get in, and the connections.
type client struct {
	addrs       []string
	trackerAddr string
	secret      *access.Secret
	tls         *access.ClientTLS
	options     fetcher.Options

	tracker *tracker.Client // nil without --tracker
	fetcher *fetcher.Fetcher
}

func newClient(cmd *cobra.Command, addrUsage, trackerUsage string) *client {
	c, flags := new(client), cmd.Flags()
	flags.StringSliceVar(&c.addrs, "addr", nil, addrUsage)
	flags.StringVar(&c.trackerAddr, "tracker", "", trackerUsage)
	c.secret = access.NewSecret(cmd, "secret", "the shared secret or an app's key")
	c.tls = access.NewClientTLS(cmd)
	flags.DurationVar(&c.options.Timeout, "timeout", 30*time.Second, "how long a server that owes an answer may stay silent")
	flags.IntVar(&c.options.Retries, "retries", 3, "further tries after a broken connection or a busy server")
	flags.DurationVar(&c.options.RetryWait, "retry-wait", time.Second, "pause before each retry")
	return c
}

// run calls body with the tracker's client and the fetcher open, and adds advice
// to its failure.
func (c *client) run(body func() error) (err error) {
	for _, addr := range c.addrs {
		if err := cli.CheckAddr("--addr", addr); err != nil {
			return err
		}
	}
	o := &c.options
	if o.Key, err = c.secret.Key(); err != nil {
		return err
	}
	if o.TLS, err = c.tls.Config(); err != nil {
		return err
	}
	if o.Retries == 0 {
		o.Retries = -1
	}
	if c.trackerAddr != "" {
		if err := cli.CheckAddr("--tracker", c.trackerAddr); err != nil {
			return err
		}
		if c.tracker, err = tracker.NewClient(c.trackerAddr, c.trackerOptions()); err != nil {
			return blameFlags(err)
		}
		defer c.tracker.Close()
	}
	if c.fetcher, err = fetcher.New(*o); err != nil {
		return blameFlags(err)
	}
	defer c.fetcher.Close()

	return advise(body())
}

// advise adds to an error what its kind suggests.
func advise(err error) error {
	if advice, ok := advice[shuffle.KindOf(err)]; ok {
		return cli.Hint(err, "%s", advice)
	}
	return err
}

func (c *client) trackerOptions() tracker.ClientOptions {
	o := c.options
	return tracker.ClientOptions{TLS: o.TLS, Key: o.Key, Timeout: o.Timeout, Retries: o.Retries, RetryWait: o.RetryWait}
}

var advice = map[shuffle.Kind]string{
	shuffle.ErrUnavailable:   "Check that the server runs at that address, and that both ends use TLS or neither.",
	shuffle.ErrUnauthorized:  "Check --secret-file (or SLUICE_SECRET) and the --tls flags against the server's.",
	shuffle.ErrUnsupported:   `Check that --addr is a "sluice serve" with the native protocol on, and --tracker a tracker.`,
	shuffle.ErrNotRegistered: `"sluice ls --tracker ADDR" shows the shuffles and how many of their maps are done.`,
	shuffle.ErrLost:          "Bring the service back, or run the map again.",
	shuffle.ErrCorrupt:       `Run "sluice inspect" on the output's files on that host, and run the map again.`,
	shuffle.ErrGarbled:       "The bytes on disk are sound; check the network between the hosts.",
	shuffle.ErrRemoved:       "Use another name: that of a removed app or shuffle stays taken for the servers' --tombstone-ttl.",
	shuffle.ErrNoSpace:       "Free some space, add a --dir, or lower --min-free.",
	shuffle.ErrBusy:          "Try again, or raise --retries.",
}

// service returns the one address of a command that works with a single service.
func (c *client) service() (string, error) {
	switch len(c.addrs) {
	case 0:
		return defaultServiceAddr, nil
	case 1:
		return c.addrs[0], nil
	}
	return "", cli.Usagef("this command takes one --addr, not %d", len(c.addrs))
}

// parse reads an argument, and blames the command line if it is malformed.
func parse[T any](read func(string) (T, error), text string) (T, error) {
	value, err := read(text)
	if err != nil {
		return value, cli.Usagef("%w", err)
	}
	return value, nil
}

// checkServed makes sure that the service at addr sends what was committed in --dir.
func (c *client) checkServed(ctx context.Context, addr string, id shuffle.OutputID, content shuffle.ContentID) error {
	index, err := c.fetcher.Describe(ctx, addr, id)
	if errors.Is(err, shuffle.ErrLost) || err == nil && index.Content != content {
		return cli.Hint(fmt.Errorf("the service at %s does not serve this --dir", addr),
			"Give --dir and --addr of the same service, and repeat the command.")
	}
	return err
}

// count returns "1 map" or "2 maps".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
