package cli

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// EnvName returns the environment variable that stands for a flag.
func EnvName(flag string) string {
	return "SLUICE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// flagsFromEnv sets each flag that the command line left out from its variable.
// An empty variable counts as unset, and commas part the values of a list.
func flagsFromEnv(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		text := os.Getenv(EnvName(flag.Name))
		_, builtIn := flag.Annotations[cobra.FlagSetByCobraAnnotation]
		if text == "" || flag.Changed || builtIn || err != nil {
			return
		}
		values := []string{text}
		if _, list := flag.Value.(pflag.SliceValue); list {
			values = strings.Split(text, ",")
		}
		for _, value := range values {
			if refused := flags.Set(flag.Name, strings.TrimSpace(value)); refused != nil {
				err = Usagef("%s: %w", EnvName(flag.Name), refused)
				return
			}
		}
	})
	return err
}
