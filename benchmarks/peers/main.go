//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const nobody = 65534

type options struct {
	rows, cases, peers list
	rounds             int
	duration, warmup   time.Duration
	tune               bool
	linkMbit           float64
	user               int
	dir, sluice        string
	profile            string
	results, docs      string
	publish, rebuild   bool
	command            string
}

// A list is a flag of names. An empty one selects everything.
type list []string

func (l *list) String() string { return strings.Join(*l, ",") }

func (l *list) Set(text string) error {
	*l = append(*l, strings.Split(text, ",")...)
	return nil
}

func (l list) selects(name string) bool { return len(l) == 0 || slices.Contains(l, name) }

// expand checks the list against the known names. A word that is not itself a name
// is replaced by all the names that begin with it and a hyphen.
func (l *list) expand(kind string, known []string) error {
	var names list
	for _, word := range *l {
		matches := []string{word}
		if !slices.Contains(known, word) {
			matches = slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !strings.HasPrefix(name, word+"-") })
		}
		if len(matches) == 0 {
			return fmt.Errorf("there is no %s %q; choose from %s", kind, word, strings.Join(known, ", "))
		}
		names = append(names, matches...)
	}
	*l = names
	return nil
}

func main() {
	playRole()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if stop(); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func parse(args []string, stderr io.Writer) (*options, error) {
	o := &options{user: os.Geteuid(), command: strings.Join(append([]string{"go run -C benchmarks/peers ."}, args...), " ")}
	if o.user == 0 {
		o.user = nobody
	}
	rowNames, caseNames, peerNames := names()
	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Var(&o.rows, "rows", "run only these `rows`; disk stands for disk-*: "+strings.Join(rowNames, ", "))
	flags.Var(&o.cases, "cases", "run only these `cases`: "+strings.Join(caseNames, ", "))
	flags.Var(&o.peers, "peers", "run only these `peers`; spark stands for spark-*, and java for java-*: "+strings.Join(peerNames, ", "))
	flags.IntVar(&o.rounds, "rounds", 5, "turns of each peer in a case; the slow rows take at most 3")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "length of a turn")
	flags.DurationVar(&o.warmup, "warmup", 10*time.Second, "load that each JVM gets before it is measured")
	flags.BoolVar(&o.tune, "tune", true, "try each peer's settings and keep the fastest; if false, take its first")
	flags.Float64Var(&o.linkMbit, "link-mbit", 5000, "rate of the link, in Mbit/s")
	flags.IntVar(&o.user, "user", o.user, "`uid` of the servers")
	flags.StringVar(&o.dir, "dir", os.TempDir(), "`directory` on the disk to measure, with 5 GB free, which -user can reach")
	flags.StringVar(&o.sluice, "sluice", "", "the sluice `binary` (default: built from this checkout)")
	flags.StringVar(&o.profile, "profile", "", "write CPU profiles of Sluice's client and server, from an extra turn, to this `directory`")
	flags.StringVar(&o.results, "results", "", "JSON `file` in which to replace the cases that are run (default with -publish: DOCS/performance.json)")
	flags.BoolVar(&o.publish, "publish", false, "write all saved results into DOCS/performance.md and DOCS/performance.svg")
	flags.StringVar(&o.docs, "docs", filepath.Join("..", "..", "docs"), "the `directory` DOCS")
	flags.BoolVar(&o.rebuild, "rebuild", false, "measure nothing, and report the saved results")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if o.results == "" && (o.publish || o.rebuild) {
		o.results = filepath.Join(o.docs, "performance.json")
	}
	switch {
	case flags.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag", flags.Arg(0))
	case o.rounds < 1 || o.duration < time.Millisecond || o.linkMbit <= 0 || o.warmup < 0:
		return nil, errors.New("-rounds, -duration and -link-mbit must be positive, and -warmup not negative")
	case o.profile != "" && o.sluice != "":
		return nil, errors.New("-profile builds its own server, so it cannot go with -sluice")
	}
	return o, errors.Join(o.rows.expand("row", rowNames), o.cases.expand("case", caseNames), o.peers.expand("peer", peerNames))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	saved := new(report.Results)
	if o.results != "" {
		if saved, err = report.Load(o.results); err != nil {
			return err
		}
	}
	shown := saved
	if !o.rebuild {
		shown = new(report.Results)
		err = compare(ctx, o, stderr, func(c report.Case) error {
			shown.Put(c)
			if saved.Put(c); o.results == "" {
				return nil
			}
			return saved.Save(o.results)
		})
	}
	if len(shown.Cases) == 0 {
		if err == nil {
			err = errors.New("no results: the flags select no case, or none was saved")
		}
		return err
	}
	fmt.Fprint(stdout, shown.Markdown(sections()))
	if o.publish {
		err = errors.Join(err, publish(saved, o.docs))
	}
	return err
}

func publish(results *report.Results, docs string) error {
	path := filepath.Join(docs, "performance.md")
	old, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		old = []byte("# Performance\n")
	} else if err != nil {
		return err
	}
	const chart = "![Blocks per second: Sluice beside the best of its peers](performance.svg)\n\n"
	page, err := report.Splice(string(old), chart+legend+"\n\n"+results.Markdown(sections()))
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return errors.Join(os.WriteFile(path, []byte(page), 0o644),
		os.WriteFile(filepath.Join(docs, "performance.svg"), []byte(results.Chart(sections())), 0o644))
}
