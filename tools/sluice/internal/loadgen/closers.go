package loadgen

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-shuffle/sluice/tools/sluice/internal/cli"
)

// closers are what to undo at the end of a run, in reverse order.
type closers []func(context.Context) error

func (c *closers) add(undo func() error) {
	*c = append(*c, func(context.Context) error { return undo() })
}

func (c *closers) close(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(*c) {
		err = errors.Join(err, undo(ctx))
	}
	return err
}

// scratch makes a directory that goes with the run, in the i-th of parents in
// turn, or else in the system's place for them.
func (c *closers) scratch(parents []string, i int) (string, error) {
	parent := os.TempDir()
	if len(parents) > 0 {
		parent = parents[i%len(parents)]
	}
	parent, err := cli.CleanPath(parent)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, "sluice-bench.")
	if err != nil {
		return "", err
	}
	c.add(func() error { return os.RemoveAll(dir) })
	return filepath.Abs(dir)
}
