package engine_test

import (
	"net"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// FuzzSession sends any body, in a sound frame, to a server with a secret and to
// one without. The first must refuse it; the second must still serve the next
// request, with batches and without.
func FuzzSession(f *testing.F) {
	files := testfiles.New(f)
	o := files.Add(id.Output(0, 0), 100, 0, 40000)
	key, err := shuffle.ParseKey("secret")
	must(f, err)
	var engines [2]*engine.Engine
	for i, key := range []shuffle.Key{{}, key} {
		engines[i], err = engine.Start(testenv.Listen(f), engine.Options{Resolver: files, Key: key})
		must(f, err)
		f.Cleanup(func() { must(f, engines[i].Close()) })
	}
	f.Add(uint8(wire.KindFetch), (&wire.Fetch{Shuffle: id, Spans: []wire.Span{{Count: 3, Cap: 200}, spanOf(o, 2, 0)}}).Append(nil))
	f.Add(uint8(wire.KindDescribe), (&wire.Describe{Output: o.ID}).Append(nil))
	f.Add(uint8(wire.KindAuth), (&wire.Auth{App: "a", Proof: make([]byte, 32)}).Append(nil))
	f.Fuzz(func(t *testing.T, kind uint8, body []byte) {
		body = body[:min(len(body), 2000)]
		stranger := (&rig{T: t, ctx: t.Context(), engine: engines[1]}).dial()
		stranger.write(stranger.frame(wire.KindHello, &wire.Hello{Version: 1, Nonce: make([]byte, wire.NonceLen)}))
		stranger.write(stranger.frame(wire.Kind(kind), raw(body)))
		if hello, a := stranger.next(), stranger.next(); hello.Kind != wire.KindHello || a.Kind != wire.KindError {
			t.Fatalf("before any proof: %+v", a)
		}

		must(t, stranger.conn.(*net.TCPConn).SetLinger(0)) // or closed ports would pile up

		for _, features := range []wire.Features{0, wire.FeatureBatches} {
			c := (&rig{T: t, ctx: t.Context(), engine: engines[0], features: features}).connect()
			c.write(c.frame(wire.Kind(kind), raw(body)))
			c.fetch(spanOf(o, 0, 0))
			a := c.next()
			for a.ID == 1 {
				a = c.next()
			}
			if a.err != nil || string(a.payload) != string(o.Blocks[0]) {
				t.Fatalf("afterwards, with features %v: %+v", features, a)
			}
			must(t, c.conn.(*net.TCPConn).SetLinger(0))
		}
	})
}
