package memnet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A pair is a connection from process a, on host a, to process b, on host b.
type pair struct {
	*Network
	a, b      *Process
	near, far net.Conn
}

func withPair(t *testing.T, test func(*testing.T, pair)) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		p := pair{Network: n, a: n.Listen("a:1"), b: n.Listen("b:1")}
		var err error
		p.near, err = p.a.Dial(t.Context(), "tcp", "b:1")
		want(t, err, nil)
		p.far, err = p.b.Accept()
		want(t, err, nil)
		test(t, p)
	})
}

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestWritesArriveWholeAndThenTheEnd(t *testing.T) {
	withPair(t, func(t *testing.T, p pair) {
		message := make([]byte, 3*bufferBytes+7)
		_, _ = rand.NewChaCha8([32]byte{}).Read(message)
		go func() {
			var writers sync.WaitGroup
			for range 4 {
				writers.Go(func() { _, _ = p.near.Write(message) })
			}
			writers.Wait()
			_ = p.near.(*conn).CloseWrite()
		}()
		got, err := io.ReadAll(p.far)
		if err != nil || !bytes.Equal(got, bytes.Repeat(message, 4)) {
			t.Fatalf("got %d bytes, or wrong ones: %v", len(got), err)
		}
		_, err = p.far.Write([]byte("the other way is still open"))
		want(t, err, nil)
	})
}

func TestDeadlinesEndCallsThatWait(t *testing.T) {
	withPair(t, func(t *testing.T, p pair) {
		began := time.Now()
		want(t, p.near.SetDeadline(began.Add(time.Hour)), nil)
		n, err := p.near.Write(make([]byte, 2*bufferBytes))
		want(t, err, os.ErrDeadlineExceeded)
		if n != bufferBytes || time.Since(began) != time.Hour {
			t.Errorf("wrote %d bytes in %v", n, time.Since(began))
		}

		want(t, p.near.SetReadDeadline(time.Time{}), nil)
		time.AfterFunc(time.Minute, func() { _ = p.near.SetReadDeadline(time.Now().Add(time.Second)) })
		_, err = p.near.Read(make([]byte, 1))
		want(t, err, os.ErrDeadlineExceeded)
		if took := time.Since(began); took != time.Hour+time.Minute+time.Second {
			t.Errorf("the read ended after %v", took)
		}
	})
}

func TestAKillBreaksConnectionsAndRefusesNewOnes(t *testing.T) {
	withPair(t, func(t *testing.T, p pair) {
		unaccepted, err := p.a.Dial(t.Context(), "tcp", "b:1")
		want(t, err, nil)
		time.AfterFunc(time.Second, p.b.Kill)
		for _, c := range []net.Conn{p.near, unaccepted} {
			_, err = c.Read(make([]byte, 1))
			want(t, err, io.EOF)
			_, err = c.Write([]byte("x"))
			want(t, err, syscall.EPIPE)
		}
		_, err = p.a.Dial(t.Context(), "tcp", "b:1")
		want(t, err, syscall.ECONNREFUSED)
		_, err = p.b.Dial(t.Context(), "tcp", "a:1")
		want(t, err, net.ErrClosed)
		_, err = p.b.Accept()
		want(t, err, net.ErrClosed)

		p.Listen("b:1")
		want(t, p.b.Close(), nil) // must spare its successor
		_, err = p.a.Dial(t.Context(), "tcp", "b:1")
		want(t, err, nil)
	})
}

func TestASilenceHoldsBytesClosesAndDials(t *testing.T) {
	withPair(t, func(t *testing.T, p pair) {
		p.SetSilent("b", true)
		began := time.Now()
		time.AfterFunc(time.Hour, func() { p.SetSilent("b", false) })
		_, err := p.far.Write([]byte("last words"))
		want(t, err, nil)
		want(t, p.far.Close(), nil)

		short, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = p.b.Dial(short, "tcp", "b:1")
		want(t, err, nil)
		_, err = p.b.Dial(short, "tcp", "a:1")
		want(t, err, context.DeadlineExceeded)

		var dialling sync.WaitGroup
		defer dialling.Wait()
		dialling.Go(func() {
			if _, err := p.a.Dial(t.Context(), "tcp", "b:1"); err != nil || time.Since(began) != time.Hour {
				t.Errorf("a dial ended after %v with %v", time.Since(began), err)
			}
		})
		if got, err := io.ReadAll(p.near); string(got) != "last words" || err != nil || time.Since(began) != time.Hour {
			t.Errorf("got %q after %v, and %v", got, time.Since(began), err)
		}
	})
}
