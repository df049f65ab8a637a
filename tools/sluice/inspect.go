package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/inspect"
)

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect FILE...",
		Short: "Explain and verify a map output on disk, Sluice's or Spark's",
		Long: `Inspect reads every byte of one map output, and fails if any partition is
damaged. Name its .index or its .data file. Spark spreads an output's files over
its disks, so name any that lie on another disk too.`,
		Example: `  sluice inspect /var/lib/sluice/etl/shuffle_0/shuffle_0_3_0.index
  sluice inspect --all /mnt/spark/blockmgr-*/*/shuffle_2_17_0.*`,
		Args: cli.Args("FILE..."),
	}
	all := cmd.Flags().Bool("all", false, "list every partition, not only the damaged ones")
	out := cli.NewOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		report, err := inspect.Output(cmd.Context(), paths)
		if err != nil {
			return err
		}
		if err := out.Print(report, func(w io.Writer) { describeOutput(w, report); listBlocks(w, report, *all) }); err != nil {
			return err
		}
		return cli.Hint(report.Err(), "Run the map again, and check the disk.")
	}
	return cmd
}

func describeOutput(w io.Writer, r *inspect.Report) {
	empty, largest := 0, 0
	for p, block := range r.Blocks {
		if block.Length == 0 {
			empty++
		}
		if block.Length > r.Blocks[largest].Length {
			largest = p
		}
	}
	fmt.Fprintf(w, "format\t%s\n", r.Format)
	fmt.Fprintf(w, "index\t%s\n", r.Index)
	fmt.Fprintf(w, "data\t%s (%s)\n", cmp.Or(r.Data, "none"), cli.FormatSize(r.FileBytes))
	if r.Content != "" {
		fmt.Fprintf(w, "content id\t%s\n", r.Content)
	}
	if len(r.Metadata) > 0 {
		fmt.Fprintf(w, "metadata\t%.60q (%s)\n", r.Metadata, cli.FormatSize(int64(len(r.Metadata))))
	}
	fmt.Fprintf(w, "partitions\t%d, of which %d empty\n", len(r.Blocks), empty)
	if r.Bytes > 0 {
		fmt.Fprintf(w, "largest\tpartition %d (%s)\n", largest, cli.FormatSize(r.Blocks[largest].Length))
	}
	switch {
	case r.Err() != nil:
		fmt.Fprintln(w, "verdict\tDAMAGED")
	case r.Checksums == "":
		fmt.Fprintln(w, "verdict\tthe lengths agree; no checksum file was found, so the bytes are unchecked")
	default:
		fmt.Fprintf(w, "verdict\tsound: every %s checksum matches\n", r.Checksums)
	}
}

func listBlocks(w io.Writer, r *inspect.Report, all bool) {
	if all || len(r.Damaged) > 0 {
		fmt.Fprintln(w, "\nPARTITION\tOFFSET\tLENGTH\tSTATE")
	}
	for p, block := range r.Blocks {
		state := "ok"
		if _, damaged := slices.BinarySearch(r.Damaged, p); damaged {
			state = "bad checksum"
			if block.Offset+block.Length > r.FileBytes {
				state = "cut short"
			}
		} else if !all {
			continue
		}
		fmt.Fprintf(w, "%d\t%d\t%d\t%s\n", p, block.Offset, block.Length, state)
	}
}
