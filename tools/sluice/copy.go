package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

type copyResult struct {
	Outputs int   `json:"outputs"`
	Bytes   int64 `json:"bytes"`
	Skipped int   `json:"skipped"`
	Retired bool  `json:"retired"`
}

func copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy [APP[/SHUFFLE[/MAP.ATTEMPT]]] --from ADDR --dir DIR --tracker ADDR",
		Short: "Copy another node's outputs to this host's service",
		Long: `Copy pulls outputs from another node into the directory of this host's service,
verifies them, and registers them as further copies, which readers turn to when
the first fails. It is safe to repeat. It skips Spark's outputs, and those that
the tracker does not have.`,
		Example: `  sluice copy --from node4:7337 --retire --dir /var/lib/sluice --addr node5:7337 --tracker head:7338
  sluice copy etl/1 --from node4:7337 --dir /var/lib/sluice --addr node5:7337 --tracker head:7338`,
		Args: cli.Args("[NAME]"),
	}
	flags := cmd.Flags()
	from := flags.String("from", "", "`host:port` of the node to copy from")
	retire := flags.Bool("retire", false, "once all is copied, have the tracker forget that node; --from must be as it was registered")
	store := newStoreFlags(flags, "the `directory` of this host's service; repeat for each of its disks")
	c := newClient(cmd, "`host:port` at which readers reach this host's service (default "+defaultServiceAddr+")", "`host:port` of the tracker")
	out := cli.NewOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scope, err := parse(parseScope, append(args, "")[0])
		if err != nil {
			return err
		}
		to, err := c.service()
		if err != nil {
			return err
		}
		_, narrow := scope.Shuffle()
		switch {
		case *from == "" || len(store.Dirs) == 0 || c.trackerAddr == "":
			return cli.Usagef("--from, --dir and --tracker are all needed")
		case *from == to:
			return cli.Usagef("--from and --addr are the same service")
		case *retire && narrow:
			return cli.Usagef("--retire forgets all that the node holds of an app, so it needs a whole app or no name")
		}
		if err := cli.CheckAddr("--from", *from); err != nil {
			return err
		}
		ctx := cmd.Context()
		return c.run(func() error {
			result, err := c.copy(ctx, store, *from, to, scope, *retire)
			if err != nil && result.Outputs == 0 {
				return err
			}
			return errors.Join(err, out.Print(result, result.print))
		})
	}
	return cmd
}

func (r copyResult) print(w io.Writer) {
	fmt.Fprintf(w, "copied %s, %s\n", count(r.Outputs, "output"), cli.FormatSize(r.Bytes))
	if r.Skipped > 0 {
		fmt.Fprintf(w, "skipped %s: Spark's, or unknown to the tracker\n", count(r.Skipped, "output"))
	}
	if r.Retired {
		fmt.Fprintln(w, "the tracker sends no more readers to that node")
	}
}

// copy runs a node that writes for the service at to, and itself serves nothing.
func (c *client) copy(ctx context.Context, store *storeFlags, from, to string, scope shuffle.Scope, retire bool) (copyResult, error) {
	node, err := sluice.Start(ctx, sluice.Options{
		Advertise: to, Executor: to, Service: true, Tracker: c.trackerAddr, TrackerClient: c.trackerOptions(),
		Store: store.options(), Fetcher: c.options, Engine: engine.Options{NoNative: true, Portable: true},
	})
	if err != nil {
		return copyResult{}, blameFlags(err)
	}
	defer node.Close()
	if err := c.probe(ctx, node.Store(), from, to, scope); err != nil {
		return copyResult{}, err
	}
	// Maps may commit on that node meanwhile, so it can take several rounds.
	const rounds = 10
	for round := 1; ; round++ {
		copied, err := node.Copy(ctx, from, scope)
		result := copyResult{Outputs: copied.Outputs, Bytes: copied.Bytes, Skipped: copied.Skipped}
		if err != nil || !retire {
			return result, err
		}
		err = c.retire(ctx, from, scope, copied.Outputs)
		result.Retired = err == nil
		if !errors.Is(err, shuffle.ErrExists) {
			return result, err
		}
		if round == rounds {
			return result, cli.Hint(err, "Stop the maps that write on that node, and repeat this. If it has lost those outputs, forget them with \"sluice rm\".")
		}
	}
}

// retire has the tracker forget the node at from, unless it holds an only copy.
func (c *client) retire(ctx context.Context, from string, scope shuffle.Scope, copied int) error {
	app, _ := scope.App()
	forgotten, err := c.tracker.Retire(ctx, app, from)
	if errors.Is(err, shuffle.ErrUnsupported) { // An older tracker cannot check for only copies.
		forgotten, err = c.tracker.RemoveHost(ctx, app, from)
	}
	if err == nil && forgotten == 0 && copied > 0 {
		return cli.Hint(fmt.Errorf("the tracker has no output at %s to forget", from),
			`Unless that node was retired before, spell --from as "sluice ls APP/SHUFFLE --tracker ADDR" does.`)
	}
	return err
}

// probe commits an empty output and asks both services for it, so that no copy is
// registered at an address that cannot serve it, or is the very file it copies.
func (c *client) probe(ctx context.Context, store *blockstore.Store, from, to string, scope shuffle.Scope) error {
	app, _ := scope.App()
	id := shuffle.ID{App: cmp.Or(app, c.options.Key.App(), "sluice-probe"), Shuffle: math.MaxInt32}.Output(0, rand.Int64())
	writer, err := store.Create(ctx, id, blockstore.WriterOptions{Partitions: 1, InOrder: true})
	if err != nil {
		return err
	}
	commit, err := writer.Commit(ctx)
	if err != nil {
		return err
	}
	if err = c.checkServed(ctx, to, id, commit.Status.Content); err == nil {
		err = c.checkApart(ctx, from, id)
	}
	_, left := store.Remove(context.WithoutCancel(ctx), shuffle.OutputScope(id))
	return errors.Join(err, left)
}

// checkApart makes sure that the node at from lacks what was just committed in --dir.
func (c *client) checkApart(ctx context.Context, from string, id shuffle.OutputID) error {
	for _, err := range c.fetcher.List(ctx, from, shuffle.OutputScope(id)) {
		return cmp.Or(err, cli.Hint(fmt.Errorf("the node at %s serves this --dir too, so nothing would be copied", from),
			"Run this on the host that is to hold the copies, with the --dir and --addr of its service."))
	}
	return nil
}
