package mux

import (
	"bufio"
	"context"
	"io"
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
	heard  atomic.Int64  // signs of life so far; see receive
	pings  chan struct{} // asks transmit to send a ping
	pinged atomic.Int64  // one more than heard was at the last ping

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]waiter
}

// usualFrame is a size in bytes that most requests fit in.
const usualFrame = 128

// A waiter is a request that has not been answered.
type waiter struct {
	kind     wire.Kind
	answered chan answer
}

type answer struct {
	kind wire.Kind
	body []byte
}

func newLink(parent context.Context, addr string, config Config) *link {
	l := &link{
		addr: addr, config: config, ready: make(chan struct{}),
		send: make(chan []byte), pings: make(chan struct{}, 1), waiting: map[uint32]waiter{},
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
			id, _ := l.expect(wire.KindPing)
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

// mayTakeLong reports whether a healthy server can be at work on a request for
// longer than the timeout. Any other takes so long only if a disk hangs, and then
// an answered ping would keep the call waiting for ever.
func mayTakeLong(kind wire.Kind) bool {
	return kind == wire.KindRemove || kind == wire.KindList || kind == wire.KindTrackerClear || kind == wire.KindTrackerPurge
}

// A signReader counts each read as a sign of life.
type signReader struct {
	io.Reader
	heard *atomic.Int64
}

func (r signReader) Read(p []byte) (int, error) {
	defer r.heard.Add(1)
	return r.Reader.Read(p)
}

// receive hands out the answers. Each is a sign of life while it arrives, except
// those to a node's polls, which keep coming while a tracker's disk hangs.
func (l *link) receive() error {
	r := bufio.NewReader(l.conn)
	for {
		head, err := r.Peek(wire.HeaderLen)
		if err != nil {
			return err
		}
		var source io.Reader = signReader{r, &l.heard}
		if next, err := wire.ParseHeader(head); err == nil && l.kindOf(next.ID) == wire.KindTrackerPoll {
			source = r
		}
		header, body, err := ReadFrame(source, wire.MaxBody)
		if err != nil {
			return err
		}
		if header.ID == 0 && header.Kind == wire.KindError {
			return Refusal(body)
		}
		if answered := l.forget(header.ID); answered != nil {
			answered <- answer{header.Kind, body}
		}
	}
}

func (l *link) expect(kind wire.Kind) (uint32, chan answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastID++
	for l.lastID == 0 || l.waiting[l.lastID].answered != nil {
		l.lastID++
	}
	w := waiter{kind, make(chan answer, 1)}
	l.waiting[l.lastID] = w
	return l.lastID, w.answered
}

func (l *link) kindOf(id uint32) wire.Kind {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting[id].kind
}

func (l *link) forget(id uint32) chan answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.waiting[id]
	delete(l.waiting, id)
	return w.answered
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
	id, answered := l.expect(kind)
	defer l.forget(id)
	frame, err := wire.AppendFrame(make([]byte, 0, usualFrame), kind, id, request)
	if err != nil {
		return err
	}
	// After two thirds of the timeout in silence the server may be pinged, and has
	// the last third to show that it is at work.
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
				if mayTakeLong(kind) {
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
