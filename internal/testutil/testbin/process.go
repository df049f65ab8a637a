package testbin

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// A Process is a running command. It is killed when its test ends.
type Process struct {
	tb             testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

// Spawn starts cmd and collects its output.
func Spawn(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := &Process{tb: tb, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The parent that a child dies with is the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // Wait reports the exit code
		}
	}()
	testenv.Must(tb, <-started)
	tb.Cleanup(p.Kill)
	return p
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Stdout returns what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal, and skips the test on a system that has none.
func (p *Process) Signal(sig os.Signal) {
	p.tb.Helper()
	if runtime.GOOS == "windows" {
		p.tb.Skip("Windows has no signals")
	}
	testenv.Must(p.tb, ignoreDone(p.cmd.Process.Signal(sig)))
}

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// Wait waits for the process to end, and fails the test if it hangs.
func (p *Process) Wait() Result {
	p.tb.Helper()
	select {
	case <-p.done:
	case <-testenv.Context(p.tb).Done():
		p.tb.Fatalf("%v did not end\n%s", p.cmd, p.Stderr())
	}
	return Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Code: p.cmd.ProcessState.ExitCode()}
}

// output is a buffer that may be read while a process writes to it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}
