// Package cli holds what all commands of sluice share: exit codes, flags from
// the environment, sizes, and output as text or JSON.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// The exit codes other than 0.
const (
	ExitFailure     = 1
	ExitUsage       = 2
	ExitInterrupted = 130
	ExitClosedPipe  = 141 // as shells report SIGPIPE
)

// Main runs the command line of the process and returns its exit code. The
// command's context ends at the first SIGINT, SIGTERM or SIGHUP; a second one
// ends the process at once.
func Main(root *cobra.Command) int {
	// A reader that leaves must neither end a server nor cut a cleanup short.
	signal.Ignore(syscall.SIGPIPE)
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	defer stop()
	context.AfterFunc(ctx, stop)
	return run(ctx, root)
}

func run(ctx context.Context, root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := flagsFromEnv(cmd.Flags()); err != nil {
			return err
		}
		return refuseNegatives(cmd.Flags())
	}

	refuseUnknownTopics(root)

	// Whatever cobra refuses before a command begins is bad usage.
	began := false
	for _, cmd := range root.Commands() {
		cmd.Flags().SortFlags = false
		if body := cmd.RunE; body != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				began = true
				return body(cmd, args)
			}
		}
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	name, stderr := cmd.CommandPath(), root.ErrOrStderr()
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		fmt.Fprintf(stderr, "%s: interrupted\n", name)
		return ExitInterrupted
	}
	hinted, hasHint := errors.AsType[hintError](err)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == os.Stdout.Name() && errors.Is(failed, syscall.EPIPE) && !hasHint {
		return ExitClosedPipe
	}
	fmt.Fprintf(stderr, "%s: %s\n", name, strings.TrimSpace(err.Error()))
	if _, usage := errors.AsType[usageError](err); usage || !began {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", name)
		return ExitUsage
	}
	if hasHint {
		fmt.Fprintln(stderr, hinted.hint)
	}
	return ExitFailure
}

// refuseUnknownTopics makes bad usage of what cobra's own commands would answer
// with some help and success.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			cmd.RunE = func(*cobra.Command, []string) error { return Usagef("name a shell: bash, zsh, fish or powershell") }
		}
	}
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns an error that blames the command line. It formats like
// [fmt.Errorf].
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

type hintError struct {
	error
	hint string
}

func (e hintError) Unwrap() error { return e.error }

// Hint attaches a sentence that tells the user what to do next. A nil error
// stays nil, and one that has a hint keeps it.
func Hint(err error, format string, args ...any) error {
	if _, hinted := errors.AsType[hintError](err); hinted || err == nil {
		return err
	}
	return hintError{err, fmt.Sprintf(format, args...)}
}
