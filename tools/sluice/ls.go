package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// A listing is what "ls" prints.
type listing struct {
	Tracked []trackedShuffle `json:"tracked"`
	Stored  []storedEntry    `json:"stored"`
}

type trackedShuffle struct {
	Name       string    `json:"name"`
	Maps       int       `json:"maps"`
	Done       int       `json:"done"`
	Partitions int       `json:"partitions"`
	Bytes      int64     `json:"estimated_bytes"`
	Registered time.Time `json:"registered"`
}

// A storedEntry is one output, or all of one shuffle at one service.
type storedEntry struct {
	Name       string    `json:"name"`
	Addr       string    `json:"addr"`
	Format     string    `json:"format"`
	Outputs    int       `json:"outputs"`
	Partitions int       `json:"partitions"`
	Bytes      int64     `json:"bytes"`
	Modified   time.Time `json:"modified"`
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls [APP[/SHUFFLE[/MAP.ATTEMPT]]]",
		Short: "List shuffles and their outputs, Spark's too",
		Long: `Ls lists what services store, a line for each shuffle; name a shuffle to get a
line for each of its outputs. With --tracker it lists the registered shuffles and
their progress, and finds the services that hold a named one. With --nodes it
lists the nodes that have joined the tracker.`,
		Example: `  sluice ls
  sluice ls app-20260101120000-0001 --addr node4:7337
  sluice ls etl/1 --tracker head:7338 --json
  sluice ls --nodes --tracker head:7338`,
		Args: cli.Args("[NAME]"),
	}
	c := newClient(cmd, serviceListUsage, "`host:port` of a tracker to list")
	out := cli.NewOutput(cmd)
	nodes := cmd.Flags().Bool("nodes", false, "list the nodes that have joined --tracker, with their state and free space")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *nodes {
			if c.trackerAddr == "" || len(args) > 0 {
				return cli.Usagef("--nodes needs --tracker, and takes no name")
			}
			return c.run(func() error { return c.listNodes(cmd.Context(), out) })
		}
		scope, err := parse(parseScope, append(args, "")[0])
		if err != nil {
			return err
		}
		return c.run(func() error {
			list, err := c.list(cmd.Context(), scope)
			if err != nil {
				return err
			}
			return out.Print(list, list.print)
		})
	}
	return cmd
}

func (c *client) list(ctx context.Context, scope shuffle.Scope) (*listing, error) {
	list := &listing{Tracked: []trackedShuffle{}, Stored: []storedEntry{}}
	infos, err := c.tracked(ctx, scope)
	if err != nil {
		return nil, err
	}
	for _, info := range infos {
		list.Tracked = append(list.Tracked, trackedShuffle{info.ID.String(), info.Maps, info.Done, info.Partitions, info.Bytes, info.Registered})
	}
	_, eachOutput := scope.Shuffle()
	if !eachOutput {
		infos = nil
	}
	addrs, err := c.holders(ctx, infos)
	if err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		for output, err := range c.fetcher.List(ctx, addr, scope) {
			if err != nil {
				return nil, err
			}
			list.add(addr, output, eachOutput)
		}
	}
	return list, nil
}

// add relies on a service's outputs coming in order.
func (l *listing) add(addr string, output shuffle.OutputInfo, eachOutput bool) {
	entry := storedEntry{Name: output.ID.ID.String(), Addr: addr, Format: "sluice"}
	if eachOutput {
		entry.Name = output.ID.String()
	}
	if output.Spark {
		entry.Format = "spark"
	}
	if n := len(l.Stored); n == 0 || l.Stored[n-1].Name != entry.Name || l.Stored[n-1].Addr != addr || l.Stored[n-1].Format != entry.Format {
		l.Stored = append(l.Stored, entry)
	}
	sum := &l.Stored[len(l.Stored)-1]
	sum.Outputs, sum.Bytes, sum.Partitions = sum.Outputs+1, sum.Bytes+output.Bytes, max(sum.Partitions, output.Partitions)
	if output.Modified.After(sum.Modified) {
		sum.Modified = output.Modified
	}
}

func (l *listing) print(w io.Writer) {
	if len(l.Tracked) > 0 {
		fmt.Fprintln(w, "SHUFFLE\tMAPS DONE\tPARTITIONS\tABOUT\tREGISTERED")
	}
	for _, s := range l.Tracked {
		fmt.Fprintf(w, "%s\t%d/%d\t%d\t%s\t%s\n", s.Name, s.Done, s.Maps, s.Partitions, cli.FormatSize(s.Bytes), s.Registered.Local().Format(time.DateTime))
	}
	if len(l.Stored) == 0 {
		return
	}
	if len(l.Tracked) > 0 {
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, "NAME\tFORMAT\tOUTPUTS\tPARTITIONS\tSIZE\tMODIFIED\tSERVICE")
	for _, e := range l.Stored {
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%s\t%s\t%s\n", e.Name, e.Format, e.Outputs, e.Partitions, cli.FormatSize(e.Bytes), e.Modified.Local().Format(time.DateTime), e.Addr)
	}
}
