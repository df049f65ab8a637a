package faultproxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// A link is one client's connection, with its connection to the target.
type link struct {
	proxy          *Proxy
	client, server *net.TCPConn
	life           context.Context
	end            context.CancelFunc
}

func (p *Proxy) serve(client *net.TCPConn) {
	defer client.Close()
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	if target == "" {
		return
	}
	server, err := new(net.Dialer).DialContext(p.life, "tcp", target)
	if err != nil {
		return
	}
	p.count(1)
	defer p.count(-1)

	l := &link{proxy: p, client: client, server: server.(*net.TCPConn)}
	l.life, l.end = context.WithCancel(p.life)
	var halves sync.WaitGroup
	halves.Go(func() { l.pump(Up, l.client, l.server) })
	halves.Go(func() { l.pump(Down, l.server, l.client) })
	p.wg.Go(func() { halves.Wait(); l.end() })
	<-l.life.Done()
	_, _ = client.Close(), server.Close()
}

// pump carries one direction until it ends.
func (l *link) pump(d Direction, from, to *net.TCPConn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if errors.Is(err, io.EOF) && to.CloseWrite() == nil {
			return
		}
		if err != nil || !l.carry(d, buf[:n], to) {
			l.end()
			return
		}
	}
}

// carry passes b on with the faults that are due, and reports whether the link
// is still up.
func (l *link) carry(d Direction, b []byte, to *net.TCPConn) bool {
	hooks := l.proxy.hooks
	if hooks.Carried != nil {
		hooks.Carried(d, b)
	}
	for {
		f, struck := l.proxy.due(d, len(b))
		if !struck {
			_, err := to.Write(b)
			return err == nil
		}
		if hooks.Struck != nil {
			hooks.Struck(f)
		}
		if f.Action == Flip {
			b[f.After] ^= 1 << (f.After % 8)
			f.After++
		}
		if _, err := to.Write(b[:f.After]); err != nil || !l.suffer(f) {
			return false
		}
		b = b[f.After:]
	}
}

// suffer reports whether the link outlives the fault.
func (l *link) suffer(f Fault) bool {
	switch f.Action {
	case Reset:
		_, _ = l.client.SetLinger(0), l.server.SetLinger(0)
	case Stall:
		var over <-chan time.Time
		if f.For > 0 {
			over = time.After(f.For)
		}
		select {
		case <-over:
			return true
		case <-l.life.Done():
		}
	}
	return f.Action == Flip
}
