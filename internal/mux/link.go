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
	heard  atomic.Int64 // reads so far

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]chan answer
}

type answer struct {
	kind wire.Kind
	body []byte
}

func newLink(parent context.Context, addr string, config Config) *link {
	l := &link{addr: addr, config: config, ready: make(chan struct{}), send: make(chan []byte), waiting: map[uint32]chan answer{}}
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
		select {
		case frame := <-l.send:
			if _, err := l.conn.Write(frame); err != nil {
				l.fail(Broken(l.addr, err))
			}
		case <-l.life.Done():
			return
		}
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
	silence := time.NewTicker(l.config.Timeout)
	defer silence.Stop()
	for send, heard := l.send, l.heard.Load(); ; {
		select {
		case send <- frame:
			send = nil
		case a := <-answered:
			return a.decode(reply)
		case <-silence.C:
			if l.heard.Load() == heard {
				l.fail(shuffle.ErrUnavailable.Errorf("%s was silent for %v", l.addr, l.config.Timeout))
			}
			heard = l.heard.Load()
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
