package member

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

// refuseCalls answers the handshake, and then every call with "unsupported".
func refuseCalls(conn net.Conn, calls *atomic.Int32) {
	for buf := make([]byte, 4096); ; {
		if _, err := conn.Read(buf); err != nil { // A pipe delivers one frame at a time.
			return
		}
		header, _ := wire.ParseHeader(buf)
		frame, _ := wire.AppendFrame(nil, wire.KindHello, 0, &wire.Hello{Version: wire.Version})
		if header.Kind != wire.KindHello {
			calls.Add(1)
			frame, _ = wire.AppendFrame(nil, wire.KindError, header.ID, wire.ErrorOf(shuffle.ErrUnsupported))
		}
		_, _ = conn.Write(frame)
	}
}

func TestAnIdleNodeSeldomAsksAnOldTracker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		client, err := tracker.NewClient("old", tracker.ClientOptions{Dial: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go refuseCalls(far, &calls)
			return near, nil
		}})
		testenv.Must(t, err)
		defer client.Close()
		store, err := blockstore.Open(t.Context(), blockstore.Options{Dirs: []string{t.TempDir()}})
		testenv.Must(t, err)
		defer store.Close()
		defer Join(Config{Tracker: client, Store: store}).Close()
		time.Sleep(time.Hour)
		if n := calls.Load(); n < 12 || n > 30 {
			t.Errorf("%d calls in an hour", n)
		}
	})
}
