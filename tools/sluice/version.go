package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// version is stamped into release builds by the linker.
var version string

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Modified bool   `json:"modified"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func currentBuild() build {
	b := build{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				b.Commit = setting.Value
			case "vcs.modified":
				b.Modified = setting.Value == "true"
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version and how it was built",
		Example: "  sluice version\n  sluice version --json | jq -r .version",
		Args:    cli.Args(),
	}
	out := cli.NewOutput(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		b := currentBuild()
		return out.Print(b, func(w io.Writer) {
			fmt.Fprintf(w, "sluice %s (%s, %s", b.Version, b.Go, b.Platform)
			if b.Commit != "" {
				fmt.Fprintf(w, ", commit %.12s", b.Commit)
			}
			if b.Modified {
				fmt.Fprint(w, " with local changes")
			}
			fmt.Fprintln(w, ")")
		})
	}
	return cmd
}
