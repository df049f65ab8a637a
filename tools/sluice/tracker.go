package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
)

func trackerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tracker",
		Short: "Run the tracker, which knows where map outputs are",
		Long: `Tracker records which service holds each map output, and answers reducers'
lookups. One serves a whole cluster. Spark has its own and needs none.`,
		Example: `  sluice tracker
  sluice tracker --listen :7338 --dir /var/lib/sluice-tracker --secret-file /etc/sluice/secret`,
		Args: cli.Args(),
	}
	var options tracker.Options
	cmd.Flags().StringVar(&options.Dir, "dir", "", "`directory` that keeps the state across restarts (default: memory only)")
	registryFlags(cmd.Flags(), &options)
	tombstoneFlag(cmd.Flags(), &options.TombstoneTTL)
	s := newServer(cmd, defaultTrackerAddr)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := s.configure(); err != nil {
			return err
		}
		ln, err := s.open(!s.engine.Key.IsZero())
		if err != nil {
			return err
		}
		defer ln.Close()
		registry, err := s.hostTracker(cmd.Context(), options)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, registry.Close()) }()
		return s.run(cmd.Context(), ln)
	}
	return cmd
}

func registryFlags(flags *pflag.FlagSet, options *tracker.Options) {
	flags.DurationVar(&options.Expiry, "expiry", 0, "have the tracker forget a shuffle that is unused for this long; its files stay (default: never)")
	flags.DurationVar(&options.RepairAfter, "repair-after", 0, "have the tracker replace a node's copies once it is silent for this long (default 30s)")
	cli.SizeVar(flags, &options.MaxBytes, "max-tracker-bytes", 0, "the tracker's memory; shuffles that do not fit keep coarser sizes (default 1GiB)")
}

// hostTracker opens a registry, which the caller closes, and puts it on the port.
func (s *server) hostTracker(ctx context.Context, options tracker.Options) (*tracker.Registry, error) {
	options.Logger = s.log
	registry, err := tracker.Open(ctx, options)
	if err != nil {
		return nil, blameFlags(err)
	}
	s.engine.Services = append(s.engine.Services, service.New(registry))
	s.status.Registry = registry
	return registry, nil
}
