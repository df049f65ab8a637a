package service_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/tracker/service"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must  = testenv.Must
	id    = shuffle.ID{App: "app"}
	here  = shuffle.Location{Executor: "e", Addr: "h:1"}
	first = tracker.Query{Shuffle: id, Partitions: shuffle.Partition(0)}
)

func status(index int) shuffle.MapStatus {
	return shuffle.MapStatus{Map: index, Location: here, Content: 1, Sizes: []shuffle.Size{9}}
}

func open(tb testing.TB, options tracker.Options) *tracker.Registry {
	registry, err := tracker.Open(tb.Context(), options)
	must(tb, err)
	tb.Cleanup(func() { must(tb, registry.Close()) })
	return registry
}

func serve(tb testing.TB, s engine.Service, key shuffle.Key) *engine.Engine {
	e, err := engine.Start(testenv.Listen(tb), engine.Options{Services: []engine.Service{s}, Key: key})
	must(tb, err)
	tb.Cleanup(func() { _ = e.Close() })
	return e
}

func connect(tb testing.TB, e *engine.Engine, options tracker.ClientOptions) *tracker.Client {
	c, err := tracker.NewClient(e.Addr().String(), options)
	must(tb, err)
	tb.Cleanup(func() { _ = c.Close() })
	return c
}

func second[T any](_ T, err error) error { return err }

func TestKeyOfAnAppOpensNoOther(t *testing.T) {
	secret, err := shuffle.ParseKey("secret")
	must(t, err)
	key, err := secret.ForApp("own")
	must(t, err)
	ctx, own, registry := t.Context(), shuffle.ID{App: "own"}, open(t, tracker.Options{})
	e := serve(t, service.New(registry), secret)
	admin, c := connect(t, e, tracker.ClientOptions{Key: secret}), connect(t, e, tracker.ClientOptions{Key: key})
	must(t, errors.Join(admin.Register(ctx, id, 2, 1), second(admin.Add(ctx, id, status(0))), c.Register(ctx, own, 1, 1), second(c.Add(ctx, own, status(0)))))
	before, err := admin.Describe(ctx, id)
	must(t, err)

	_, _, totalsErr := c.Totals(ctx, id)
	_, _, repairsErr := c.Repairs(ctx, "app", "h:1", 1)
	refused := map[string]error{
		"register":        c.Register(ctx, shuffle.ID{App: "app", Shuffle: 1}, 1, 1),
		"describe":        second(c.Describe(ctx, id)),
		"shuffles":        second(c.Shuffles(ctx, "app")),
		"add":             second(c.Add(ctx, id, status(1))),
		"lookup":          second(c.Lookup(ctx, first)),
		"missing":         second(c.Missing(ctx, id)),
		"totals":          totalsErr,
		"wait":            c.Wait(ctx, id),
		"addresses":       second(c.Addresses(ctx, id)),
		"remove_output":   second(c.RemoveOutput(ctx, id.Output(0, 0), here, 0)),
		"remove_executor": second(c.RemoveExecutor(ctx, "app", "e")),
		"remove_host":     second(c.RemoveHost(ctx, "app", "h")),
		"remove_shuffle":  c.RemoveShuffle(ctx, id),
		"remove_app":      c.RemoveApp(ctx, "app"),
		"poll":            c.Call(ctx, wire.KindTrackerPoll, &wire.TrackerPoll{Watches: []wire.TrackerWatch{{Shuffle: id}}}, nil),
		"clear":           c.Call(ctx, wire.KindTrackerClear, &wire.TrackerClear{App: "app"}, nil),
		"locate":          c.Call(ctx, wire.KindTrackerLocate, &wire.TrackerLocate{Shuffle: id}, nil),
		"remove_outputs":  second(c.ReportLost(ctx, id, []*shuffle.BlockError{{Block: shuffle.BlockID{OutputID: id.Output(0, 0)}, Location: here}})),
		"retire":          second(c.Retire(ctx, "app", "h:1")),
		"lease":           second(c.Lease(ctx, "app", time.Second)),
		"follow":          second(c.Follow(ctx, first)),
		"place":           second(c.Place(ctx, tracker.Placement{App: "app", Count: 1})),
		"add_copies":      second(c.AddCopies(ctx, id, status(1), []shuffle.Location{here}, 2)),
		"repairs":         repairsErr,
		"purge":           second(c.Purge(ctx, id, "")),
	}
	stats := registry.Stats()
	// These two name no app, and leave out what is another's. See below.
	delete(stats.Calls, "nodes")
	delete(stats.Calls, "fates")
	for name, calls := range stats.Calls {
		if !errors.Is(refused[name], shuffle.ErrUnauthorized) || calls == 0 {
			t.Errorf("%s: %v, in %d calls", name, refused[name], calls)
		}
	}
	if len(stats.Errors) != 1 || stats.Errors[shuffle.ErrUnauthorized] != uint64(len(refused)) {
		t.Errorf("errors: %v", stats.Errors)
	}

	// "Every app" is its own alone.
	if infos, err := c.Shuffles(ctx, ""); err != nil || len(infos) != 1 || infos[0].ID != own {
		t.Errorf("it sees %v, %v", infos, err)
	}
	if n, err := c.RemoveExecutor(ctx, "", "e"); n != 1 || err != nil {
		t.Errorf("it removed %d, %v", n, err)
	}
	if n, err := c.RemoveHost(ctx, "", "h"); n != 0 || err != nil {
		t.Errorf("it removed %d, %v", n, err)
	}
	late := status(1)
	late.Epoch = before.Epoch
	must(t, second(admin.Add(ctx, id, late)))
	must(t, second(admin.Lookup(ctx, first)))
}

// forgetful loses the answer to every other try at a change, after making it.
type forgetful struct {
	engine.Service
	tries atomic.Int64
	lost  func()
}

func (f *forgetful) Call(ctx context.Context, call engine.Call) (wire.Message, error) {
	reply, err := f.Service.Call(ctx, call)
	if call.Kind != wire.KindTrackerLookup && f.tries.Add(1)%2 == 1 {
		f.lost()
		<-ctx.Done()
	}
	return reply, err
}

func TestRepeatedRegistrationWhileReducersLookUp(t *testing.T) {
	const maps = 20
	ctx, registry := testenv.Context(t), open(t, tracker.Options{})
	var conn atomic.Pointer[net.Conn]
	e := serve(t, &forgetful{Service: service.New(registry), lost: func() { _ = (*conn.Load()).Close() }}, shuffle.Key{})
	c := connect(t, e, tracker.ClientOptions{RetryWait: time.Millisecond, Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
		fresh, err := new(net.Dialer).DialContext(ctx, network, addr)
		conn.Store(&fresh)
		return fresh, err
	}})
	must(t, c.Register(ctx, id, maps, 1))
	if err := c.Register(ctx, id, maps, 1); !errors.Is(err, shuffle.ErrExists) {
		t.Errorf("a second call got %v", err)
	}

	// Outputs arrive in pairs, so a lookup that sees half a pair is torn.
	var wg sync.WaitGroup
	for range 3 {
		reducer := connect(t, e, tracker.ClientOptions{})
		wg.Go(func() {
			for {
				result, err := reducer.Lookup(ctx, first)
				if missing, ok := errors.AsType[*shuffle.MissingError](err); ok && len(missing.Maps)%2 == 0 {
					continue
				}
				if err != nil || len(result.Sources) != maps || len(result.Sources[0].Locations) != 1 {
					t.Errorf("got %+v, %v", result, err)
				}
				return
			}
		})
	}
	for index := range maps / 2 {
		must(t, second(c.AddAll(ctx, id, []shuffle.MapStatus{status(index), status(maps - 1 - index)})))
	}
	wg.Wait()
	if stats := registry.Stats(); stats.Outputs != maps || stats.Calls["add"] != maps || stats.Calls["register"] != 4 {
		t.Errorf("got %+v", stats)
	}
	if n, err := c.RemoveExecutor(ctx, "", "e"); n != maps || err != nil {
		t.Errorf("the repeated removal counted %d, %v", n, err)
	}
}

func TestWaitOutlastsRestart(t *testing.T) {
	ctx, registry := testenv.Context(t), open(t, tracker.Options{})
	var current atomic.Pointer[engine.Engine]
	current.Store(serve(t, service.New(registry), shuffle.Key{}))
	c := connect(t, current.Load(), tracker.ClientOptions{
		Timeout: 600 * time.Millisecond, Retries: 50, RetryWait: time.Millisecond,
		Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, current.Load().Addr().String())
		},
	})
	done := make(chan error, 1)
	go func() { done <- c.Wait(ctx, id) }()
	testenv.Until(t, "it has polled again", func() bool { return registry.Stats().Calls["wait"] > 1 })

	next := open(t, tracker.Options{})
	must(t, current.Swap(serve(t, service.New(next), shuffle.Key{})).Shutdown(ctx))
	testenv.Until(t, "the wait has moved", func() bool { return next.Stats().Waiting == 1 })
	must(t, next.Client().Register(ctx, id, 1, 1))
	must(t, second(next.Client().Add(ctx, id, status(0))))
	must(t, <-done)
}

// There are more calls than an engine takes from one connection.
func TestManyCallersShareAClient(t *testing.T) {
	const shuffles = 700
	ctx, registry := testenv.Context(t), open(t, tracker.Options{})
	c := connect(t, serve(t, service.New(registry), shuffle.Key{}), tracker.ClientOptions{Retries: -1})
	errs := make(chan error, 2*shuffles)
	for number := range shuffles {
		go func() { errs <- c.Wait(ctx, shuffle.ID{App: "app", Shuffle: number}) }()
	}
	testenv.Until(t, "all have asked", func() bool { return registry.Stats().Calls["wait"] >= shuffles })
	for number := range shuffles {
		go func() { errs <- c.Register(ctx, shuffle.ID{App: "app", Shuffle: number}, 0, 1) }()
	}
	for range cap(errs) {
		must(t, <-errs)
	}
}

func TestKeyOfAnAppHearsOfNoOther(t *testing.T) {
	ctx, registry := t.Context(), open(t, tracker.Options{})
	ask := func(app string, kind wire.Kind, request wire.Message) wire.Message {
		reply, err := registry.Answer(ctx, tracker.Request{Kind: kind, Body: request.Append(nil), App: app})
		must(t, err)
		return reply
	}
	ask("app", wire.KindTrackerPoll, &wire.TrackerPoll{Node: wire.TrackerNode{Location: here}})
	heard := ask("own", wire.KindTrackerPoll, &wire.TrackerPoll{}).(*wire.TrackerNews).Heard
	must(t, errors.Join(registry.Client().RemoveApp(ctx, "app"), registry.Client().RemoveApp(ctx, "own")))

	news := ask("own", wire.KindTrackerPoll, &wire.TrackerPoll{Heard: heard}).(*wire.TrackerNews)
	fates := ask("own", wire.KindTrackerFates, &wire.TrackerFates{Shuffles: []shuffle.ID{id, {App: "own"}}}).(*wire.TrackerFatesReply).Fates
	nodes := ask("own", wire.KindTrackerNodes, &wire.TrackerNodes{}).(*wire.TrackerNodesReply).Members
	if len(news.Removed) != 1 || news.Removed[0] != shuffle.AppScope("own") || fates[0].Removed || !fates[1].Removed || len(nodes) != 0 {
		t.Errorf("news %+v, fates %+v, nodes %+v", news, fates, nodes)
	}
}

func TestRefusals(t *testing.T) {
	ctx, registry := t.Context(), open(t, tracker.Options{})
	caller := mux.NewCaller(serve(t, service.New(registry), shuffle.Key{}).Addr().String(), mux.Config{})
	defer caller.Close()
	for kind := wire.Kind(0x20); kind <= 0x3f; kind++ {
		want := shuffle.ErrInvalid
		if kind > wire.KindTrackerPurge {
			want = shuffle.ErrUnsupported
		}
		if err := caller.Call(ctx, kind, nil, nil); !errors.Is(err, want) {
			t.Errorf("an empty request of kind %#x: %v", kind, err)
		}
	}
	must(t, registry.Close())
	if err := caller.Call(ctx, wire.KindTrackerShuffles, &wire.TrackerShuffles{}, nil); !errors.Is(err, shuffle.ErrUnavailable) {
		t.Errorf("a tracker that is stopping: %v", err)
	}
}

func TestDebugLogSaysWhoAsked(t *testing.T) {
	for level, want := range map[slog.Level]bool{slog.LevelDebug: true, slog.LevelInfo: false} {
		var log bytes.Buffer
		registry := open(t, tracker.Options{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: level}))})
		e := serve(t, service.New(registry), shuffle.Key{})
		var from net.Addr
		_, _ = connect(t, e, tracker.ClientOptions{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err == nil {
				from = conn.LocalAddr()
			}
			return conn, err
		}}).Lookup(t.Context(), first)
		must(t, e.Close())
		line := fmt.Sprintf(`call=lookup peer=%v app=app shuffle=0 partitions="[0, 1)" error="not registered`, from)
		if strings.Contains(log.String(), line) != want || !want && log.Len() > 0 {
			t.Errorf("at level %v: %s", level, &log)
		}
	}
}
