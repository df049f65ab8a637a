package cli

import (
	"bufio"
	"encoding/json"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// An Output prints a command's result, as JSON if the user asked for it.
type Output struct {
	JSON bool
	cmd  *cobra.Command
}

// NewOutput gives cmd the flag --json.
func NewOutput(cmd *cobra.Command) *Output {
	out := &Output{cmd: cmd}
	cmd.Flags().BoolVar(&out.JSON, "json", false, "print the result as JSON")
	return out
}

// Print writes to standard output either data as JSON, or what text writes,
// with its tab-separated columns lined up. It reports a failed write, so text
// need not.
func (o *Output) Print(data any, text func(io.Writer)) error {
	w := bufio.NewWriter(o.cmd.OutOrStdout())
	if o.JSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(data); err != nil {
			return err
		}
		return w.Flush()
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	text(table)
	if err := table.Flush(); err != nil {
		return err
	}
	return w.Flush()
}
