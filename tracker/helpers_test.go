package tracker_test

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(serveDirVariable); dir != "" {
		serveUntilKilled(dir)
	}
	goleak.VerifyTestMain(m)
}

var (
	must = testenv.Must
	id   = shuffle.ID{App: "app"}
)

func wantKind(tb testing.TB, err error, kind shuffle.Kind) {
	tb.Helper()
	if !errors.Is(err, kind) {
		tb.Fatalf("got %v, want an error of kind %q", err, kind.Name())
	}
}

func open(tb testing.TB, options tracker.Options) *tracker.Registry {
	tb.Helper()
	registry, err := tracker.Open(tb.Context(), options)
	must(tb, err)
	tb.Cleanup(func() { _ = registry.Close() })
	return registry
}

func at(executor string) shuffle.Location {
	return shuffle.Location{Executor: executor, Addr: executor + ":1"}
}

// statusOf returns a status whose sizes depend on its map and attempt.
func statusOf(index int, attempt int64, executor string, partitions int) shuffle.MapStatus {
	status := shuffle.MapStatus{
		Map: index, Attempt: attempt, Location: at(executor),
		Content: shuffle.ContentID(index<<8 + int(attempt) + 1), Sizes: make([]shuffle.Size, partitions),
	}
	for p, b := range testenv.Bytes(uint64(status.Content), partitions) {
		status.Sizes[p] = shuffle.Size(b)
	}
	return status
}

func add(tb testing.TB, c *tracker.Client, statuses ...shuffle.MapStatus) {
	tb.Helper()
	_, err := c.AddAll(tb.Context(), id, statuses)
	must(tb, err)
}

// A rig is a tracker that can be restarted. Its network clients live through that.
type rig struct {
	tb       testing.TB
	remote   bool
	options  tracker.Options
	registry *tracker.Registry
	engine   *engine.Engine
	clients  map[string]*tracker.Client

	mu   sync.Mutex
	addr string
}

// onEachTransport runs a test in process, and over a socket.
func onEachTransport(t *testing.T, test func(t *testing.T, remote bool)) {
	t.Run("in process", func(t *testing.T) { test(t, false) })
	t.Run("socket", func(t *testing.T) { test(t, true) })
}

func newRig(tb testing.TB, remote bool, options tracker.Options) *rig {
	r := &rig{tb: tb, remote: remote, options: options, clients: map[string]*tracker.Client{}}
	r.start()
	tb.Cleanup(r.stop)
	return r
}

func (r *rig) start() {
	var err error
	r.registry, err = tracker.Open(r.tb.Context(), r.options)
	must(r.tb, err)
	if r.remote {
		r.engine, err = engine.Start(testenv.Listen(r.tb), engine.Options{Services: []engine.Service{service.New(r.registry)}})
		must(r.tb, err)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.addr = r.engine.Addr().String()
	}
}

func (r *rig) stop() {
	if r.remote {
		must(r.tb, r.engine.Close())
	} else {
		clear(r.clients)
	}
	must(r.tb, r.registry.Close())
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

// client returns the same client, with its cache, each time that it is named.
func (r *rig) client(name string) *tracker.Client {
	if r.clients[name] != nil {
		return r.clients[name]
	}
	c := r.registry.Client()
	if r.remote {
		var err error
		c, err = tracker.NewClient("rig", tracker.ClientOptions{RetryWait: time.Millisecond, Dial: r.dial})
		must(r.tb, err)
	}
	r.clients[name] = c.CachingSmallAnswers()
	r.tb.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *rig) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return new(net.Dialer).DialContext(ctx, network, r.addr)
}
