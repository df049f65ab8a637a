// Package logs makes the logger of a long-running command from its flags.
package logs

import (
	"errors"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/internal/loglimit"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// Flags are --log-level and --log-format.
type Flags struct {
	level  slog.Level
	format format
}

// NewFlags gives cmd the logging flags.
func NewFlags(cmd *cobra.Command) *Flags {
	f := &Flags{format: "text"}
	cmd.Flags().TextVar(&f.level, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	cmd.Flags().Var(&f.format, "log-format", "text or json")
	cli.Complete(cmd, "log-level", "debug", "info", "warn", "error")
	cli.Complete(cmd, "log-format", "text", "json")
	return f
}

// Logger returns a logger that writes to w, and holds back a message that
// repeats too often.
func (f *Flags) Logger(w io.Writer) *slog.Logger {
	return loglimit.New(slog.New(f.handler(w, f.level)))
}

// Announcer returns a logger in the chosen format that holds nothing back, for
// lines that other programs wait for.
func (f *Flags) Announcer(w io.Writer) *slog.Logger { return slog.New(f.handler(w, slog.LevelInfo)) }

func (f *Flags) handler(w io.Writer, level slog.Level) slog.Handler {
	options := &slog.HandlerOptions{Level: level}
	if f.format == "json" {
		return slog.NewJSONHandler(w, options)
	}
	return slog.NewTextHandler(w, options)
}

type format string

func (f *format) Type() string   { return "format" }
func (f *format) String() string { return string(*f) }

func (f *format) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("choose text or json")
	}
	*f = format(text)
	return nil
}
