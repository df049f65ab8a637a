package cli

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Args accepts exactly the named arguments. A name in brackets is optional, and
// a last name with "..." may repeat.
func Args(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return Usagef("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
		}
		if n := len(names); len(args) > n && (n == 0 || !strings.Contains(names[n-1], "...")) {
			return Usagef("unexpected argument %q", args[n])
		}
		return nil
	}
}

// CheckAddr reports bad usage unless the value of a flag is HOST:PORT.
func CheckAddr(flag, addr string) error {
	_, port, err := net.SplitHostPort(addr)
	if _, notNumber := strconv.ParseUint(port, 10, 16); err != nil || notNumber != nil {
		return Usagef("%s %q is not of the form HOST:PORT", flag, addr)
	}
	return nil
}

// refuseNegatives holds for every command: no count or duration is below zero.
func refuseNegatives(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		number := slices.Contains([]string{"int", "int64", "float64", "duration"}, flag.Value.Type())
		if number && strings.HasPrefix(flag.Value.String(), "-") {
			err = Usagef("--%s must not be negative", flag.Name)
		}
	})
	return err
}

// Complete has shells offer the words that a flag takes.
func Complete(cmd *cobra.Command, flag string, words ...string) {
	if err := cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)); err != nil {
		panic(err) // the flag is misspelled
	}
}
