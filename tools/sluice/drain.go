package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/replica"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
	"github.com/sluice-shuffle/sluice/wire"
)

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain ADDR",
		Short: "Move a service's outputs to others, so that it can stop",
		Long: `Drain has the service at ADDR take nothing new, copy its outputs to services that
take uploads, and wait for the reads under way. It succeeds when the service is safe
to stop. The service must have joined a tracker. Spark's outputs are not moved.

If this command is interrupted the drain goes on; repeat it to see the end. Only a
restart makes the service take outputs again.`,
		Example: `  sluice drain node4:7337 && ssh node4 sudo systemctl stop sluice`,
		Args:    cli.Args("ADDR"),
	}
	var config mux.Config
	secret, tls := access.NewSecret(cmd, "secret", "the shared secret"), access.NewClientTLS(cmd)
	cmd.Flags().DurationVar(&config.Timeout, "timeout", 30*time.Second, "how long the service may stay silent")
	out := cli.NewOutput(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		addr := args[0]
		if err := cli.CheckAddr("ADDR", addr); err != nil {
			return err
		}
		if config.Key, err = secret.Key(); err != nil {
			return err
		}
		if config.TLS, err = tls.Config(); err != nil {
			return err
		}
		display := drainDisplay{w: cmd.ErrOrStderr()}
		if err := replica.DrainAt(cmd.Context(), addr, config, display.show); err != nil {
			return adviseOnDrain(err, display.began)
		}
		last := display.last
		return out.Print(map[string]any{"addr": addr, "outputs": last.Outputs, "bytes": last.Bytes}, func(w io.Writer) {
			fmt.Fprintf(w, "moved %s, %s; %s is safe to stop\n", count(last.Outputs, "output"), cli.FormatSize(last.Bytes), addr)
		})
	}
	return cmd
}

func adviseOnDrain(err error, began bool) error {
	switch {
	case errors.Is(err, shuffle.ErrUnsupported):
		return cli.Hint(err, `Draining needs a service that runs with --join, and a tracker, both of this release or later. For others, use "sluice copy --retire".`)
	case errors.Is(err, shuffle.ErrLost):
		return cli.Hint(err, `Nothing else is left on it. "sluice ls --tracker ADDR" shows the shuffles that now lack maps.`)
	case began:
		return cli.Hint(err, "It is not safe to stop. Check that it and the tracker run, and enough other services with --uploads and room; then repeat this.")
	}
	return advise(err)
}

// A drainDisplay prints a line of progress when there is news, at most once a second.
type drainDisplay struct {
	w     io.Writer
	began bool
	last  wire.DrainProgress
	shown string
	at    time.Time
}

func (d *drainDisplay) show(p wire.DrainProgress) {
	d.began, d.last = true, p
	rest := fmt.Sprintf("%d left", p.Left)
	if p.Moved {
		rest = "waiting for the reads under way"
	}
	line := fmt.Sprintf("draining: %s moved, %s; %s", count(p.Outputs, "output"), cli.FormatSize(p.Bytes), rest)
	if !p.Done && line != d.shown && time.Since(d.at) >= time.Second {
		d.shown, d.at = line, time.Now()
		fmt.Fprintln(d.w, line)
	}
}
