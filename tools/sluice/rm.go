package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tracker"
)

type removal struct {
	Name     string `json:"name"`
	Outputs  int    `json:"outputs"`  // deleted by services
	Shuffles int    `json:"shuffles"` // forgotten by the tracker
}

func rmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm APP[/SHUFFLE[/MAP.ATTEMPT]]...",
		Short: "Remove apps, shuffles or outputs, Spark's too",
		Long: `Rm has services delete outputs. With --tracker, the tracker forgets them too, and
every service that it knows to hold one is asked.

Readers of a removed app or shuffle are told so, and its name stays taken for the
tracker's --tombstone-ttl, or with no tracker the services'. Removing what is not
there is no error.`,
		Example: `  sluice rm etl/1 --tracker head:7338
  sluice rm app-20260101120000-0001 --addr node1:7337,node2:7337`,
		Args: cli.Args("NAME..."),
	}
	c := newClient(cmd, serviceListUsage, "`host:port` of the tracker")
	out := cli.NewOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scopes := make([]shuffle.Scope, len(args))
		for i, arg := range args {
			// It is what "etl/$n" becomes when n is unset.
			if strings.HasSuffix(arg, "/") {
				return cli.Usagef("%q ends with a slash: add the number, or drop the slash to remove all of it", arg)
			}
			var err error
			if scopes[i], err = parse(shuffle.ParseScope, arg); err != nil {
				return err
			}
			if _, named := scopes[i].App(); !named {
				return cli.Usagef("a name is empty")
			}
		}
		return c.run(func() (failures error) {
			removals := []removal{}
			for _, scope := range scopes {
				removed, err := c.remove(cmd.Context(), scope)
				if failures = errors.Join(failures, err); err == nil || removed.Outputs+removed.Shuffles > 0 {
					removals = append(removals, removed)
				}
			}
			return errors.Join(failures, out.Print(removals, func(w io.Writer) {
				for _, r := range removals {
					if fmt.Fprintf(w, "%s: deleted %s", r.Name, count(r.Outputs, "output")); r.Shuffles > 0 {
						fmt.Fprintf(w, "; the tracker forgot %s", count(r.Shuffles, "shuffle"))
					}
					fmt.Fprintln(w)
				}
			}))
		})
	}
	return cmd
}

// remove tells the tracker first, so that no reader is sent to files that are going.
func (c *client) remove(ctx context.Context, scope shuffle.Scope) (removed removal, err error) {
	removed.Name = scope.String()
	shuffles, err := c.tracked(ctx, scope)
	if err != nil {
		return removed, err
	}
	addrs, err := c.holders(ctx, shuffles)
	if err != nil {
		return removed, err
	}
	if output, single := scope.Output(); single && len(shuffles) > 0 && output.Map < shuffles[0].Maps {
		err = c.forgetOutput(ctx, output)
	} else if !single && c.tracker != nil {
		if id, ok := scope.Shuffle(); ok {
			err = c.tracker.RemoveShuffle(ctx, id)
		} else {
			err = c.tracker.RemoveApp(ctx, removed.Name)
		}
		if err == nil {
			removed.Shuffles = len(shuffles)
		}
	}
	if err != nil {
		return removed, err
	}

	counts, failures := make([]int, len(addrs)), make([]error, len(addrs))
	var group errgroup.Group
	group.SetLimit(64)
	for i, addr := range addrs {
		group.Go(func() error {
			if counts[i], failures[i] = c.fetcher.Remove(ctx, addr, scope); failures[i] != nil && c.tracker != nil {
				failures[i] = cli.Hint(failures[i], "The tracker has forgotten it, so repeat this with --addr for each service that failed, unless it runs with --join.")
			}
			return nil
		})
	}
	_ = group.Wait()
	for _, n := range counts {
		removed.Outputs += n
	}
	return removed, errors.Join(failures...)
}

// forgetOutput removes every copy of one attempt from the tracker.
func (c *client) forgetOutput(ctx context.Context, id shuffle.OutputID) error {
	found, err := c.tracker.Lookup(ctx, tracker.Query{
		Shuffle: id.ID, Partitions: shuffle.Partition(0),
		Maps: &shuffle.Range{Start: id.Map, End: id.Map + 1}, Pinned: map[int]int64{id.Map: id.Attempt},
	})
	if _, missing := errors.AsType[*shuffle.MissingError](err); missing {
		return nil
	} else if err != nil {
		return err
	}
	for _, location := range found.Sources[0].Locations {
		if _, err := c.tracker.RemoveOutput(ctx, id, location, 0); err != nil {
			return err
		}
	}
	return nil
}
