package release

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
)

// A cluster is a tracker and one service.
type cluster struct {
	t                  *testing.T
	secret             string // empty for none
	stateDir, storeDir string
	tracker, service   *testbin.Server
}

// startCluster starts a tracker and a service on new directories.
func startCluster(t *testing.T, tracker, service version, secret string) *cluster {
	c := &cluster{t: t, secret: secret, stateDir: t.TempDir(), storeDir: t.TempDir()}
	c.start(tracker, service, "127.0.0.1:0")
	return c
}

func (c *cluster) start(tracker, service version, serviceAddr string) {
	// The service goes first, so that the tracker cannot take a port that it must have again.
	c.service = testbin.StartCommand(c.t, c.command(service, "sluice", "serve", "--dir", c.storeDir, "--listen", serviceAddr))
	c.tracker = testbin.StartCommand(c.t, c.command(tracker, "sluice", "tracker", "--dir", c.stateDir, "--listen", "127.0.0.1:0"))
}

// upgrade kills both servers, and starts another version on their directories.
func (c *cluster) upgrade(to version) {
	c.tracker.Kill()
	c.service.Kill()
	c.start(to, to, c.service.Addr)
}

// join kills the service, and starts it again as a member of the tracker.
func (c *cluster) join(v version) {
	c.service.Kill()
	c.service = testbin.StartCommand(c.t, c.command(v, "sluice", "serve", "--dir", c.storeDir, "--listen", c.service.Addr, "--join", c.tracker.Addr))
}

func (c *cluster) command(v version, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(v.dir, program), args...)
	cmd.Env = testbin.Environ()
	if c.secret != "" {
		cmd.Env = append(cmd.Env, "SLUICE_SECRET="+c.secret)
	}
	return cmd
}

// try runs a client of the cluster to its end.
func (c *cluster) try(v version, program string, args ...string) testbin.Result {
	cmd := c.command(v, program, args...)
	cmd.Env = append(cmd.Env, "SLUICE_TRACKER="+c.tracker.Addr, "SLUICE_ADDR="+c.service.Addr, "SLUICE_DIR="+c.storeDir)
	return testbin.Spawn(c.t, cmd).Wait()
}

// run returns the standard output of a client, which must succeed.
func (c *cluster) run(v version, program string, args ...string) string {
	c.t.Helper()
	result := c.try(v, program, args...)
	if result.Code != 0 {
		c.t.Fatalf("%s %s (%s): exit code %d\n%s", program, strings.Join(args, " "), v.name, result.Code, result.Stderr)
	}
	return result.Stdout
}
