package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/access"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

func keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key APP",
		Short: "Print the key that opens one app and no other",
		Long: `Key derives an app's key from the shared secret. Clients take it wherever they
take the secret. Servers need no change, since they derive the same key.`,
		Example: "  (umask 077; sluice key etl --secret-file /etc/sluice/secret > etl.key)\n  sluice ls etl --secret-file etl.key",
		Args:    cli.Args("APP"),
	}
	secret, out := access.NewSecret(cmd, "secret", "the shared secret"), cli.NewOutput(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		shared, err := secret.Key()
		if err != nil {
			return err
		}
		if shared.IsZero() {
			return cli.Usagef("give the shared secret with --secret-file or SLUICE_SECRET")
		}
		key, err := shared.ForApp(args[0])
		if err != nil {
			return cli.Usagef("%w", err)
		}
		return out.Print(map[string]string{"app": key.App(), "key": key.Reveal()}, func(w io.Writer) { fmt.Fprintln(w, key.Reveal()) })
	}
	return cmd
}
