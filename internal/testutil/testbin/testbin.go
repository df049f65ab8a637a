// Package testbin runs the real sluice command from the tests of any package.
package testbin

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// packageDir lies within the module, whatever directory a test moves to.
var packageDir, _ = os.Getwd()

// build puts the command beside the test binary, where go test removes it.
var build = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := self + ".sluice.test"
	if strings.HasSuffix(self, ".exe") {
		path += ".exe"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/sluice-shuffle/sluice/tools/sluice")
	cmd.Dir = packageDir
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building sluice: %w\n%s", err, out)
	}
	return path, nil
})

// Path returns the sluice binary, built once for the test process.
func Path(tb testing.TB) string {
	tb.Helper()
	path, err := build()
	testenv.Must(tb, err)
	return path
}

// Environ returns the environment without SLUICE_ variables, which could point
// a test at a server that it did not start.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLUICE_") })
}

// Command returns "sluice args..." with [Environ], not yet started.
func Command(tb testing.TB, args ...string) *exec.Cmd {
	tb.Helper()
	cmd := exec.Command(Path(tb), args...)
	cmd.Env = Environ()
	return cmd
}

// A Result is what a finished process left.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
}

// Run runs "sluice args..." to its end.
func Run(tb testing.TB, args ...string) Result {
	tb.Helper()
	return Spawn(tb, Command(tb, args...)).Wait()
}

// Output runs "sluice args..." and returns its standard output. It fails the
// test unless the command succeeds.
func Output(tb testing.TB, args ...string) string {
	tb.Helper()
	result := Run(tb, args...)
	if result.Code != 0 {
		tb.Fatalf("sluice %s: exit code %d\n%s", strings.Join(args, " "), result.Code, result.Stderr)
	}
	return result.Stdout
}

func ignoreDone(err error) error {
	if errors.Is(err, os.ErrProcessDone) {
		return nil
	}
	return err
}
