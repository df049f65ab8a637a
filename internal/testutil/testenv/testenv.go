// Package testenv holds the helpers that tests of several packages share.
package testenv

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

// Context returns a context that ends with the test, or after two minutes, so
// that a hang fails one test with a cause.
func Context(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	tb.Cleanup(cancel)
	return ctx
}

// Must fails the test at once if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Listen returns a listener on a free loopback port, closed with the test.
func Listen(tb testing.TB) net.Listener {
	tb.Helper()
	ln, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	Must(tb, err)
	tb.Cleanup(func() { _ = ln.Close() })
	return ln
}

// Bytes returns n bytes that depend only on seed.
func Bytes(seed uint64, n int) []byte {
	var key [32]byte
	for i := range 8 {
		key[i] = byte(seed >> (8 * i))
	}
	b := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(b)
	return b
}

// Until waits for a state that announces itself by no event, such as a counter
// in another process, and fails the test if a minute passes first.
func Until(tb testing.TB, what string, reached func() bool) {
	tb.Helper()
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for deadline := time.Now().Add(time.Minute); !reached(); <-tick.C {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Descriptors returns how many descriptors the process has open. It skips the
// test on systems that do not tell.
func Descriptors(tb testing.TB) int {
	tb.Helper()
	if r, w, err := os.Pipe(); err == nil { // has the runtime open its poller first
		_, _ = r.Close(), w.Close()
	}
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		tb.Skipf("cannot count descriptors: %v", err)
	}
	return len(entries)
}
