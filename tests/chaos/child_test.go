//go:build linux

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// jobVariable turns the test binary into a child process. It holds a job.
const jobVariable = "CHAOS_JOB"

// The roles of a child process. The last two print readyLine, and then wait for
// their input to end.
const (
	writerRole = iota
	heldRole
	leaseRole
)

const readyLine = "ready\n"

// A job is the work of one child process.
type job struct {
	Role                       int
	Contents                   contents
	Outputs                    []shuffle.OutputID
	App, Dir, Service, Tracker string
	// MayBeLost says that the service may be withdrawn, and MayExist that it may hold
	// the files of an earlier run.
	MayBeLost, MayExist bool
	// UploadTo has the writer send two copies to nodes that the tracker picks, or for some
	// outputs to these two.
	UploadTo []string
}

func (j *job) command(ctx context.Context) (*exec.Cmd, error) {
	text, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), jobVariable+"="+string(text), "GORACE=atexit_sleep_ms=0")
	return cmd, nil
}

// runJob is the main function of a child process. Its parent ends it if it hangs.
func runJob(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	ctx := context.Background()
	switch j.Role {
	case heldRole:
		return j.runHeldWriter(ctx)
	case leaseRole:
		return j.holdLease(ctx)
	}
	return j.runWriter(ctx)
}

func awaitRelease() {
	fmt.Print(readyLine)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func (j *job) holdLease(ctx context.Context) error {
	client, err := tracker.NewClient(j.Tracker, tracker.ClientOptions{Key: key, Timeout: timeout, RetryWait: retryWait})
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		_, err := client.Lease(ctx, j.App, leaseTerm)
		if err == nil {
			awaitRelease()
			return nil
		}
		if !passing(err) && !errors.Is(err, shuffle.ErrRemoved) { // A removed name is taken for a while.
			return err
		}
		time.Sleep(pollEvery)
	}
}

// A gatedConn delivers nothing while its gate is locked.
type gatedConn struct {
	net.Conn
	gate *sync.RWMutex
}

func (c gatedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.gate.RLock()
	defer c.gate.RUnlock()
	return n, err
}

// runHeldWriter writes its outputs, and commits them once it is released. It hears
// nothing from the tracker in between. It prints how each commit ended.
func (j *job) runHeldWriter(ctx context.Context) error {
	var gate sync.RWMutex
	options := j.nodeOptions()
	options.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return gatedConn{conn, &gate}, nil
	}
	node, err := sluice.Start(ctx, options)
	if err != nil {
		return err
	}
	var writers []*sluice.Writer
	for len(writers) < len(j.Outputs) {
		w, err := j.write(ctx, node, j.Outputs[len(writers)])
		if err == nil {
			writers = append(writers, w)
		} else if !passing(err) {
			return err
		}
	}
	gate.Lock()
	awaitRelease()
	gate.Unlock()
	for _, w := range writers {
		_, err := w.Commit(ctx)
		for passing(err) {
			_, err = w.Commit(ctx)
		}
		if err == nil {
			fmt.Println("accepted")
		} else {
			fmt.Println(shuffle.KindOf(err).Name())
		}
	}
	return node.Close()
}

// A child is a process that waits to be released.
type child struct {
	cmd *exec.Cmd
	in  io.Closer
	out *bufio.Reader
	log strings.Builder
}

// startChild returns once the process is ready. The context covers only this call.
func (r *run) startChild(ctx context.Context, j job) (*child, error) {
	cmd, err := j.command(r.t.Context())
	if err != nil {
		return nil, err
	}
	c := &child{cmd: cmd}
	cmd.Stderr = &c.log
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	c.in, c.out = in, bufio.NewReader(out)
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if line, _ := c.out.ReadString('\n'); line != readyLine {
		c.kill()
		return nil, violated("a child process failed or hung:\n%s", &c.log)
	}
	return c, nil
}

func (c *child) release() error { return c.in.Close() }

// wait returns the lines that a released child prints.
func (c *child) wait(ctx context.Context) ([]string, error) {
	defer context.AfterFunc(ctx, func() { _ = c.cmd.Process.Kill() })()
	text, readErr := io.ReadAll(c.out)
	if err := errors.Join(readErr, c.cmd.Wait()); err != nil {
		return nil, violated("a child process failed or hung: %w\n%s", err, &c.log)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n"), nil
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
