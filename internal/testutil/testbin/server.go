package testbin

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// A Server is a "sluice serve" or "sluice tracker" that has said it is ready.
type Server struct {
	*Process
	Addr string // host:port of its protocols
	HTTP string // host:port of its status page, if it was given --http

	args []string
}

// Start runs "sluice args...", on a free loopback port unless args has --listen,
// and waits until it is ready.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--listen") }) {
		args = append(slices.Clone(args), "--listen", "127.0.0.1:0")
	}
	return StartCommand(tb, Command(tb, args...))
}

// These read the ready line in either log format.
var (
	readyAddr = regexp.MustCompile(`\bready\b.*\baddr(?:=|":")([^\s"]+).*\n`)
	readyHTTP = regexp.MustCompile(`\bready\b.*\bhttp(?:=|":")([^\s"]+)`)
)

// StartCommand is Start for a command that the caller has prepared, with its
// own environment or under a program that execs it. It adds no flag.
func StartCommand(tb testing.TB, cmd *exec.Cmd) *Server {
	tb.Helper()
	s := &Server{Process: Spawn(tb, cmd), args: cmd.Args[1:]}
	tb.Cleanup(func() {
		if log := s.Stderr(); tb.Failed() && log != "" {
			tb.Logf("log of %v:\n%s", cmd, log[max(0, len(log)-8<<10):])
		}
	})
	testenv.Until(tb, "the server is ready", func() bool { return s.Exited() || readyAddr.MatchString(s.Stdout()) })
	match := readyAddr.FindStringSubmatch(s.Stdout())
	if match == nil {
		tb.Fatalf("%v ended with code %d before it was ready", cmd, s.Wait().Code)
	}
	s.Addr = match[1]
	if match := readyHTTP.FindStringSubmatch(s.Stdout()); match != nil {
		s.HTTP = match[1]
	}
	return s
}

// Stop sends SIGTERM and waits for the server to end.
func (s *Server) Stop() Result {
	s.tb.Helper()
	s.Signal(syscall.SIGTERM)
	return s.Wait()
}

// Restart kills the server, if it still runs, and starts it again with the same
// flags on the same addresses.
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	args := append(slices.Clone(s.args), "--listen", s.Addr)
	if s.HTTP != "" {
		args = append(args, "--http", s.HTTP)
	}
	cmd := exec.Command(s.cmd.Path, args...)
	cmd.Env, cmd.Dir, cmd.SysProcAttr = s.cmd.Env, s.cmd.Dir, s.cmd.SysProcAttr
	s.Process = StartCommand(s.tb, cmd).Process
}
