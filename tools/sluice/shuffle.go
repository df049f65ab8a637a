package main

import (
	"errors"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/lines"
)

const (
	maxShuffleNodes  = 64
	maxShuffleParts  = 100_000 // their names have five digits
	minShuffleMemory = 1 << 20
	maxShuffleMemory = 1 << 50
)

func shuffleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shuffle --out DIR PATH...",
		Short: "Group, count or sort the lines of files by key",
		Long: `Shuffle starts nodes on loopback and moves the lines of files between them, so
that all lines with the same key end up in one of DIR/part-00000, part-00001...

A line's key is the text before its first tab, or else the whole line. A line
ending (LF or CRLF) or a leading BOM is no part of it. Lines pass unchanged, and
a last line without an ending gets one.

A PATH is a file, a folder, or - for standard input. DIR must be new or empty,
and the parts appear in it only once all of them are whole.`,
		Example: `  sluice shuffle --out parts logs/                     lines of one key, in one part
  sluice shuffle --count --memory 64MiB --out counts words.txt
  zcat big.tsv.gz | sluice shuffle --sort --compress zstd --out sorted -`,
		Args: cli.Args("PATH..."),
	}
	var opts lines.Options
	flags, out := cmd.Flags(), cli.NewOutput(cmd)
	flags.StringVar(&opts.Out, "out", "", "the `DIR` for the parts (required)")
	flags.IntVar(&opts.Nodes, "nodes", 3, "how many nodes to start")
	flags.IntVar(&opts.Partitions, "partitions", 8, "how many parts to write")
	flags.BoolVar(&opts.Count, "count", false, "write each key once, as key<TAB>count")
	flags.BoolVar(&opts.Sort, "sort", false, "make the parts, in order, sorted by key, bytewise")
	cli.SizeVar(flags, &opts.Memory, "memory", 256<<20, "the memory for data in the whole command; the rest goes to disk")
	flags.StringVar(&opts.TempDir, "temp-dir", "", "the `DIR` for blocks and spill files (default: the system's)")
	flags.BoolVar(&opts.Binary, "binary", false, "take any input as lines of bytes, even if it looks like UTF-16 or an archive")
	compress := &compressFlag{flags: flags, value: &opts.Compression}
	flags.VarPF(compress, "compress", "", "compress blocks in transit: none, lz4 or zstd").NoOptDefVal = "lz4"

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if opts.Paths, err = compress.takeValue(args, os.Args); err != nil {
			return err
		}
		if err := checkShuffleOptions(opts); err != nil {
			return err
		}
		limitHeap(opts.Memory)
		display := newShuffleDisplay(cmd.ErrOrStderr())
		opts.Stdin, opts.Stage, opts.Warn = cmd.InOrStdin(), display.stage, display.warn
		report, err := lines.Run(cmd.Context(), opts)
		display.close()
		if err != nil {
			return shuffleHint(err)
		}
		return cli.Hint(printShuffleReport(out, opts.Out, report), "The parts in %q are whole; only the report is lost.", opts.Out)
	}
	return cmd
}

func checkShuffleOptions(opts lines.Options) error {
	switch {
	case len(opts.Paths) == 0:
		return cli.Usagef("PATH is missing")
	case opts.Out == "":
		return cli.Usagef("--out is missing: name a new folder for the parts")
	case opts.Out == "-":
		return cli.Usagef("--out names a folder; the parts cannot go to standard output")
	case opts.Nodes < 1 || opts.Nodes > maxShuffleNodes:
		return cli.Usagef("--nodes is %d; it must be from 1 to %d", opts.Nodes, maxShuffleNodes)
	case opts.Partitions < 1 || opts.Partitions > maxShuffleParts:
		return cli.Usagef("--partitions is %d; it must be from 1 to %d", opts.Partitions, maxShuffleParts)
	case opts.Memory < minShuffleMemory || opts.Memory > maxShuffleMemory:
		return cli.Usagef("--memory is %s; it must be from 1MiB to 1PiB, such as 64MiB", cli.FormatSize(opts.Memory))
	}
	return nil
}

// limitHeap keeps garbage from doubling the memory that the user granted.
func limitHeap(memory int64) {
	const program = 32 << 20 // the runtime, the nodes and the compressors
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memory + memory/16 + program)
	}
}

func shuffleHint(err error) error {
	_, input := errors.AsType[*lines.InputError](err)
	_, temp := errors.AsType[*lines.TempError](err)
	switch {
	case errors.Is(err, lines.ErrExists):
		return cli.Hint(err, "Nothing was overwritten. Give --out a new folder, or remove this one first.")
	case errors.Is(err, lines.ErrWideText):
		return cli.Hint(err, "Convert it to UTF-8, as in 'iconv -f UTF-16 -t UTF-8 FILE', or pass --binary to split it all the same.")
	case errors.Is(err, shuffle.ErrNoSpace) || errors.Is(err, syscall.ENOSPC):
		return cli.Hint(err, "Free some space, put --temp-dir or --out on a larger disk, or try --compress.")
	case temp:
		return cli.Hint(err, "Give --temp-dir a folder that you can write to.")
	case input && errors.Is(err, fs.ErrNotExist):
		return cli.Hint(err, "Check the name, and that it is not a broken link.")
	case input && errors.Is(err, fs.ErrPermission):
		return cli.Hint(err, "Make it readable, or leave it out.")
	case input:
		return cli.Hint(err, "Mend that input or leave it out, and run the command again.")
	case errors.Is(err, syscall.EMFILE):
		return cli.Hint(err, "Use fewer --nodes, or raise the limit with 'ulimit -n'.")
	case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EROFS):
		return cli.Hint(err, "Give --out a folder that you can write to.")
	}
	return err
}

// compressFlag takes "--compress", "--compress=zstd" and "--compress zstd". To
// the flag parser, the value in the last form is one more argument.
type compressFlag struct {
	flags *pflag.FlagSet
	value *records.Compression
	next  []int // for each use of the flag, the index of the argument after it
}

func (f *compressFlag) Type() string   { return "method" }
func (f *compressFlag) String() string { return f.value.String() }

func (f *compressFlag) Set(text string) (err error) {
	if *f.value, err = records.ParseCompression(text); err != nil {
		return errors.New("choose none, lz4 or zstd")
	}
	f.next = append(f.next, f.flags.NArg())
	return nil
}

// takeValue returns args without the flag's value, if that is among them.
func (f *compressFlag) takeValue(args, commandLine []string) ([]string, error) {
	bare := slices.Index(commandLine, "--compress")
	switch {
	case len(f.next) > 1:
		return nil, cli.Usagef("--compress is given more than once")
	case bare < 0 || len(f.next) == 0 || f.next[0] >= len(args) || bare+1 == len(commandLine) || commandLine[bare+1] != args[f.next[0]]:
		return args, nil
	}
	at := f.next[0]
	if method, err := records.ParseCompression(args[at]); err == nil {
		*f.value = method
		return slices.Delete(slices.Clone(args), at, at+1), nil
	}
	if _, err := os.Lstat(args[at]); errors.Is(err, fs.ErrNotExist) && args[at] != "-" && len(args) > 1 {
		return nil, cli.Usagef("%q after --compress is neither a file nor one of none, lz4 and zstd", args[at])
	}
	return args, nil
}
