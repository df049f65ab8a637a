//go:build linux

// Package proc runs a program in a process group of its own, talks to it in lines,
// and reads what the kernel has counted for it.
package proc

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

// A Process is a running program, with any children that it starts.
type Process struct {
	name  string
	log   string // its standard error
	cmd   *exec.Cmd
	input io.Writer
	lines chan string
	pids  []int
}

// Start runs cmd as the user uid, with its standard error in a new file in logDir.
func Start(name string, cmd *exec.Cmd, uid int, logDir string) (*Process, error) {
	log, err := os.CreateTemp(logDir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	if uid != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	}
	p := &Process{name: name, log: log.Name(), cmd: cmd, lines: make(chan string, 64)}
	if p.input, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s as user %d: %w", name, uid, err)
	}
	p.pids = []int{cmd.Process.Pid}
	go func() {
		defer close(p.lines)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.lines <- lines.Text()
		}
	}()
	return p, nil
}

// Await returns what follows mark in the next line of output that has it.
func (p *Process) Await(ctx context.Context, mark string) (string, error) {
	for {
		select {
		case line, open := <-p.lines:
			if !open {
				return "", p.Explain(fmt.Errorf("%s ended", p.name))
			}
			if _, rest, found := strings.Cut(line, mark); found {
				return rest, nil
			}
		case <-ctx.Done():
			return "", p.Explain(fmt.Errorf("wait for %s: %w", p.name, ctx.Err()))
		}
	}
}

// Ask sends the words as a line, separated by tabs, and scans the line that
// begins "answer:" into the results.
func (p *Process) Ask(ctx context.Context, words []any, results ...any) error {
	fields := make([]string, len(words))
	for i, word := range words {
		fields[i] = fmt.Sprint(word)
	}
	_, _ = fmt.Fprintln(p.input, strings.Join(fields, "\t")) // Await tells why it would fail
	answer, err := p.Await(ctx, "answer:")
	if err == nil {
		_, err = fmt.Sscan(answer, results...)
	}
	return err
}

// Explain adds the end of the process's standard error to err.
func (p *Process) Explain(err error) error {
	log, _ := os.ReadFile(p.log)
	if len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w\n%s wrote:\n%s", err, p.name, log[max(0, len(log)-3000):])
}

// Pid returns the id of the process itself.
func (p *Process) Pid() int { return p.pids[0] }

// Signal signals the process alone.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Stop kills the process and its children.
func (p *Process) Stop() {
	_ = syscall.Kill(-p.pids[0], syscall.SIGKILL)
	for range p.lines {
	}
	_ = p.cmd.Wait()
}
