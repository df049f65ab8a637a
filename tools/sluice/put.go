package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/member"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/uploader"
)

// A put is the "put" command.
type put struct {
	*client
	cmd        *cobra.Command
	store      *storeFlags
	out        *cli.Output
	maps       int
	partitions int
	memory     int64
	copies     int

	id     shuffle.OutputID
	paths  []string
	byLine bool
	sender replica.Sender
}

func putCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "put APP/SHUFFLE/MAP[.ATTEMPT] FILE...",
		Short: "Commit files as the output of one map",
		Long: `Put commits one map output, and tells the tracker. With --dir it writes in the
directory of this host's service. Without, it uploads to services that were started
with --uploads: those of --addr, or else those that --tracker picks.

Each FILE becomes one partition, byte for byte; - is standard input.
With --partitions, the lines of all FILEs are spread by key, as in "sluice shuffle".

The output appears whole or not at all. Repeating a put is safe; other bytes under
the same name are refused.`,
		Example: `  sluice put etl/0/0 part-0 part-1 part-2 --dir /var/lib/sluice
  sluice put etl/0/1 part-0 part-1 part-2 --maps 2 --copies 2 --tracker head:7338
  zcat day1.gz | sluice put etl/1/0 - --partitions 8 --maps 31 \
      --dir /var/lib/sluice --addr $(hostname):7337 --tracker head:7338`,
		Args: cli.Args("APP/SHUFFLE/MAP", "FILE..."),
	}
	p, flags := &put{cmd: cmd}, cmd.Flags()
	flags.IntVar(&p.partitions, "partitions", 0, "spread lines over this many partitions by key (default: one partition for each FILE)")
	flags.IntVar(&p.maps, "maps", 0, "how many maps the shuffle has; registers it if the tracker has not heard of it")
	flags.IntVar(&p.copies, "copies", 1, "how many services must have the output")
	cli.SizeVar(flags, &p.memory, "memory", 32<<20, "buffers for --partitions, beyond which lines spill to --dir, or to a temporary directory")
	p.store = newStoreFlags(flags, "the service's `directory`; repeat for each of its disks (default: upload)")
	p.client = newClient(cmd, "`host:port` at which readers reach the service; for uploads, one or several to choose from (default "+defaultServiceAddr+")", "`host:port` of the tracker to tell")
	p.out = cli.NewOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if p.id, err = parse(shuffle.ParseOutputID, args[0]); err != nil {
			return err
		}
		p.paths, p.byLine = args[1:], p.partitions > 0
		p.partitions = cmp.Or(p.partitions, len(p.paths))
		switch {
		case p.copies < 1 || p.copies > replica.MaxCopies:
			return cli.Usagef("--copies can be 1 to %d", replica.MaxCopies)
		case p.copies > 1 && len(p.store.Dirs) > 0 && p.trackerAddr == "":
			return cli.Usagef("--copies with --dir needs --tracker, to pick the other services")
		case slices.Contains(p.paths[slices.Index(p.paths, "-")+1:], "-"):
			return cli.Usagef("standard input can be read only once")
		case p.partitions > shuffle.MaxPartitions || p.maps > shuffle.MaxMaps:
			return cli.Usagef("a shuffle has at most %d maps and %d partitions", shuffle.MaxMaps, shuffle.MaxPartitions)
		case p.maps > 0 && p.trackerAddr == "":
			return cli.Usagef("--maps needs --tracker")
		case p.maps > 0 && p.id.Map >= p.maps:
			return cli.Usagef("maps count from 0, so a shuffle of %d has no map %d", p.maps, p.id.Map)
		}
		return p.run(func() error { return p.put(cmd.Context()) })
	}
	return cmd
}

func (p *put) put(ctx context.Context) error {
	for _, path := range p.paths {
		if info, err := os.Stat(path); path != "-" && err != nil {
			return err
		} else if path != "-" && info.IsDir() {
			return fmt.Errorf("%s is a directory; name the files in it", path)
		}
	}
	o := p.options
	uploads, err := uploader.New(uploader.Options{Key: o.Key, TLS: o.TLS, Timeout: o.Timeout})
	if err != nil {
		return blameFlags(err)
	}
	defer uploads.Close()
	p.sender = replica.Sender{Tracker: p.tracker, Uploader: uploads, Patience: time.Duration(max(o.Retries, 0)) * o.RetryWait}
	if len(p.store.Dirs) == 0 {
		return p.upload(ctx)
	}
	return p.putInDir(ctx)
}

func (p *put) putInDir(ctx context.Context) error {
	addr, err := p.service()
	if err != nil {
		return err
	}
	if err := member.CheckAdvertised(addr); err != nil && p.tracker != nil {
		return cli.Usagef("--addr: %w", err)
	}
	store, err := p.store.open(ctx)
	if err != nil {
		return err
	}
	defer store.Close()
	writer, err := p.create(ctx, store, replica.ServiceAt(addr))
	if err != nil {
		return err
	}
	defer writer.Abort() //nolint:errcheck // what it cannot delete, the store sweeps

	// The tracker hears of the shuffle only once the store has agreed to the flags.
	var epoch uint64
	if p.tracker != nil {
		if epoch, err = p.join(ctx); err != nil {
			return err
		}
	}
	commit, err := p.commit(ctx, store, writer)
	if err != nil {
		return err
	}
	if commit.Status.Epoch = epoch; p.tracker != nil {
		job := &replica.Job{ID: p.id, Epoch: epoch, Stored: []shuffle.Location{commit.Status.Location}}
		err := p.register(ctx, store, commit.Status, job)
		if commit.First && !job.Registered && (errors.Is(err, shuffle.ErrLost) || errors.Is(err, shuffle.ErrRemoved)) {
			// Left in place, the refused output would keep its name from the next put.
			err = errors.Join(err, store.Discard(ctx, []shuffle.OutputInfo{{ID: p.id, Content: commit.Status.Content}}))
		}
		if err != nil {
			return err
		}
	}
	return p.print(commit.Status.Content, commit.Lengths, nil)
}

// print reports the result. uploadedTo is empty for a put in --dir.
func (p *put) print(content shuffle.ContentID, lengths []int64, uploadedTo []string) error {
	var total int64
	for _, n := range lengths {
		total += n
	}
	result := map[string]any{"output": p.id.String(), "content_id": content.String(), "bytes": total, "lengths": lengths}
	var where string
	if len(uploadedTo) > 0 {
		result["addresses"], where = uploadedTo, " at "+strings.Join(uploadedTo, ", ")
	}
	return p.out.Print(result, func(w io.Writer) {
		fmt.Fprintf(w, "committed %v: %s in %s%s\n", p.id, cli.FormatSize(total), count(p.partitions, "partition"), where)
	})
}

// create begins the output, also under a name that the store still has a tombstone
// for but the tracker has freed.
func (p *put) create(ctx context.Context, store *blockstore.Store, location shuffle.Location) (writer *blockstore.Writer, err error) {
	begin := func() (err error) {
		writer, err = store.Create(ctx, p.id, blockstore.WriterOptions{Partitions: p.partitions, InOrder: !p.byLine, MaxBytes: p.memory, Location: location})
		return blameFlags(err)
	}
	err = begin()
	if p.tracker == nil || !errors.Is(err, shuffle.ErrRemoved) {
		return writer, err
	}
	// If only the store has removed the name, the tracker is not to hear of it.
	if _, state := p.tracker.Describe(ctx, p.id.ID); errors.Is(state, shuffle.ErrNotRegistered) {
		return nil, err
	}
	if _, err := p.join(ctx); err != nil {
		return nil, err
	}
	err = member.Begin(ctx, p.tracker, store, p.id.ID, begin)
	return writer, err
}

// join registers the shuffle if need be, checks that this output fits it, and
// returns the tracker's epoch.
func (p *put) join(ctx context.Context) (uint64, error) {
	if p.maps > 0 {
		if err := p.tracker.Register(ctx, p.id.ID, p.maps, p.partitions); err != nil && !errors.Is(err, shuffle.ErrExists) {
			return 0, err
		}
	}
	info, err := p.tracker.Describe(ctx, p.id.ID)
	if errors.Is(err, shuffle.ErrNotRegistered) {
		return 0, cli.Hint(err, "Give --maps to register it.")
	} else if err != nil {
		return 0, err
	}
	if p.partitions != info.Partitions || p.id.Map >= info.Maps || p.maps > 0 && p.maps != info.Maps {
		return 0, cli.Hint(fmt.Errorf("shuffle %v is registered with %s and %s, which this put of map %d with %s does not fit",
			info.ID, count(info.Maps, "map"), count(info.Partitions, "partition"), p.id.Map, count(p.partitions, "partition")),
			"Give every put the same --maps and as many partitions; /dev/null is an empty one.")
	}
	return info.Epoch, nil
}

func (p *put) commit(ctx context.Context, store *blockstore.Store, writer *blockstore.Writer) (commit blockstore.Commit, err error) {
	sums, err := p.write(ctx, writer)
	if err != nil {
		return commit, err
	}
	if commit, err = writer.Commit(ctx); err != nil || commit.First {
		return commit, err
	}
	return commit, p.compare(ctx, store, sums)
}

// compare checks that an earlier commit of this name holds the bytes just read.
func (p *put) compare(ctx context.Context, store *blockstore.Store, sums []hash.Hash32) error {
	file, index, err := store.Open(ctx, p.id)
	if err != nil {
		return err
	}
	defer file.Close()
	same := len(index.Blocks) == len(sums)
	for i := 0; same && i < len(sums); i++ {
		stored := crc32.NewIEEE()
		if _, err := io.Copy(stored, io.NewSectionReader(file, index.Blocks[i].Offset, index.Blocks[i].Length)); err != nil {
			return err
		}
		same = stored.Sum32() == sums[i].Sum32()
	}
	if same {
		return nil
	}
	return p.otherBytes()
}

func (p *put) otherBytes() error {
	return cli.Hint(shuffle.ErrExists.Errorf("output %v was committed before with other bytes, which stay", p.id),
		"To replace it, first run \"sluice rm %v\".", p.id)
}

// register tells the tracker, once it is sure that readers would find the output,
// and makes the other copies.
func (p *put) register(ctx context.Context, store *blockstore.Store, status shuffle.MapStatus, job *replica.Job) (err error) {
	if err := p.checkServed(ctx, status.Location.Addr, p.id, status.Content); err != nil {
		return err
	}
	if p.copies == 1 {
		added, err := p.tracker.Add(ctx, p.id.ID, status)
		if err != nil || added.Ignored || !added.Draining {
			return p.explain(added, err)
		}
		job.Registered = true
	}
	if job.File, job.Index, err = store.Open(ctx, p.id); err != nil {
		return err
	}
	defer job.File.Close()
	return p.explain(p.sender.Commit(ctx, job, p.copies))
}

// explain turns the tracker's answer into advice.
func (p *put) explain(added tracker.Added, err error) error {
	switch {
	case errors.Is(err, shuffle.ErrLost):
		return cli.Hint(shuffle.ErrLost.Errorf("the tracker refused %v: its shuffle was registered anew meanwhile", p.id), "Repeat this put if it belongs to the new run.")
	case errors.Is(err, replica.ErrTooFewCopies) && !errors.Is(err, shuffle.ErrUnauthorized):
		return cli.Hint(err, `Uploads need enough services that run with --uploads and have room; "sluice ls --tracker ADDR --nodes" lists those that have joined.`)
	case err != nil:
		return err
	case added.Ignored:
		return cli.Hint(shuffle.ErrLost.Errorf("the tracker ignored %v: its host or shuffle was removed meanwhile", p.id), "Repeat this put.")
	case added.Current != p.id.Attempt:
		p.cmd.PrintErrf("warning: readers get attempt %d of map %d while that lives; this one stands by\n", added.Current, p.id.Map)
	}
	return nil
}
