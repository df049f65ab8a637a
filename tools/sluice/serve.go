package main

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	sparkstore "github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/engine/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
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
	spark       spark.Options
	sparkStore  sparkstore.Options
	sparkSecret *access.Secret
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
same port.

Once either secret is set, a protocol without its own is off.`,
		Example: `  sluice serve --dir /var/lib/sluice
  sluice serve --listen :7337 --dir /mnt/a/sluice --dir /mnt/b/sluice --secret-file /etc/sluice/secret --join head:7338
  sluice serve --listen :7337 --dir /mnt/a/sluice --secret-file /etc/sluice/secret --join head:7338 --uploads --drain-timeout 100s
  sluice serve --listen :7337 --dir /var/lib/sluice --spark-dir /mnt/spark --no-auth`,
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

	flags.StringArrayVar(&s.sparkStore.Roots, "spark-dir", nil, "`root` under which Spark's executors keep their files; repeat for each disk")
	s.sparkSecret = access.NewSecret(cmd, "spark-secret", "the value of spark.authenticate.secret")
	flags.DurationVar(&s.sparkStore.Retention, "spark-retention", 0, "delete a Spark app that is unused for this long, even a running one (default: never)")
	flags.DurationVar(&s.sparkStore.Expiry, "spark-expiry", 0, "forget an executor whose directories stay gone for this long (default 5m)")
	flags.IntVar(&s.sparkStore.MaxExecutors, "spark-max-executors", 0, "most registered executors (default 100000)")
	flags.BoolVar(&s.spark.RequireEncryption, "spark-require-encryption", false, "refuse Spark's clients that lack spark.network.crypto.enabled")
	cli.SizeVar(flags, &s.spark.MaxStreamBytes, "spark-max-stream-bytes", 0, "memory for streams that are open and unread (default 64MiB)")
	flags.DurationVar(&s.spark.DiskTimeout, "spark-disk-timeout", 0, "close a connection that a disk keeps waiting for this long (default 1m)")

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
	sparkSecret, err := s.sparkSecret.Text()
	if err != nil {
		return err
	}
	s.spark.Secret = []byte(sparkSecret)
	sparkOff, err := s.chooseProtocols()
	if err != nil {
		return err
	}
	if err := s.join.check(s.server); err != nil {
		return err
	}
	ln, err := s.open(sparkSecret != "" || !s.engine.Key.IsZero())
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

	if sparkOff == "" && len(s.sparkStore.Roots) > 0 {
		s.sparkStore.Dir, s.sparkStore.Logger = s.store.Dirs[0], s.log
		if s.spark.Store, err = sparkstore.Open(ctx, s.sparkStore); err != nil {
			return cli.Hint(err, "Check that this user may read each --spark-dir and write the first --dir, and that no other service uses that.")
		}
		defer func() { err = errors.Join(err, s.spark.Store.Close()) }()
		s.engine.Catalogs = append(s.engine.Catalogs, s.spark.Store)
	}
	protocol := spark.Refuse("this Sluice service does not serve Spark: " + sparkOff)
	if sparkOff == "" {
		if protocol, err = spark.New(s.spark); err != nil {
			return blameFlags(err)
		}
	}
	s.engine.Protocols = []engine.Protocol{protocol}
	s.status.Store, s.status.Spark = store, s.spark.Store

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
	hasNative, hasSpark := !s.engine.Key.IsZero(), len(s.spark.Secret) > 0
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
		if len(s.sparkStore.Roots) > 0 {
			s.log.Warn("Spark's protocol is off: with the native secret set, it needs --spark-secret-file")
		}
	}

	switch {
	case s.engine.NoNative && sparkOff != "":
		return "", cli.Usagef("no protocol is left to serve: --protocols must name one, and once either secret is set it needs its own")
	case s.engine.NoNative && len(s.sparkStore.Roots) == 0:
		return "", cli.Usagef("only Spark's protocol is on, and it needs --spark-dir")
	case s.engine.NoNative && s.withTracker:
		return "", cli.Usagef("--with-tracker needs the native protocol, which is off")
	case s.spark.RequireEncryption && !hasSpark:
		return "", cli.Usagef("--spark-require-encryption needs --spark-secret-file")
	case !s.engine.NoNative && hasSpark && sameSecret(s.engine.Key.Reveal(), string(s.spark.Secret)):
		return "", cli.Usagef("--secret-file and --spark-secret-file hold the same secret, " +
			"which would let every Spark app read and remove all shuffles; give each its own")
	}
	return sparkOff, nil
}

// sameSecret reports whether Spark's apps know the native secret. Given a secret
// file, Spark takes its Base64 as the secret, and its apps can read that file.
func sameSecret(native, spark string) bool {
	file, err := base64.StdEncoding.DecodeString(spark)
	return native == spark || err == nil && strings.TrimRight(string(file), "\r\n") == strings.TrimRight(native, "\r\n")
}
