//go:build unix

package tempdir

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// nodeVariable makes the test binary take a directory, print it, and wait.
const nodeVariable = "TEMPDIR_TEST_NODE"

var must = testenv.Must

func TestMain(m *testing.M) {
	if os.Getenv(nodeVariable) == "" {
		os.Exit(m.Run())
	}
	dir, _, err := New("")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	runtime.GC() // the lock must outlive the remove function
	runtime.GC()
	fmt.Println(dir)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func fill(dir string) error {
	return errors.Join(os.MkdirAll(filepath.Join(dir, "app"), 0o700), os.WriteFile(filepath.Join(dir, "app", "data"), nil, 0o600))
}

func isFilled(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "app", "data"))
	return err == nil
}

// startNode returns the filled directory of another process.
func startNode(t *testing.T) (dir string, kill func()) {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(testenv.Context(t), self)
	cmd.Env, cmd.Stderr = append(os.Environ(), nodeVariable+"=1"), os.Stderr
	_, err = cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	kill = sync.OnceFunc(func() {
		must(t, cmd.Process.Kill())
		_ = cmd.Wait() // it reports the signal
	})
	t.Cleanup(kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	dir = strings.TrimSpace(line)
	must(t, fill(dir))
	return dir, kill
}

func runNode(t *testing.T) {
	_, remove, err := New("")
	must(t, err)
	must(t, errors.Join(remove(), remove()))
}

func TestOnlyKilledNodesAreCleared(t *testing.T) {
	parent := t.TempDir()
	t.Setenv("TMPDIR", parent)
	live, _ := startNode(t)
	wiped, _ := startNode(t)
	must(t, errors.Join(os.RemoveAll(wiped), fill(wiped)))
	older, err := os.MkdirTemp("", "sluice-node-") // as a node that takes no lock makes it
	must(t, errors.Join(err, fill(older)))
	starting := filepath.Join(parent, prefix+"starting")
	must(t, errors.Join(fill(starting), os.WriteFile(filepath.Join(starting, ownerName), nil, 0o600)))
	linked := t.TempDir()
	must(t, errors.Join(fill(linked), os.WriteFile(filepath.Join(linked, ownerName), []byte("x"), 0o600)))
	must(t, os.Symlink(linked, filepath.Join(parent, prefix+"link")))
	var kills []func()
	for range 3 {
		_, kill := startNode(t)
		kills = append(kills, kill)
	}
	for _, kill := range kills {
		kill()
	}

	runNode(t)
	kept := []string{live, wiped, older, starting, linked}
	for _, dir := range kept {
		if !isFilled(dir) {
			t.Errorf("%s was cleared", dir)
		}
	}
	if left, err := os.ReadDir(parent); err != nil || len(left) != len(kept) {
		t.Errorf("left: %v, %v", left, err)
	}
}

func TestAnotherUsersDirectoryStays(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	dir, kill := startNode(t)
	kill()
	if err := os.Chown(dir, os.Geteuid()+1, -1); err != nil {
		t.Skipf("cannot give a directory away: %v", err)
	}
	runNode(t)
	if !isFilled(dir) {
		t.Error("it was cleared")
	}
}

func TestNodesThatStartTogetherSpareEachOther(t *testing.T) {
	parent := t.TempDir()
	t.Setenv("TMPDIR", parent)
	before := testenv.Descriptors(t)
	var nodes sync.WaitGroup
	for range 8 {
		nodes.Go(func() {
			for range 50 {
				dir, remove, err := New("")
				if err == nil {
					err = errors.Join(os.WriteFile(filepath.Join(dir, "data"), nil, 0o600), remove())
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	nodes.Wait()
	if left, err := os.ReadDir(parent); err != nil || len(left) != 0 || testenv.Descriptors(t) > before {
		t.Errorf("left: %v, %v, and %d descriptors of %d", left, err, testenv.Descriptors(t), before)
	}
}
