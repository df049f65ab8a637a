package mux

import (
	"bufio"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A link is one connection of a Caller, from its dial to its failure.
type link struct {
	addr   string
	config Config
	life   context.Context // its cause is what ended the link
	fail   context.CancelCauseFunc
	ready  chan struct{} // closed once conn is set
	conn   net.Conn
	app    string // the only one that the server speaks for, if it has only that one's key
	send   chan []byte
	heard  atomic.Int64  // reads so far
	pings  chan struct{} // asks transmit to send a ping
	pinged atomic.Int64  // one more than heard was at the last ping

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]chan answer
}

type answer struct {
	kind wire.Kind
	body []byte
}

func newLink(parent context.Context, addr string, config Config) *link {
	l := &link{
		addr: addr, config: config, ready: make(chan struct{}),
		send: make(chan []byte), pings: make(chan struct{}, 1), waiting: map[uint32]chan answer{},
	}
	l.life, l.fail = context.WithCancelCause(parent)
	return l
}

func (l *link) connected() bool {
	select {
	case <-l.ready:
		return true
	default:
		return false
	}
}

func (l *link) run() {
	conn, app, err := Connect(l.life, l.addr, l.config)
	if err != nil {
		l.fail(err)
		return
	}
	l.conn, l.app = conn, app
	close(l.ready)
	var wg sync.WaitGroup
	wg.Go(func() { l.fail(Broken(l.addr, l.receive())) })
	wg.Go(l.transmit)
	<-l.life.Done()
	_ = conn.Close()
	wg.Wait()
}

func (l *link) transmit() {
	for {
		var frame []byte
		select {
		case frame = <-l.send:
		case <-l.pings:
			// Nobody reads the answer, since its arrival is all that matters. A
			// server that does not know pings answers too, with "unsupported".
			id, _ := l.expect()
			frame, _ = wire.AppendFrame(nil, wire.KindPing, id, nil) // an empty body always fits
		case <-l.life.Done():
			return
		}
		if _, err := l.conn.Write(frame); err != nil {
			l.fail(Broken(l.addr, err))
		}
	}
}

// ping asks the server for a sign of life. Of all calls that have heard nothing
// since the same read, only the first sends one.
func (l *link) ping(heard int64) {
	previous := l.pinged.Swap(heard + 1)
	if previous == heard+1 {
		return
	}
	select {
	case l.pings <- struct{}{}:
	default:
	}
}

// Read notes each sign of life.
func (l *link) Read(p []byte) (int, error) {
	defer l.heard.Add(1)
	return l.conn.Read(p)
}

func (l *link) receive() error {
	r := bufio.NewReader(l)
	for {
		header, body, err := readFrame(r, wire.MaxBody)
		if err != nil {
			return err
		}
		if header.ID == 0 && header.Kind == wire.KindError {
			return Refusal(body)
		}
		if waiter := l.forget(header.ID); waiter != nil {
			waiter <- answer{header.Kind, body}
		}
	}
}

func (l *link) expect() (uint32, chan answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.lastID++; l.lastID == 0 || l.waiting[l.lastID] != nil; {
		l.lastID++
	}
	l.waiting[l.lastID] = make(chan answer, 1)
	return l.lastID, l.waiting[l.lastID]
}

func (l *link) forget(id uint32) chan answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiter := l.waiting[id]
	delete(l.waiting, id)
	return waiter
}

func (l *link) call(ctx context.Context, within func(app string) bool, kind wire.Kind, request, reply wire.Message) error {
	select {
	case <-l.ready:
	case <-l.life.Done():
		return context.Cause(l.life)
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.app != "" && !within(l.app) {
		return Outside(l.addr, l.app)
	}
	id, answered := l.expect()
	defer l.forget(id)
	frame, err := wire.AppendFrame(nil, kind, id, request)
	if err != nil {
		return err
	}
	// After two thirds of the timeout in silence the server is pinged, and has the
	// last third to show that it is at work.
	grace := l.config.Timeout / 3
	silence := time.NewTimer(l.config.Timeout - grace)
	defer silence.Stop()
	for send, heard, inGrace := l.send, l.heard.Load(), false; ; {
		select {
		case send <- frame:
			send = nil
		case a := <-answered:
			return a.decode(reply)
		case <-silence.C:
			switch now := l.heard.Load(); {
			case now != heard:
				heard, inGrace = now, false
				silence.Reset(l.config.Timeout - grace)
			case inGrace:
				l.fail(shuffle.ErrUnavailable.Errorf("%s was silent for %v", l.addr, l.config.Timeout))
			default:
				// A Describe reads one file. If that takes so long, the disk hangs,
				// and an answered ping would keep the call waiting for ever.
				if kind != wire.KindDescribe {
					l.ping(heard)
				}
				inGrace = true
				silence.Reset(grace)
			}
		case <-ctx.Done():
			return ctx.Err()
		case <-l.life.Done():
			if len(answered) == 0 {
				return context.Cause(l.life)
			}
		}
	}
}

func (a answer) decode(reply wire.Message) error {
	switch {
	case a.kind == wire.KindError:
		failure := new(wire.Error)
		if err := failure.Decode(a.body); err != nil {
			return err
		}
		return failure
	case a.kind != wire.KindReply:
		return shuffle.ErrUnsupported.Errorf("an answer of kind %#x", uint8(a.kind))
	case reply == nil:
		return nil
	}
	return reply.Decode(a.body)
}
