package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/loadgen"
)

const maxBenchNodes = 256

// A bench is the "bench" command.
type bench struct {
	*client
	config      loadgen.Config
	store       *storeFlags
	sparkSecret *access.Secret
	sparkDirs   []string

	protocol, role, writer, shuffle string
}

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Write, fetch and verify a shuffle, and report the speed",
		Long: `Bench writes a shuffle, reads it over TCP again and again, checks every byte, and
removes what it wrote. A request reads one partition from every map, as a reduce
task does. With no --addr it starts its own nodes.

To load a cluster, run a writer on the host of each service and readers anywhere.
A writer keeps its outputs until it is interrupted.`,
		Example: `  sluice bench
  sluice bench --nodes 4 --block-size 4KiB --skew 1 --duration 30s --json
  sluice bench --addr 127.0.0.1:7337 --dir /var/lib/sluice --rate 200
  sluice bench --protocol spark --addr 127.0.0.1:7337 --spark-dir /mnt/spark

  export SLUICE_TRACKER=head:7338 SLUICE_SHUFFLE=bench/1     # on every host
  sluice bench --role write --writer 1/2 --addr node1:7337 --dir /var/lib/sluice
  sluice bench --role write --writer 2/2 --addr node2:7337 --dir /var/lib/sluice
  sluice bench --role read --metrics node1:7339,node2:7339`,
		Args: cli.Args(),
	}
	b, flags := new(bench), cmd.Flags()
	c := &b.config
	flags.IntVar(&c.Nodes, "nodes", 3, "nodes to start, if there is no --addr")
	flags.IntVar(&c.Workload.Maps, "maps", 0, "maps in the shuffle (default: for up to 256MiB in all)")
	flags.IntVar(&c.Workload.Partitions, "partitions", 0, "partitions in the shuffle (default: likewise)")
	cli.SizeVar(flags, &c.Workload.BlockSize, "block-size", 64<<10, "mean size of a block")
	flags.Float64Var(&c.Workload.Skew, "skew", 0, "Zipf exponent of the partitions' sizes: 0 is even, and at 1 the tenth has a tenth of the first")
	flags.IntVar(&c.Load.Concurrency, "concurrency", max(4, runtime.GOMAXPROCS(0)), "requests at once")
	flags.DurationVar(&c.Load.Duration, "duration", 3*time.Second, "how long to read; 0 reads each partition once")
	flags.Float64Var(&c.Load.Rate, "rate", 0, "requests a second, with latency counted from when each was due (default: flat out)")
	flags.StringVar(&b.protocol, "protocol", nativeProtocol, "native or spark")
	flags.StringVar(&b.role, "role", "both", "write, read or both")
	flags.StringVar(&b.writer, "writer", "1/1", "with --role write, this writer's share of the maps, as `I/N`")
	flags.StringVar(&b.shuffle, "shuffle", "", "`APP/SHUFFLE` that writers and readers share (default: a new name)")
	flags.StringSliceVar(&c.Metrics, "metrics", nil, "the --http `host:port` of each running service, for the share sent zero-copy")
	b.store = newStoreFlags(flags, "the `directory` that each --addr serves; with none, where to make temporary ones")
	b.client = newClient(cmd, "`host:port` of a running server; may be repeated", "`host:port` of a running tracker")

	o := &b.options
	cli.SizeVar(flags, &o.MaxBytesPerAddress, "max-bytes-per-address", 0, "bytes in flight from one address (default 16MiB; 48MiB for spark)")
	flags.IntVar(&o.MaxBlocksPerAddress, "max-blocks-per-address", 0, "blocks in flight from one address (default 16384; no limit for spark)")
	flags.IntVar(&o.MaxRequestsPerAddress, "max-requests-per-address", 0, "protocol requests in flight to one address (default 256; no limit for spark)")
	flags.IntVar(&o.ConnectionsPerAddress, "connections", 0, "connections to one address (default 2; 4 for spark)")
	cli.SizeVar(flags, &c.ReadBytes, "max-bytes-per-read", 0, "bytes that one native request has asked for or holds (default 48MiB)")
	flags.BoolVar(&o.SkipChecksums, "skip-checksums", false, "have the fetcher skip checksums; the bytes are still compared")
	flags.StringArrayVar(&b.sparkDirs, "spark-dir", nil, "`root` to write Spark's files under, which the server must be able to read (default: --dir, or else the temporary directory)")
	b.sparkSecret = access.NewSecret(cmd, "spark-secret", "the value of spark.authenticate.secret")
	flags.IntVar(&c.SparkCrypto, "spark-crypto", 0, "encrypt as spark.network.crypto.enabled does, with this authEngineVersion: 1 or 2")
	out := cli.NewOutput(cmd)
	cli.Complete(cmd, "protocol", nativeProtocol, sparkProtocol)
	cli.Complete(cmd, "role", "write", "read", "both")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := b.configure(); err != nil {
			return cli.Usagef("%w", err)
		}
		c.Progress = func(step string) {
			// A run that is one of several says where it stands even in a log.
			if b.role != "both" || term.IsTerminal(int(os.Stderr.Fd())) {
				cmd.PrintErrln(step)
			}
		}
		return b.run(func() error {
			if c.Fetcher, c.Tracker = b.options, b.tracker; c.Fetcher.TLS != nil && c.Write && len(c.Addrs) == 0 {
				return cli.Usagef("the --tls flags are for running servers; give --addr")
			}
			report, err := loadgen.Run(cmd.Context(), *c)
			if _, refused := errors.AsType[*sparkclient.Failure](err); refused {
				return cli.Hint(err, "Check --spark-secret-file, and that --spark-dir is a directory that the server reads at the same path.")
			}
			if err != nil || report == nil {
				return err
			}
			return out.Print(report, report.Print)
		})
	}
	return cmd
}

// configure turns the flags into a run's configuration. Any error is bad usage.
func (b *bench) configure() (err error) {
	c := &b.config
	c.Spark, c.Write, c.Read = b.protocol == sparkProtocol, b.role != "read", b.role != "write"
	c.Addrs, c.Store = b.addrs, b.store.options()
	c.Shuffle = shuffle.ID{App: "bench-" + strings.ToLower(rand.Text()[:8])}
	key, err := b.secret.Key()
	if err != nil {
		return err
	}
	if key.App() != "" { // which opens no other name
		c.Shuffle = shuffle.ID{App: key.App(), Shuffle: 1<<30 + int(time.Now().UnixMilli()%(1<<30))}
	}
	if b.shuffle != "" {
		if c.Shuffle, err = shuffle.ParseID(b.shuffle); err != nil {
			return fmt.Errorf("--shuffle: %w", err)
		}
	}
	if _, err := fmt.Sscanf(b.writer+"\n", "%d/%d\n", &c.Writer, &c.Writers); err != nil || c.Writer < 1 || c.Writer > c.Writers {
		return fmt.Errorf("--writer %q is not of the form I/N, with I from 1 to N", b.writer)
	}
	c.Writer--
	for _, addr := range c.Metrics {
		if err := cli.CheckAddr("--metrics", addr); err != nil {
			return err
		}
	}

	apart, servers := b.role != "both", cmp.Or(len(c.Addrs), c.Nodes)
	switch {
	case b.protocol != nativeProtocol && !c.Spark:
		return fmt.Errorf("--protocol takes native or spark, not %q", b.protocol)
	case apart && c.Write && c.Read:
		return fmt.Errorf("--role takes write, read or both, not %q", b.role)
	case c.Nodes < 1 || c.Nodes > maxBenchNodes:
		return fmt.Errorf("--nodes must be from 1 to %d", maxBenchNodes)
	case apart && b.shuffle == "":
		return errors.New("--role needs --shuffle, the name that writers and readers share")
	case apart && len(c.Addrs) == 0 && (c.Write || c.Spark):
		return errors.New("this --role needs --addr")
	case c.Writers > 1 && (c.Read || c.Spark):
		return errors.New("--writer is for --role write on the native protocol")
	case c.ReadBytes > 0 && c.ReadBytes < shuffle.PieceSize || b.options.MaxBytesPerAddress > 0 && b.options.MaxBytesPerAddress < shuffle.PieceSize:
		return errors.New("--max-bytes-per-address and --max-bytes-per-read must be at least 1MiB")
	case c.SparkCrypto > 0 && !c.Spark:
		return errors.New("--spark-crypto needs --protocol spark")
	case c.Spark:
		err = b.configureSpark()
	case apart && b.trackerAddr == "":
		return errors.New("--role needs --tracker")
	case c.Write && len(c.Addrs) > 0 && len(c.Store.Dirs) != len(c.Addrs):
		return errors.New("give one --dir for each --addr: a directory on this host that the service serves")
	}
	c.Workload = c.Workload.Fit(servers * c.Writers)
	return cmp.Or(err, c.Workload.Validate(), c.Load.Validate())
}

func (b *bench) configureSpark() error {
	c := &b.config
	secret, err := b.sparkSecret.Text()
	if c.SparkSecret = []byte(secret); len(b.sparkDirs) > 0 {
		c.Store.Dirs = b.sparkDirs
	}
	switch {
	case err != nil:
		return err
	case c.SparkCrypto > 2 || c.SparkCrypto > 0 && secret == "":
		return errors.New("--spark-crypto takes 1 or 2, and needs --spark-secret-file")
	case c.Shuffle.Shuffle > math.MaxInt32:
		return errors.New("--shuffle: Spark's shuffle numbers have 31 bits")
	}
	return nil
}
