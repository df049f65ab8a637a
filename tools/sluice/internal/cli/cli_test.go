package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"pgregory.net/rapid"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "4096B": 4096, "4k": 4096, "4K": 4096, "4KiB": 4096, "4kb": 4096, "4Ki": 4096, " 4 KiB ": 4096,
		"48m": 48 << 20, "1.5GiB": 3 << 29, "0.1k": 102, "010": 10, "2T": 2 << 40, "9223372036854775807": 1<<63 - 1,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "k", "-1", "1.5", "1,024", "1,5k", "4x", "4iB", "1e3", "0x10", "8192P", "9223372036854775808"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %d; want an error", text, got)
		}
	}
}

func TestFormatSize(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1536: "1.5 KiB", 1<<20 - 1: "1.0 MiB", 1<<63 - 1: "8192.0 PiB"} {
		if got := FormatSize(n); got != want {
			t.Errorf("FormatSize(%d) = %q; want %q", n, got, want)
		}
	}
}

func TestSizeDefaultCanBeTypedBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Int64Range(0, 1<<12).Draw(t, "count") << rapid.IntRange(0, 50).Draw(t, "shift")
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		SizeVar(flags, new(int64), "size", want, "")
		if got, err := ParseSize(flags.Lookup("size").DefValue); got != want || err != nil {
			t.Fatalf("got %d, %v; want %d", got, err, want)
		}
	})
}

// try runs "demo do args..." with a body that prints its flags and returns result.
func try(ctx context.Context, result error, args ...string) (code int, output string) {
	do := &cobra.Command{Use: "do", Args: Args("NAME", "[MORE...]")}
	dirs := do.Flags().StringArray("dir", nil, "")
	var size int
	SizeVar(do.Flags(), &size, "block-size", 1, "")
	do.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Printf("%q %d\n", *dirs, size)
		return result
	}
	root := &cobra.Command{Use: "demo", Version: "1"}
	root.AddCommand(do)
	var out bytes.Buffer
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	return run(ctx, root), out.String()
}

func TestExitCodes(t *testing.T) {
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx    context.Context
		result error
		args   string
		code   int
		says   string
	}{
		{t.Context(), nil, "do x y z", 0, "[] 1"},
		{t.Context(), errors.New("broke"), "do x", ExitFailure, "demo do: broke\n"},
		{t.Context(), Hint(Hint(errors.New("broke"), "Mend it."), "Vague."), "do x", ExitFailure, "broke\nMend it.\n"},
		{t.Context(), context.Canceled, "do x", ExitFailure, "canceled"},
		{t.Context(), fmt.Errorf("late: %w", Usagef("no")), "do x", ExitUsage, "Run 'demo do --help'"},
		{t.Context(), nil, "do", ExitUsage, "NAME is missing"},
		{t.Context(), nil, "do x --nope", ExitUsage, "unknown flag"},
		{t.Context(), nil, "do x --block-size 4x", ExitUsage, "write a size like"},
		{t.Context(), nil, "di", ExitUsage, "Did you mean"},
		{interrupted, fmt.Errorf("reading: %w", context.Canceled), "do x", ExitInterrupted, "interrupted"},
		{interrupted, errors.New("could not clean up"), "do x", ExitFailure, "could not clean up"},
	} {
		if code, out := try(c.ctx, c.result, strings.Fields(c.args)...); code != c.code || !strings.Contains(out, c.says) {
			t.Errorf("%s with %v: code %d and %q; want %d and %q", c.args, c.result, code, out, c.code, c.says)
		}
	}
}

func TestFlagsFromEnvironment(t *testing.T) {
	t.Setenv("SLUICE_DIR", "/a, /b")
	t.Setenv("SLUICE_BLOCK_SIZE", "4k")
	t.Setenv("SLUICE_HELP", "not a flag of ours")
	if _, out := try(t.Context(), nil, "do", "x"); out != `["/a" "/b"] 4096`+"\n" {
		t.Errorf("from the environment: %s", out)
	}
	if _, out := try(t.Context(), nil, "do", "x", "--dir", "/c,d", "--block-size=2"); out != `["/c,d"] 2`+"\n" {
		t.Errorf("the command line must win: %s", out)
	}
	t.Setenv("SLUICE_BLOCK_SIZE", "lots")
	if code, out := try(t.Context(), nil, "do", "x"); code != ExitUsage || !strings.Contains(out, "SLUICE_BLOCK_SIZE") {
		t.Errorf("a bad variable gave code %d and %q", code, out)
	}
}
