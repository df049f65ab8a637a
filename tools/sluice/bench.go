package main

import (
	"errors"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/loadgen"
)

// A bench is the "bench" command.
type bench struct {
	*client
	config      loadgen.Config
	store       *storeFlags
	sparkSecret *access.Secret
	sparkDirs   []string

	flags *pflag.FlagSet

	mode, protocol, role, writer, writeOrder, shuffle string
	upload                                            bool
	copies                                            int
}

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure reads, writes or whole shuffles, and verify every byte",
		Long: `Bench makes requests for a while, checks every byte, removes what it wrote, and
reports throughput, latency and CPU. --mode says what a request is:

  read      one partition from every map of a shuffle, as a reduce task reads it
  write     one map, written and committed
  shuffle   a whole shuffle: register, write, look up, read and remove

It starts its own nodes, unless it is given --addr, or --upload with --tracker.
With uploads, one command loads a whole cluster. Without them, run a writer on the
host of each service and readers anywhere; a writer keeps its outputs until it is
interrupted.

If any request fails, the exit code is 1.`,
		Example: `  sluice bench
  sluice bench --nodes 4 --block-size 4KiB --skew 1 --duration 30s --json
  sluice bench --mode write --write-order random --record-size 100
  sluice bench --mode shuffle --pipelined --maps 4 --partitions 4 --block-size 1KiB --node-memory 64MiB
  sluice bench --tracker head:7338 --copies 2 --mode shuffle --duration 1m
  sluice bench --addr 127.0.0.1:7337 --dir /var/lib/sluice --rate 200
  sluice bench --protocol spark --addr 127.0.0.1:7337 --spark-dir /mnt/spark

  export SLUICE_TRACKER=head:7338 SLUICE_SHUFFLE=bench/1     # on every host
  sluice bench --role write --writer 1/2 --addr node1:7337 --dir /var/lib/sluice
  sluice bench --role write --writer 2/2 --addr node2:7337 --dir /var/lib/sluice
  sluice bench --role read --metrics node1:7339,node2:7339`,
		Args: cli.Args(),
	}
	flags := cmd.Flags()
	b := &bench{flags: flags}
	c := &b.config
	flags.StringVar(&b.mode, "mode", string(loadgen.ReadMode), "what a request is: read, write or shuffle")
	flags.BoolVar(&c.Pipelined, "pipelined", false, "with --mode shuffle, start the reducers with the maps, not after them")
	flags.IntVar(&c.Nodes, "nodes", 3, "nodes to start, if there is no --addr")
	cli.SizeVar(flags, &c.NodeMemory, "node-memory", 0, "outputs that each of those nodes keeps in memory (default: none)")
	flags.IntVar(&c.Workload.Maps, "maps", 0, "maps in the shuffle (default: for up to 256MiB in all)")
	flags.IntVar(&c.Workload.Partitions, "partitions", 0, "partitions in the shuffle (default: likewise)")
	cli.SizeVar(flags, &c.Workload.BlockSize, "block-size", 64<<10, "mean size of a block")
	flags.Float64Var(&c.Workload.Skew, "skew", 0, "Zipf exponent of the partitions' sizes: 0 is even, and at 1 the tenth has a tenth of the first")
	flags.IntVar(&c.Load.Concurrency, "concurrency", max(4, runtime.GOMAXPROCS(0)), "requests at once; 1 with --mode shuffle, unless given")
	flags.IntVar(&c.Tasks, "tasks", max(4, runtime.GOMAXPROCS(0)), "maps, and reducers, that one shuffle runs at once, where they are not the requests")
	flags.DurationVar(&c.Load.Duration, "duration", 3*time.Second, "how long to make requests; 0 goes through one shuffle once")
	flags.Float64Var(&c.Load.Rate, "rate", 0, "requests a second, with latency counted from when each was due (default: flat out)")
	flags.StringVar(&b.writeOrder, "write-order", loadgen.PartitionOrder, "partition for the in-order writer, or random for the default one")
	cli.SizeVar(flags, &c.Writing.RecordSize, "record-size", 0, "bytes in each append (default 256 in random order, and else whole blocks)")
	cli.SizeVar(flags, &c.Writing.MaxBytes, "max-bytes-per-write", 0, "buffers of a map in random order, beyond which it spills (default 32MiB)")
	flags.BoolVar(&b.upload, "upload", false, "upload each output: to --addr, or else to nodes that the tracker picks")
	flags.IntVar(&b.copies, "copies", 1, "upload each output to so many nodes; implies --upload")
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
	cli.Complete(cmd, "mode", string(loadgen.ReadMode), string(loadgen.WriteMode), string(loadgen.ShuffleMode))
	cli.Complete(cmd, "write-order", loadgen.PartitionOrder, loadgen.RandomOrder)
	cli.Complete(cmd, "protocol", nativeProtocol, sparkProtocol)
	cli.Complete(cmd, "role", "write", "read", "both")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := b.configure(); err != nil {
			return cli.Usagef("%w", err)
		}
		c.Progress = func(step string) {
			// A run that is one of several, or that loads a cluster, says where it stands even in a log.
			if b.role != "both" || c.Writing.Copies > 0 || term.IsTerminal(int(os.Stderr.Fd())) {
				cmd.PrintErrln(step)
			}
		}
		c.OnFirstFailure = func(err error) { cmd.PrintErrln("a request failed:", err) }
		return b.run(func() error {
			c.Fetcher, c.TrackerClient = b.options, b.trackerOptions()
			if c.Fetcher.TLS != nil && c.StartsNodes() {
				return cli.Usagef("the --tls flags are for running servers; give --addr")
			}
			report, err := loadgen.Run(cmd.Context(), *c)
			if _, refused := errors.AsType[*sparkclient.Failure](err); refused {
				err = cli.Hint(err, "Check --spark-secret-file, and that --spark-dir is a directory that the server reads at the same path.")
			}
			if errors.Is(err, replica.ErrTooFewCopies) {
				err = cli.Hint(err, `Uploads need enough services that run with --uploads and have room; "sluice ls --tracker ADDR --nodes" lists those that have joined.`)
			}
			if report == nil {
				return err
			}
			return errors.Join(err, out.Print(report, report.Print))
		})
	}
	return cmd
}
