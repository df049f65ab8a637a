package mux

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A slowServer takes a fixed time over each call. Like a server of the first
// release, it answers a ping with "unsupported".
type slowServer struct {
	work    time.Duration
	stopsAt time.Duration // when it falls silent
	pings   atomic.Int32
}

func (s *slowServer) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	go s.serve(server)
	return client, nil
}

func (s *slowServer) serve(conn net.Conn) {
	for start := time.Now(); ; {
		header, _, err := ReadFrame(conn, wire.MaxBody)
		if err != nil {
			return
		}
		answer := func(kind wire.Kind, m wire.Message) {
			if frame, _ := wire.AppendFrame(nil, kind, header.ID, m); time.Since(start) < s.stopsAt {
				_, _ = conn.Write(frame)
			}
		}
		switch header.Kind {
		case wire.KindHello:
			answer(wire.KindHello, &wire.Hello{Version: wire.Version})
		case wire.KindPing:
			s.pings.Add(1)
			answer(wire.KindError, wire.ErrorOf(shuffle.ErrUnsupported))
		case wire.KindTrackerPoll:
			time.AfterFunc(7*time.Second, func() { answer(wire.KindReply, &wire.TrackerNews{}) })
		default:
			time.AfterFunc(s.work, func() { answer(wire.KindReply, nil) })
		}
	}
}

func TestOnlyASilentServerTimesOut(t *testing.T) {
	const second, never = time.Second, 24 * time.Hour
	for name, c := range map[string]struct {
		kind          wire.Kind
		work, stopsAt time.Duration
		err           error
		latest        time.Duration
		pings         int32
	}{
		"prompt":          {wire.KindRemove, 19 * second, never, nil, 19 * second, 0},
		"at work":         {wire.KindRemove, 305 * second, never, nil, 305 * second, 10},
		"silent":          {wire.KindRemove, never, second, shuffle.ErrUnavailable, 30 * second, 1},
		"silent later":    {wire.KindRemove, never, 60 * second, shuffle.ErrUnavailable, 110 * second, 3},
		"a stuck tracker": {wire.KindTrackerAdd, never, never, shuffle.ErrUnavailable, 30 * second, 0},
		"stuck on a file": {wire.KindDescribe, never, never, shuffle.ErrUnavailable, 30 * second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &slowServer{work: c.work, stopsAt: c.stopsAt}
				l := newLink(t.Context(), "server", Config{Dial: server.dial, Timeout: DefaultTimeout})
				go l.run()
				start := time.Now()
				var calls sync.WaitGroup
				for range 20 {
					calls.Go(func() {
						err := l.call(t.Context(), nil, c.kind, nil, nil)
						if took := time.Since(start); !errors.Is(err, c.err) || took > c.latest || took < min(c.work, DefaultTimeout) {
							t.Errorf("got %v after %v", err, took)
						}
					})
				}
				calls.Wait()
				if pings := server.pings.Load(); pings > 2*c.pings || pings < c.pings {
					t.Errorf("%d pings, want %d or up to twice that", pings, c.pings)
				}
			})
		})
	}
}

func TestAnsweredPollsDoNotHideAStuckCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &slowServer{work: 24 * time.Hour, stopsAt: 24 * time.Hour}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		l := newLink(ctx, "server", Config{Dial: server.dial, Timeout: DefaultTimeout})
		go l.run()
		go func() {
			for err := error(nil); err == nil; {
				err = l.call(ctx, nil, wire.KindTrackerPoll, nil, nil)
			}
		}()
		time.Sleep(5 * time.Minute)
		start := time.Now()
		err := l.call(ctx, nil, wire.KindTrackerAdd, nil, nil)
		if took := time.Since(start); !errors.Is(err, shuffle.ErrUnavailable) || took != DefaultTimeout {
			t.Errorf("got %v after %v", err, took)
		}
	})
}
