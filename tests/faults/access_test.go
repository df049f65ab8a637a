package faults

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/mux"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
	"github.com/sluice-shuffle/sluice/wire"
)

func newKey(t *testing.T, secret string) shuffle.Key {
	key, err := shuffle.ParseKey(secret)
	testenv.Must(t, err)
	return key
}

func appKey(t *testing.T, secret shuffle.Key, app string) shuffle.Key {
	key, err := secret.ForApp(app)
	testenv.Must(t, err)
	return key
}

func second[T any](_ T, err error) error { return err }

// everyRequest makes each kind of request about job, those that destroy it last.
func (c *cluster) everyRequest(from *sluice.Node, check func(name string, err error)) {
	ctx, at, id, f, tr := c.ctx, c.server.Location(), job.Output(0, 0), from.Fetcher(), from.Tracker()
	read, err := f.Fetch(ctx, fetcher.Request{Shuffle: job, Partitions: sluice.Partition(0), Sources: []shuffle.Source{{Locations: []shuffle.Location{at}}}})
	c.must(err)
	check("fetch", c.drain(read, sluice.Partition(0)))
	check("describe an output", second(f.Describe(ctx, at.Addr, id)))
	for _, err = range f.List(ctx, at.Addr, shuffle.AppScope(job.App)) { // the error comes last
	}
	check("list", err)
	check("register", tr.Register(ctx, shuffle.ID{App: job.App, Shuffle: 2}, 1, 1))
	check("describe", second(tr.Describe(ctx, job)))
	check("shuffles", second(tr.Shuffles(ctx, job.App)))
	check("add", second(tr.Add(ctx, job, shuffle.MapStatus{Attempt: 9, Location: at, Content: 9, Sizes: []shuffle.Size{1}})))
	check("lookup", second(tr.Lookup(ctx, tracker.Query{Shuffle: job, Partitions: sluice.Partition(0)})))
	check("missing", second(tr.Missing(ctx, job)))
	_, _, err = tr.Totals(ctx, job)
	check("totals", err)
	check("wait", tr.Wait(ctx, job))
	check("addresses", second(tr.Addresses(ctx, job)))
	check("poll", tr.Call(ctx, wire.KindTrackerPoll, &wire.TrackerPoll{Watches: []wire.TrackerWatch{{Shuffle: job}}}, nil))
	check("clear", tr.Call(ctx, wire.KindTrackerClear, &wire.TrackerClear{App: job.App}, nil))
	check("locate", tr.Call(ctx, wire.KindTrackerLocate, &wire.TrackerLocate{Shuffle: job, Partitions: sluice.Partition(0)}, nil))
	check("remove outputs", tr.Call(ctx, wire.KindTrackerRemoveOutputs, &wire.TrackerRemoveOutputs{Shuffle: job}, nil))
	check("lease", tr.Call(ctx, wire.KindTrackerLease, &wire.TrackerLease{App: job.App}, nil))
	check("follow", tr.Call(ctx, wire.KindTrackerFollow, &wire.TrackerFollow{Shuffle: job, Partitions: sluice.Partition(0)}, nil))
	check("place", tr.Call(ctx, wire.KindTrackerPlace, &wire.TrackerPlace{App: job.App, Count: 1}, nil))
	copies := &wire.TrackerAddCopies{Output: job.Output(0, 9), Content: 9, Locations: []shuffle.Location{at}, Sizes: []shuffle.Size{1}}
	check("add copies", tr.Call(ctx, wire.KindTrackerAddCopies, copies, nil))
	check("repairs", tr.Call(ctx, wire.KindTrackerRepairs, &wire.TrackerRepairs{App: job.App, Addr: at.Addr, Limit: 1}, nil))
	check("purge", tr.Call(ctx, wire.KindTrackerPurge, &wire.TrackerPurge{Shuffle: shuffle.ID{App: job.App, Shuffle: 2}}, nil))
	check("retire", second(tr.Retire(ctx, job.App, "elsewhere:1")))
	check("remove an output", second(tr.RemoveOutput(ctx, id, at, 0)))
	check("remove an executor", second(tr.RemoveExecutor(ctx, job.App, at.Executor)))
	check("remove a host", second(tr.RemoveHost(ctx, job.App, at.Addr)))
	check("remove a shuffle", tr.RemoveShuffle(ctx, job))
	check("remove an app", tr.RemoveApp(ctx, job.App))
	for _, scope := range []shuffle.Scope{shuffle.OutputScope(id), shuffle.ShuffleScope(job), shuffle.AppScope(job.App)} {
		check("remove the files of "+scope.String(), second(f.Remove(ctx, at.Addr, scope)))
	}
}

func TestOnlyTheRightKeyOpensAnyRequest(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Key = newKey(t, "right")
		c := newCluster(t, server, sluice.Options{Key: appKey(t, server.Key, job.App)})
		c.fill(c.server, 1, small)
		other := appKey(t, server.Key, "jo")
		for who, key := range map[string]shuffle.Key{
			"no key":                     {},
			"a wrong secret":             newKey(t, "wrong"),
			"a key from a wrong secret":  appKey(t, newKey(t, "wrong"), job.App),
			"another app's key":          other,
			"another app's key, renamed": newKey(t, strings.Replace(other.Reveal(), "/jo/", "/job/", 1)),
		} {
			c.everyRequest(start(t, sluice.Options{Tracker: c.server.Addr(), Key: key}), func(name string, err error) {
				if shuffle.KindOf(err) != shuffle.ErrUnauthorized {
					t.Errorf("%s, with %s: %v", name, who, err)
				}
			})
		}
		c.everyRequest(c.reader, func(name string, err error) {
			if err != nil {
				t.Errorf("%s, with the app's key: %v", name, err)
			}
		})
		// These two name no app. Package tracker/service tests that they show no other's.
		c.must(second(c.reader.Tracker().Nodes(c.ctx)))
		c.must(c.reader.Tracker().Call(c.ctx, wire.KindTrackerFates, &wire.TrackerFates{}, nil))
		for name, calls := range c.server.Registry().Stats().Calls {
			if calls == 0 {
				t.Errorf("the tracker's call %q was not tried", name)
			}
		}
	})
}

func TestRequestsThatNameNoAppStayWithinTheKeysOwn(t *testing.T) {
	secret := newKey(t, "right")
	c := newCluster(t, sluice.Options{Key: secret}, sluice.Options{Key: appKey(t, secret, "other")})
	c.fill(c.server, 1, small)
	at, tr := c.server.Location(), c.reader.Tracker()
	for info, err := range c.reader.Fetcher().List(c.ctx, at.Addr, shuffle.Scope{}) {
		t.Errorf("listed %v, %v", info.ID, err)
	}
	if infos, err := tr.Shuffles(c.ctx, ""); len(infos) > 0 || err != nil {
		t.Errorf("listed %v, %v", infos, err)
	}
	late := c.write(c.server, job.Output(0, 1), small)
	c.wantKind(second(c.reader.Fetcher().Remove(c.ctx, at.Addr, shuffle.Scope{})), shuffle.ErrInvalid)
	c.must(second(tr.RemoveExecutor(c.ctx, "", at.Executor)))
	c.must(second(tr.RemoveHost(c.ctx, "", at.Addr)))
	c.must(second(late.Commit(c.ctx)))
	c.must(c.read(c.server, sluice.Partition(0), sluice.ReadOptions{Pinned: map[int]int64{0: 0}}))
}

func TestAClientWithAKeyRefusesAServerWithout(t *testing.T) {
	c := newCluster(t, sluice.Options{}, sluice.Options{Key: newKey(t, "right")})
	c.fill(c.server, 1, small)
	c.wantKind(c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{}), shuffle.ErrUnauthorized)
}

// A tape records what is written to it from any goroutine.
type tape struct {
	mu sync.Mutex
	b  []byte
}

func (t *tape) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.b = append(t.b, b...)
	return len(b), nil
}

func (t *tape) bytes() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Clone(t.b)
}

func record(t *testing.T, target string) (_ *faultproxy.Proxy, up, down *tape) {
	tapes := map[faultproxy.Direction]*tape{faultproxy.Up: {}, faultproxy.Down: {}}
	proxy := faultproxy.New(t, target, faultproxy.Hooks{Carried: func(d faultproxy.Direction, b []byte) { _, _ = tapes[d].Write(b) }})
	return proxy, tapes[faultproxy.Up], tapes[faultproxy.Down]
}

func TestSecretsAreNeverOnTheWireOrInLogs(t *testing.T) {
	secret, wrong, logs := newKey(t, "correct horse battery"), newKey(t, "incorrect donkey staple"), new(tape)
	proxy, up, down := record(t, "")
	options := sluice.Options{Key: secret, Advertise: proxy.Addr(), Logger: slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: slog.LevelDebug}))}
	m, node := newModel(t), start(t, options)
	proxy.SetTarget(node.Addr())
	m.fill(node, 1, small)

	ofApp := appKey(t, secret, job.App)
	digits := ofApp.Reveal()[strings.LastIndex(ofApp.Reveal(), "/")+1:]
	raw, err := hex.DecodeString(digits)
	m.must(err)
	options.Advertise, options.Tracker = "", proxy.Addr()
	for i, key := range []shuffle.Key{secret, ofApp, wrong} {
		options.Key = key
		err := m.read(start(t, options), sluice.Partition(0), sluice.ReadOptions{})
		if (err != nil) != (i == 2) {
			t.Fatalf("with key %d: %v", i, err)
		}
		_, _ = fmt.Fprintf(logs, "%v %+v %#v", err, options, key)
	}
	if !bytes.Contains(down.bytes(), m.owed(job.Output(0, 0), sluice.Partition(0))) || !bytes.Contains(logs.bytes(), []byte("request failed")) {
		t.Fatal("the recordings lack what is known to have passed")
	}
	for where, tape := range map[string]*tape{"sent": up, "answered": down, "logged": logs} {
		for _, text := range []string{secret.Reveal(), wrong.Reveal(), digits, string(raw)} {
			if bytes.Contains(tape.bytes(), []byte(text)) {
				t.Errorf("%q was %s", text, where)
			}
		}
	}
}

func TestARecordedHandshakeOpensNeitherEnd(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Key = newKey(t, "right")
		m, node := newModel(t), start(t, server)
		m.fill(node, 1, small)
		proxy, up, down := record(t, node.Addr())
		conn, _, err := mux.Connect(m.ctx, proxy.Addr(), mux.Config{Key: server.Key})
		m.must(err)
		m.must(conn.Close())

		replay := dial(t, node.Addr())
		replay.send(append(up.bytes(), fetchOf(0)...))
		_, _, err = replay.receive()
		m.must(err)
		_, _, err = replay.receive()
		m.wantKind(err, shuffle.ErrUnauthorized)
		replay.wantClosed()

		impostor := testenv.Listen(t)
		var served sync.WaitGroup
		defer served.Wait()
		served.Go(func() {
			if conn, err := impostor.Accept(); err == nil {
				defer conn.Close()
				_, _ = conn.Write(down.bytes())
				_, _ = io.Copy(io.Discard, conn)
			}
		})
		if conn, _, err = mux.Connect(m.ctx, impostor.Addr().String(), mux.Config{Key: server.Key}); err == nil {
			_ = conn.Close()
		}
		m.wantKind(err, shuffle.ErrUnauthorized)
	})
}

func TestNothingIsAnsweredBeforeTheProof(t *testing.T) {
	t.Parallel()
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Key, server.Engine.HandshakeTimeout = newKey(t, "right"), 2*time.Second
		m, node := newModel(t), start(t, server)
		m.fill(node, 1, small)
		hello := frame(wire.KindHello, &wire.Hello{Version: wire.Version, Nonce: make([]byte, wire.NonceLen)})
		slow := dial(t, node.Addr())
		slow.send(hello[:5])
		for _, request := range [][]byte{
			fetchOf(0), hello, frame(wire.KindAuth, &wire.Auth{}), frame(wire.KindRemove, &wire.Remove{Scope: shuffle.ShuffleScope(job)}),
			frame(wire.KindTrackerRemoveApp, &wire.TrackerApp{App: job.App}),
		} {
			p := dial(t, node.Addr())
			p.send(append(bytes.Clone(hello), request...))
			_, _, err := p.receive()
			m.must(err)
			_, _, err = p.receive()
			m.wantKind(err, shuffle.ErrUnauthorized)
			p.wantClosed()
		}
		slow.wantClosed()
		m.must(m.read(node, sluice.Partition(0), sluice.ReadOptions{}))
	})
}

func TestTLSLetsInOnlyTheRightCertificates(t *testing.T) {
	host, user, stranger := sparktest.NewIdentity(t), sparktest.NewIdentity(t), sparktest.NewIdentity(t)
	plain := &tls.Config{Certificates: []tls.Certificate{host.Certificate}}
	mutual := &tls.Config{Certificates: plain.Certificates, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: user.Pool}
	as := func(id sparktest.Identity) *tls.Config {
		return &tls.Config{RootCAs: host.Pool, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &id.Certificate, nil }}
	}
	for name, test := range map[string]struct {
		server, client *tls.Config
		want           shuffle.Kind
	}{
		"TLS":                         {plain, &tls.Config{RootCAs: host.Pool}, 0},
		"mutual TLS":                  {mutual, as(user), 0},
		"an unknown server":           {plain, &tls.Config{RootCAs: stranger.Pool}, shuffle.ErrUnauthorized},
		"a server of another name":    {plain, &tls.Config{RootCAs: host.Pool, ServerName: "other.invalid"}, shuffle.ErrUnauthorized},
		"a client without TLS":        {plain, nil, shuffle.ErrUnauthorized},
		"no client certificate":       {mutual, &tls.Config{RootCAs: host.Pool}, shuffle.ErrUnauthorized},
		"a stranger's certificate":    {mutual, as(stranger), shuffle.ErrUnauthorized},
		"a server that lacks any TLS": {nil, as(user), shuffle.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, sluice.Options{ServerTLS: test.server}, sluice.Options{ClientTLS: test.client})
			c.fill(c.server, 1, large)
			c.everyRequest(c.reader, func(name string, err error) {
				if test.want == 0 && err != nil || test.want != 0 && !errors.Is(err, test.want) {
					t.Errorf("%s: %v", name, err)
				}
			})
		})
	}
}

func TestEncryptionHidesTheBytesAndCopiesThem(t *testing.T) {
	host := sparktest.NewIdentity(t)
	for _, encrypted := range []bool{false, true} {
		proxy, _, down := record(t, "")
		server, reader := sluice.Options{Advertise: proxy.Addr(), Key: newKey(t, "right")}, sluice.Options{Tracker: proxy.Addr(), Key: newKey(t, "right")}
		server.Dirs = []string{t.TempDir()} // outputs in memory are always copied
		if encrypted {
			server.ServerTLS, reader.ClientTLS = &tls.Config{Certificates: []tls.Certificate{host.Certificate}}, &tls.Config{RootCAs: host.Pool}
		}
		m, node := newModel(t), start(t, server)
		proxy.SetTarget(node.Addr())
		m.fill(node, 1, medium)
		m.everyWay(start(t, reader), sluice.Partition(0), sluice.ReadOptions{}, m.must)

		testenv.Until(t, "the bytes are counted", func() bool { return node.Engine().Stats().Sent.Total().Bytes == 4*medium })
		sent, visible := node.Engine().Stats().Sent, bytes.Contains(down.bytes(), m.owed(job.Output(0, 0), sluice.Partition(0))[:64])
		if visible == encrypted || encrypted && sent.Copy.Bytes != 4*medium || !encrypted && runtime.GOOS == "linux" && sent.ZeroCopy().Bytes != 4*medium {
			t.Errorf("encrypted %v: visible %v, sent %+v", encrypted, visible, sent)
		}
	}
}
