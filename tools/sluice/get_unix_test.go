//go:build linux || darwin

package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// closedPipe returns the writing end of a pipe whose reader has left.
func closedPipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	testenv.Must(t, err)
	testenv.Must(t, r.Close())
	t.Cleanup(func() { _ = w.Close() })
	return w
}

// largeGets returns the arguments of each way to print more than a pipe holds.
func largeGets(t *testing.T) [][]string {
	dir := t.TempDir()
	server := testbin.Start(t, "serve", "--dir", dir)
	testbin.Output(t, "put", "app/0/0", fileWith(t, strings.Repeat("x", 4<<20)), "--dir", dir, "--addr", server.Addr)
	return [][]string{
		{"get", "app/0/0", "0", "--addr", server.Addr},
		{"get", "app/0/0", "0", "--addr", server.Addr, "--stream"},
	}
}

func TestGetEndsQuietlyWhenItsReaderLeaves(t *testing.T) {
	for _, args := range largeGets(t) {
		cmd := testbin.Command(t, args...)
		var stderr strings.Builder
		cmd.Stdout, cmd.Stderr = closedPipe(t), &stderr
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != 141 || stderr.Len() > 0 {
			t.Errorf("%v: got %v, with %q", args, err, &stderr)
		}
	}
}

func TestGetCanBeInterruptedWhileItsReaderStalls(t *testing.T) {
	for _, args := range largeGets(t) {
		r, w, err := os.Pipe()
		testenv.Must(t, err)
		t.Cleanup(func() { _ = r.Close() })
		cmd := testbin.Command(t, args...)
		cmd.Stdout = w
		testenv.Must(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Process.Kill() })
		testenv.Must(t, w.Close())
		_, err = r.Read(make([]byte, 1))
		testenv.Must(t, err)

		testenv.Must(t, cmd.Process.Signal(syscall.SIGTERM))
		exited := make(chan error, 1)
		go func() { exited <- cmd.Wait() }()
		testenv.Until(t, "get has ended", func() bool { return len(exited) > 0 })
		if err := <-exited; cmd.ProcessState.ExitCode() != 130 {
			t.Errorf("%v: got %v", args, err)
		}
	}
}
