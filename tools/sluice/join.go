package main

import (
	"cmp"
	"errors"

	"github.com/spf13/pflag"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
)

// joinFlags say which tracker a service announces itself to, and as what.
type joinFlags struct{ tracker, advertise, ca string }

func newJoinFlags(flags *pflag.FlagSet) *joinFlags {
	j := new(joinFlags)
	flags.StringVar(&j.tracker, "join", "", "`host:port` of a tracker that is to list this service, and whose removals it follows")
	flags.StringVar(&j.advertise, "advertise", "", "`host:port` at which readers reach this service, as in put's --addr (default: --listen, with the host's name for 0.0.0.0)")
	flags.StringVar(&j.ca, "join-tls-ca", "", "trust the authorities in this PEM `file` for --join, not the system's")
	return j
}

func (j *joinFlags) check(s *server) error {
	switch {
	case j.tracker == "" && (j.advertise != "" || j.ca != ""):
		return cli.Usagef("--advertise and --join-tls-ca need --join")
	case j.tracker == "":
		return nil
	case s.engine.NoNative:
		return cli.Usagef("--join needs the native protocol, which is off")
	}
	if err := cli.CheckAddr("--join", j.tracker); err != nil || j.advertise == "" {
		return err
	}
	if err := member.CheckAdvertised(j.advertise); err != nil {
		return cli.Usagef("--advertise: %w", err)
	}
	return cli.CheckAddr("--advertise", j.advertise)
}

// join keeps a running service in touch with the tracker until leave is called.
func (j *joinFlags) join(s *server, e *engine.Engine, store *blockstore.Store) (leave func() error, err error) {
	config, err := access.PeerTLS(s.engine.TLS, "--join-tls-ca", j.ca)
	if err != nil {
		return nil, err
	}
	client, err := tracker.NewClient(j.tracker, tracker.ClientOptions{Key: s.engine.Key, TLS: config})
	if err != nil {
		return nil, blameFlags(err)
	}
	addr := cmp.Or(j.advertise, member.Reachable(e.Addr()))
	m := member.Join(member.Config{
		Tracker: client, Store: store, Forget: e.Forget, Logger: s.log,
		Location: shuffle.Location{Executor: addr, Addr: addr, Service: true},
	})
	return func() error { return errors.Join(m.Close(), client.Close()) }, nil
}
