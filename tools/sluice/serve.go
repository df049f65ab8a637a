package main

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/engine/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
)

const (
	nativeProtocol = "native"
	sparkProtocol  = "spark"
)

// A shuffleService is the "serve" command.
type shuffleService struct {
	*server
	store       *storeFlags
	protocols   []string
	spark       *sparkService
	withTracker bool
	tracker     tracker.Options
	join        *joinFlags
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve --dir DIR",
		Short: "Run the shuffle service, for native clients and for Spark",
		Long: `Serve sends the map outputs that other processes commit in DIR, also after they
have exited. With --spark-dir it is Spark's external shuffle service too, on the
same port. With --spark-uploads it stores what Sluice's plug-in for Spark uploads.

Once either secret is set, a protocol without its own is off.`,
		Example: `  sluice serve --dir /var/lib/sluice
  sluice serve --listen :7337 --dir /mnt/a/sluice --dir /mnt/b/sluice --secret-file /etc/sluice/secret --join head:7338
  sluice serve --listen :7337 --dir /mnt/a/sluice --secret-file /etc/sluice/secret --join head:7338 --uploads --drain-timeout 100s
  sluice serve --listen :7337 --dir /var/lib/sluice --spark-dir /mnt/spark --no-auth
  sluice serve --listen :7337 --dir /mnt/a/sluice --spark-uploads --spark-cluster-secret-file /etc/sluice/cluster`,
		Args: cli.Args(),
	}
	s, flags := new(shuffleService), cmd.Flags()
	s.store = newStoreFlags(flags, "`directory` of map outputs; repeat for each disk; the first also keeps Spark's registrations")
	flags.DurationVar(&s.store.Retention, "retention", 0, "delete a native app that is unused for this long (default: never)")
	cli.SizeVar(flags, &s.store.AppQuota, "app-quota", 0, "disk space for each app, past which its uploads are refused (default: no limit)")
	tombstoneFlag(flags, &s.store.TombstoneTTL)
	flags.StringSliceVar(&s.protocols, "protocols", []string{nativeProtocol, sparkProtocol}, "which `protocols` to serve")
	s.server = newServer(cmd, defaultServiceAddr)
	cli.SizeVar(flags, &s.engine.MaxIndexBytes, "max-index-bytes", 0, "memory for cached indexes (default 100MiB)")
	flags.IntVar(&s.engine.MaxOpenFiles, "max-open-files", 0, "data files kept open (default: half the process's limit)")
	flags.IntVar(&s.engine.DiskWorkers, "disk-workers", 0, "reads at once on each disk (default 16)")

	s.spark = newSparkService(cmd)

	flags.BoolVar(&s.withTracker, "with-tracker", false, "also be the tracker, on the same port, with its state in the first --dir")
	registryFlags(flags, &s.tracker)
	s.join = newJoinFlags(flags)
	cli.Complete(cmd, "protocols", nativeProtocol, sparkProtocol)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return s.serve(cmd.Context()) }
	return cmd
}

func (s *shuffleService) serve(ctx context.Context) (err error) {
	if len(s.store.Dirs) == 0 {
		return cli.Usagef("--dir is missing")
	}
	if err := s.configure(); err != nil {
		return err
	}
	if err := s.spark.configure(); err != nil {
		return err
	}
	sparkOff, err := s.chooseProtocols()
	if err != nil {
		return err
	}
	if err := s.join.check(s.server); err != nil {
		return err
	}
	ln, err := s.open(s.spark.hasSecret() || !s.engine.Key.IsZero())
	if err != nil {
		return err
	}
	defer ln.Close()

	s.store.Logger = s.log
	store, err := s.store.open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	s.engine.Resolver, s.engine.Catalogs = store, []shuffle.Catalog{store}

	protocol := spark.Refuse("this Sluice service does not serve Spark: " + sparkOff)
	if sparkOff == "" {
		defer func() { err = errors.Join(err, s.spark.close()) }()
		if protocol, err = s.spark.open(ctx, store, s.store.Dirs[0], s.log); err != nil {
			return err
		}
	}
	if executors := s.spark.options.Store; executors != nil {
		s.engine.Catalogs = append(s.engine.Catalogs, executors)
	}
	s.engine.Protocols = []engine.Protocol{protocol}
	s.status.Store, s.status.Spark, s.status.SparkApps = store, s.spark.options.Store, s.spark.options.Apps

	if s.withTracker {
		var registry *tracker.Registry
		s.tracker.Dir, s.tracker.TombstoneTTL = s.store.Dirs[0], s.store.TombstoneTTL
		if registry, err = s.hostTracker(ctx, s.tracker); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, registry.Close()) }()
	}
	release, err := s.join.prepare(s.server, ln.Addr(), store)
	if err != nil {
		return err
	}
	defer release()
	return s.run(ctx, ln)
}

// chooseProtocols applies --protocols and the secrets, and returns why Spark's
// protocol is off, if it is. Every Spark app knows Spark's secret, so that must
// not open the native protocol; and a protocol with no secret must not be a way
// round the other's.
func (s *shuffleService) chooseProtocols() (sparkOff string, err error) {
	for _, name := range s.protocols {
		if name != nativeProtocol && name != sparkProtocol {
			return "", cli.Usagef("--protocols takes native and spark, not %q", name)
		}
	}
	hasNative, hasSpark := !s.engine.Key.IsZero(), s.spark.hasSecret()
	s.engine.NoNative = !slices.Contains(s.protocols, nativeProtocol)
	if !s.engine.NoNative && hasSpark && !hasNative {
		s.engine.NoNative = true
		if s.cmd.Flags().Changed("protocols") {
			s.log.Warn("the native protocol is off: with Spark's secret set, it needs --secret-file")
		}
	}
	if !slices.Contains(s.protocols, sparkProtocol) {
		sparkOff = "--protocols leaves it out"
	} else if hasNative && !hasSpark {
		sparkOff = "with the native secret set, it needs --spark-secret-file and --spark-dir"
		if len(s.spark.store.Roots) > 0 {
			s.log.Warn("Spark's protocol is off: with the native secret set, it needs --spark-secret-file")
		}
	}

	switch {
	case s.engine.NoNative && sparkOff != "":
		return "", cli.Usagef("no protocol is left to serve: --protocols must name one, and once either secret is set it needs its own")
	case s.spark.uploads && sparkOff != "":
		return "", cli.Usagef("--spark-uploads needs Spark's protocol, which is off: --protocols must name it, " +
			"and with the native secret set it needs --spark-secret-file or --spark-cluster-secret-file")
	case s.engine.NoNative && !s.spark.hasFiles():
		return "", cli.Usagef("only Spark's protocol is on, and it needs --spark-dir")
	case s.engine.NoNative && s.withTracker:
		return "", cli.Usagef("--with-tracker needs the native protocol, which is off")
	case s.spark.options.RequireEncryption && !hasSpark:
		return "", cli.Usagef("--spark-require-encryption needs --spark-secret-file")
	case !s.engine.NoNative && hasSpark && sameSecret(s.engine.Key.Reveal(), string(s.spark.options.Secret)):
		return "", cli.Usagef("--secret-file and --spark-secret-file hold the same secret, " +
			"which would let every Spark app read and remove all shuffles; give each its own")
	case !s.engine.NoNative && hasSpark && sameSecret(s.engine.Key.Reveal(), string(s.spark.apps.ClusterSecret)):
		return "", cli.Usagef("--secret-file and --spark-cluster-secret-file hold the same secret, " +
			"which would let every Spark driver read and remove all shuffles; give each its own")
	}
	return sparkOff, nil
}

// sameSecret reports whether Spark's apps know the native secret. Given a secret
// file, Spark takes its Base64 as the secret, and its apps can read that file.
func sameSecret(native, spark string) bool {
	file, err := base64.StdEncoding.DecodeString(spark)
	return native == spark || err == nil && strings.TrimRight(string(file), "\r\n") == strings.TrimRight(native, "\r\n")
}
