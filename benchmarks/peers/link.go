//go:build linux

package main

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
)

const (
	linkDelay = 2 * time.Millisecond // each way
	linkQueue = 2 * time.Millisecond // of sending time that may wait for the wire
)

// A wire is one direction of a link, which all connections share.
type wire struct {
	bytesPerSecond float64
	buffers        sync.Pool

	mu   sync.Mutex
	free time.Time // when all that it was given will have left
}

// serveLink relays connections to target as a link of that rate would. It ends TCP
// on both sides, so it tests the windows of a protocol and not those of TCP.
func serveLink(ln net.Listener, target string, bytesPerSecond float64) error {
	up, down := &wire{bytesPerSecond: bytesPerSecond}, &wire{bytesPerSecond: bytesPerSecond}
	for {
		client, err := ln.Accept()
		if err != nil {
			return err
		}
		server, err := net.Dial("tcp", target)
		if err != nil {
			return err
		}
		go up.carry(client, server)
		go down.carry(server, client)
	}
}

// book returns when the last of n more bytes will have left.
func (w *wire) book(n int) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.free.Before(now) {
		w.free = now
	}
	w.free = w.free.Add(time.Duration(float64(n) / w.bytesPerSecond * float64(time.Second)))
	return w.free
}

func (w *wire) carry(from, to net.Conn) {
	type buffer = [128 * dataset.KiB]byte
	type packet struct {
		data    *buffer
		length  int
		arrives time.Time
	}
	flight := make(chan packet, 1024)
	defer close(flight)
	go func() {
		defer to.Close()
		for p := range flight {
			sleepUntil(p.arrives)
			if _, err := to.Write(p.data[:p.length]); err != nil {
				_ = from.Close()
			}
			w.buffers.Put(p.data)
		}
	}()
	for {
		data, ok := w.buffers.Get().(*buffer)
		if !ok {
			data = new(buffer)
		}
		n, err := from.Read(data[:])
		if err != nil {
			return
		}
		left := w.book(n)
		flight <- packet{data, n, left.Add(linkDelay)}
		sleepUntil(left.Add(-linkQueue))
	}
}

// sleepUntil asks the kernel, since Go's timers may be a millisecond late.
func sleepUntil(t time.Time) {
	for wait := time.Until(t); wait > 0; wait = time.Until(t) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil)
	}
}
