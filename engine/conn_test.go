package engine_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// raw is a body of any bytes.
type raw []byte

func (r raw) Append(b []byte) []byte { return append(b, r...) }
func (r raw) Decode([]byte) error    { return nil }

func TestRequestsMayArriveAByteAtATime(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100)
		r.start(engine.Options{})
		c := r.dial()
		for _, b := range append(c.frame(wire.KindHello, &wire.Hello{Version: 9}), c.frame(wire.KindFetch, &wire.Fetch{Shuffle: id, Spans: []wire.Span{spanOf(o, 0, 0)}})...) {
			c.write([]byte{b})
		}
		if a := c.next(); a.Kind != wire.KindHello {
			r.Fatalf("%+v", a)
		}
		c.expect(o.Blocks[0])
	})
}

func TestABadRequestIsRefusedAndTheConnectionGoesOn(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100)
		r.start(engine.Options{})
		c, good := r.connect(), []wire.Span{spanOf(o, 0, 0)}
		whole := (&wire.Fetch{Shuffle: id, Spans: good}).Append(nil)
		for _, test := range []struct {
			kind wire.Kind
			body wire.Message
			want shuffle.Kind
		}{
			{0x7f, make(raw, 1<<20), shuffle.ErrUnsupported},
			{0x20, nil, shuffle.ErrUnsupported},
			{wire.KindList, &wire.List{}, shuffle.ErrUnsupported},
			{wire.KindFetch, nil, shuffle.ErrInvalid},
			{wire.KindFetch, raw(whole[:len(whole)-1]), shuffle.ErrInvalid},
			{wire.KindFetch, &wire.Fetch{Shuffle: shuffle.ID{App: "../x"}, Spans: good}, shuffle.ErrInvalid},
			{wire.KindFetch, &wire.Fetch{Shuffle: id, Flags: 0x80, Spans: good}, shuffle.ErrUnsupported},
			{wire.KindFetch, &wire.Fetch{Shuffle: id, Spans: slices.Repeat(good, wire.MaxSpans+1)}, shuffle.ErrLimit},
			{wire.KindFetch, &wire.Fetch{Shuffle: id, Spans: []wire.Span{{Count: 1, Cap: piece + 1}, good[0]}}, shuffle.ErrLimit},
			{wire.KindDescribe, &wire.Describe{Output: id.Output(5, 0)}, shuffle.ErrLost},
		} {
			c.write(c.frame(test.kind, test.body))
			if a := c.expectError(test.want); a.ID != c.lastID {
				r.Errorf("the answer has id %d", a.ID)
			}
			c.fetch(good...)
			c.expect(o.Blocks[0])
		}
	})
}

func TestADamagedFrameEndsTheConnection(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100, 100)
		r.start(engine.Options{})
		for i := 0; ; i++ {
			c := r.connect()
			frame := c.frame(wire.KindFetch, &wire.Fetch{Shuffle: id, Spans: []wire.Span{spanOf(o, 0, 0)}})
			if i == len(frame) {
				break
			}
			frame[i] ^= 2
			c.write(frame)
			c.expectError(shuffle.ErrGarbled)
			c.expectClose()
		}
		for _, stranger := range []string{"GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01"} {
			c := r.dial()
			c.write([]byte(stranger))
			c.expectClose()
		}
	})
}

func TestSilentConnectionsAreClosed(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), piece)
		r.start(engine.Options{IdleTimeout: 500 * time.Millisecond, HandshakeTimeout: 2 * time.Second})
		mute, idle, halfway, deaf := r.dial(), r.connect(), r.connect(), r.connect()
		halfway.write(halfway.frame(0x7f, make(raw, 100))[:50])
		deaf.fetch(slices.Repeat([]wire.Span{spanOf(o, 0, 0)}, 200)...)
		for _, c := range []*client{mute, idle, halfway} {
			c.expectClose()
		}
		testenv.Until(r, "all are closed", func() bool { s := r.engine.Stats(); return s.Connections == 0 && s.QueuedBytes == 0 })
	})
}

func TestAConnectionPastTheLimitIsToldSo(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{MaxConnections: 1})
		first := r.connect()
		if _, _, err := mux.Connect(r.ctx, r.engine.Addr().String(), mux.Config{}); !errors.Is(err, shuffle.ErrLimit) || !mux.Retryable(err) || r.engine.Stats().Refused != 1 {
			r.Errorf("got %v", err)
		}
		must(r, first.conn.Close())
		testenv.Until(r, "there is room", func() bool { return r.engine.Stats().Connections == 0 })
		r.connect()
	})
}

func TestShutdownFinishesTransfersUnderWay(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), piece)
		reached, release := r.hold(0)
		r.start(engine.Options{})
		c, idle := r.connect(), r.connect()
		c.fetch(slices.Repeat([]wire.Span{spanOf(o, 0, 0)}, 30)...)
		<-reached
		done := make(chan error)
		go func() { done <- r.engine.Shutdown(r.ctx) }()
		testenv.Until(r, "it stops accepting", func() bool { return !r.engine.Serving() })
		release()
		for range 30 {
			c.expect(o.Blocks[0])
		}
		c.expectClose()
		idle.expectClose()
		must(r, <-done)
	})
}

func TestShutdownCutsWhatOutlastsItsContext(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 10)
		reached, _ := r.hold(0)
		r.start(engine.Options{})
		c := r.connect()
		c.fetch(spanOf(o, 0, 0))
		<-reached
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		if err := r.engine.Shutdown(ctx); !errors.Is(err, context.Canceled) || r.engine.Stats().Connections != 0 {
			r.Errorf("got %v", err)
		}
	})
}

// waiter is a Service whose calls last until their context ends.
type waiter struct{ started, ended chan struct{} }

func (waiter) Handles(kind wire.Kind) bool { return kind == 0x70 }

func (w waiter) Call(ctx context.Context, _ engine.Call) (wire.Message, error) {
	w.started <- struct{}{}
	<-ctx.Done()
	w.ended <- struct{}{}
	return nil, ctx.Err()
}

func TestCallsAreBoundedAndEndWithTheirConnection(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		const limit = 512
		o, w := r.Add(id.Output(0, 0), 10), waiter{make(chan struct{}, limit), make(chan struct{}, limit)}
		r.start(engine.Options{Services: []engine.Service{w}})
		c := r.connect()
		for range limit + 1 {
			c.write(c.frame(0x70, nil))
		}
		c.expectError(shuffle.ErrBusy)
		c.fetch(spanOf(o, 0, 0))
		c.expect(o.Blocks[0])
		must(r, c.conn.Close())
		for range limit {
			<-w.ended
		}
	})
}

func TestCloseLeavesNoDescriptor(t *testing.T) {
	before := testenv.Descriptors(t)
	t.Run("engines", func(t *testing.T) {
		onBothDrivers(t, func(r *rig) {
			o := r.Add(id.Output(0, 0), piece)
			r.start(engine.Options{})
			c := r.connect()
			c.fetch(slices.Repeat([]wire.Span{spanOf(o, 0, 0)}, 100)...)
			c.expect(o.Blocks[0])
			must(r, r.engine.Close())
		})
	})
	if after := testenv.Descriptors(t); after > before {
		t.Errorf("%d descriptors, up from %d", after, before)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, options := range []engine.Options{{Loops: -1}, {IdleTimeout: -1}, {Services: []engine.Service{nil}}} {
		if _, err := engine.Start(testenv.Listen(t), options); !errors.Is(err, shuffle.ErrInvalid) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

// indexless is a resolver that returns neither an index nor an error.
type indexless struct{}

func (indexless) Open(context.Context, shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	return nil, nil, nil
}

func TestAResolverThatGivesNoIndexIsAnError(t *testing.T) {
	e, err := engine.Start(testenv.Listen(t), engine.Options{Resolver: indexless{}})
	must(t, err)
	defer e.Close()
	c := (&rig{T: t, ctx: testenv.Context(t), engine: e}).connect()
	c.fetch(wire.Span{Count: 1})
	c.expectError(shuffle.ErrInternal)
	c.write(c.frame(wire.KindDescribe, &wire.Describe{Output: id.Output(0, 0)}))
	c.expectError(shuffle.ErrInternal)
}
