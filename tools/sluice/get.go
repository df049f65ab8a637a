package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/whole"
	"github.com/sluice-shuffle/sluice/tracker"
)

func getCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get APP/SHUFFLE[/MAP[.ATTEMPT]] PARTITION[-LAST]",
		Short: "Fetch a partition from every map, or from one",
		Long: `Get writes the blocks of a partition back to back, in the order of their maps.
A whole shuffle needs --tracker; one map's output comes from the service at --addr.

Nothing is written until every byte has arrived and passed its checksum, so a
failure leaves no partial output.

With --follow it fetches each map's blocks as soon as that map is done, and with
--stream too it writes them in that order. It reports to the tracker a map that it
finds lost, and waits for that map to be put again.`,
		Example: `  sluice get etl/1 3 --tracker head:7338 --wait | sort | uniq -c
  sluice get etl/1 3 --tracker head:7338 --follow --stream | grep ERROR
  sluice get etl/1 0-7 --tracker head:7338 --out all.txt
  sluice get etl/0/2 1 --addr node4:7337`,
		Args: cli.Args("APP/SHUFFLE", "PARTITION"),
	}
	flags := cmd.Flags()
	path := flags.StringP("out", "o", "-", "`file` to write or replace; - is standard output")
	wait := flags.Bool("wait", false, "wait until every map of the shuffle is done")
	follow := flags.Bool("follow", false, "start at once, and fetch from each map when it is done")
	stream := flags.Bool("stream", false, "write to standard output as blocks arrive, with no temporary file; check the exit code")
	c := newClient(cmd, "`host:port` of the service that holds one map's output (default "+defaultServiceAddr+")", "`host:port` of the tracker")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		scope, err := parse(shuffle.ParseScope, args[0])
		if err != nil {
			return err
		}
		partitions, err := parse(parsePartitions, args[1])
		if err != nil {
			return err
		}
		id, isShuffle := scope.Shuffle()
		_, isOutput := scope.Output()
		switch {
		case !isShuffle:
			return cli.Usagef("%q is not of the form APP/SHUFFLE", args[0])
		case !isOutput && c.trackerAddr == "":
			return cli.Usagef("--tracker is missing: only it knows every map of a shuffle")
		case isOutput && *wait:
			return cli.Usagef("--wait is for a whole shuffle, not one map")
		case isOutput && *follow:
			return cli.Usagef("--follow is for a whole shuffle, not one map")
		case *wait && *follow:
			return cli.Usagef("--wait and --follow exclude each other: one starts after the last map, the other before")
		case *path == "":
			return cli.Usagef("--out is empty: name a file, or - for standard output")
		case *stream && *path != "-":
			return cli.Usagef("--stream is for standard output, not --out")
		}
		ctx, fail := context.WithCancelCause(cmd.Context())
		defer fail(nil)
		return c.run(func() (err error) {
			request := fetcher.Request{Shuffle: id, Partitions: partitions, ReadOptions: fetcher.ReadOptions{InOrder: !*follow, Spread: true}}
			if *follow {
				err = c.follow(ctx, &request, fail)
			} else {
				err = c.locate(ctx, &request, scope, *wait)
			}
			if err == nil {
				err = c.deliver(ctx, request, *path, *stream, cmd.OutOrStdout())
			}
			if err != nil && ctx.Err() != nil && cmd.Context().Err() == nil {
				return context.Cause(ctx)
			}
			return err
		})
	}
	return cmd
}

func (c *client) deliver(ctx context.Context, request fetcher.Request, path string, stream bool, stdout io.Writer) error {
	if stream {
		return cli.Interruptibly(ctx, func() error { return c.stream(ctx, request, stdout) })
	}
	return whole.Write(ctx, path, stdout, func(file *os.File) error {
		_, err := c.fetcher.FetchTo(ctx, request, file)
		return err
	})
}

// parsePartitions reads "3" or "3-7", which includes 7.
func parsePartitions(text string) (shuffle.Range, error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.Atoi(from)
	last, err2 := strconv.Atoi(to)
	partitions := shuffle.Range{Start: first, End: last + 1}
	if errors.Join(err1, err2, partitions.Validate(shuffle.MaxPartitions)) != nil {
		return partitions, fmt.Errorf("%q is not a partition such as 3 or a range such as 3-7, below %d", text, shuffle.MaxPartitions)
	}
	return partitions, nil
}

// locate gives a request its sources.
func (c *client) locate(ctx context.Context, request *fetcher.Request, scope shuffle.Scope, wait bool) error {
	if output, ok := scope.Output(); ok {
		addr, err := c.service()
		request.Sources = []shuffle.Source{{Map: output.Map, Attempt: output.Attempt, Locations: []shuffle.Location{{Addr: addr}}}}
		return err
	}
	id, _ := scope.Shuffle()
	if wait {
		if err := c.tracker.Wait(ctx, id); err != nil {
			return err
		}
	}
	found, err := c.tracker.Lookup(ctx, tracker.Query{Shuffle: id, Partitions: request.Partitions})
	if errors.Is(err, shuffle.ErrNotRegistered) {
		return cli.Hint(err, "Put what is missing, or give --wait or --follow.")
	} else if err != nil {
		return err
	}
	request.Sources = found.Sources
	request.Locator = c.newLocator(request, found.Epoch)
	return nil
}

func (c *client) stream(ctx context.Context, request fetcher.Request, w io.Writer) error {
	read, err := c.fetcher.Fetch(ctx, request)
	if err != nil {
		return err
	}
	for block, err := range read.All(ctx) {
		if err == nil {
			_, err = block.WriteTo(w)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
