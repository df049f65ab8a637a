package spark

import (
	"crypto/tls"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/sparkauth"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

var secret = []byte("the secret of every app")

func TestHandshakes(t *testing.T) {
	onBothDrivers(t, setup{Options: Options{Secret: secret}}, func(t *testing.T, r *rig) {
		blocks := r.write(0, 100, 20<<10, 3<<20)
		for crypto := range 3 {
			c, err := r.dialWith(sparkclient.Options{App: "app", Secret: secret, Crypto: crypto})
			testenv.Must(t, err)
			r.want(c, one(0, 0, 1, 2), blocks...)
			_, err = r.dialWith(sparkclient.Options{App: "app", Secret: []byte("a guess"), Crypto: crypto})
			wantFailure(t, err, "the secret is wrong")
			_, err = r.dialWith(sparkclient.Options{Secret: secret, Crypto: crypto})
			wantFailure(t, err, "app name is empty")

			c, err = r.dialWith(sparkclient.Options{App: "other", Secret: secret, Crypto: crypto})
			testenv.Must(t, err)
			for _, m := range []wire.Message{
				one(0, 0),
				&wire.OpenBlocks{App: "app", Executor: "1"},
				&wire.RegisterExecutor{App: "app", Executor: "1", Dirs: r.roots, SubDirs: 1},
				&wire.GetLocalDirs{App: "app", Executors: []string{"1"}},
				&wire.RemoveBlocks{App: "app", Executor: "1", Files: []string{"shuffle_0_0_0.data"}},
				&wire.Diagnose{App: "app", Executor: "1"},
			} {
				wantFailure(t, c.Call(r.ctx, m, nil), `authenticated for app "other"`)
			}
		}
		if strings.Contains(r.log.String(), string(secret)) || r.engine.Stats().Sent.Copy.Bytes < 4*3<<20 {
			t.Errorf("the secret is in the log, or encrypted bytes do not count as copied: %+v", r.engine.Stats().Sent)
		}
	})
}

func TestNothingButTheHandshakeBeforeItSucceeds(t *testing.T) {
	onBothDrivers(t, setup{Options: Options{Secret: secret}}, func(t *testing.T, r *rig) {
		r.write(0, 10)
		for _, midway := range []bool{false, true} {
			connect := func() *raw {
				c := r.raw()
				if midway {
					c.send(rpc(&wire.SASL{App: "app"}))
					c.expect(wire.RPCResponse, "nonce")
				}
				return c
			}
			for _, frame := range [][]byte{
				rpc(one(0, 0)), rpc(body{}), rpc(&wire.GetLocalDirs{App: "app"}),
				append(header(wire.Header{Type: wire.RPCRequest, BodyLen: 1 << 30}), 9),
			} {
				c := connect()
				c.send(frame, rpc(one(0, 0)))
				c.expect(wire.RPCFailure, "spark.authenticate")
				c.expectEnd()
			}
			for _, frame := range [][]byte{
				chunkRequest(1, 0), streamRequest(1, 0), header(wire.Header{Type: wire.OneWay}),
				header(wire.Header{Type: wire.UploadStream}), header(wire.Header{Type: wire.MergedMetaRequest}),
				header(wire.Header{Type: wire.StreamRequest, Name: make([]byte, 100<<10)})[:8<<10],
			} {
				c := connect()
				c.send(frame)
				c.expectEnd()
			}
			c := connect()
			c.send(rpc(&wire.SASL{App: "app", Token: make([]byte, 8<<10)})[:100])
			c.expect(wire.RPCFailure, "before the handshake")
			c.expectEnd()
		}
	})
}

func TestUnauthenticatedPeerGetsLittleTime(t *testing.T) {
	onBothDrivers(t, setup{Options: Options{Secret: secret}, engine: engine.Options{HandshakeTimeout: 50 * time.Millisecond}}, func(t *testing.T, r *rig) {
		c := r.raw()
		c.send([]byte{0})
		c.expectEnd()
	})
}

// An offer that was overheard passes the key exchange, but opens nothing.
func TestReplayedOfferAndOtherCiphers(t *testing.T) {
	r := start(t, setup{Options: Options{Secret: secret}})
	offer, _, err := sparkauth.Offer(secret, "app")
	testenv.Must(t, err)
	for phrase, next := range map[string][]byte{"do not decrypt": []byte("sent with another key"), "AES/GCM/NoPadding is not offered": rpc(one(0, 0))} {
		c := r.raw()
		c.send(rpc(offer), next)
		c.expect(wire.RPCResponse, "app")
		c.expectEnd()
		r.wantLogged(phrase)
	}
}

func TestFailedKeyExchangeDoesNotFallBackToSASL(t *testing.T) {
	c := start(t, setup{Options: Options{Secret: secret}}).raw()
	offer, _, err := sparkauth.Offer([]byte("a guess"), "app")
	testenv.Must(t, err)
	c.send(rpc(offer), rpc(&wire.SASL{App: "app"}))
	c.expect(wire.RPCFailure, "the secret is wrong")
	c.expect(wire.RPCFailure, "the secret is wrong")
	c.expectEnd()
}

func TestRequireEncryption(t *testing.T) {
	r := start(t, setup{Options: Options{Secret: secret, RequireEncryption: true}})
	_, err := r.dialWith(sparkclient.Options{App: "app", Secret: secret})
	wantFailure(t, err, "spark.network.crypto.enabled")
	c, err := r.dialWith(sparkclient.Options{App: "app", Secret: secret, Crypto: 2})
	testenv.Must(t, err)
	r.want(c, one(0, 0), r.write(0, 10)...)
}

func TestTLS(t *testing.T) {
	id := sparktest.NewIdentity(t)
	for _, secret := range [][]byte{nil, secret} {
		r := start(t, setup{Options: Options{Secret: secret}, engine: engine.Options{TLS: &tls.Config{Certificates: []tls.Certificate{id.Certificate}}}})
		c, err := r.dialWith(sparkclient.Options{App: "app", Secret: secret, TLS: &tls.Config{RootCAs: id.Pool}})
		testenv.Must(t, err)
		r.want(c, one(0, 0, 1), r.write(0, 10, 1<<20)...)
		wantFailure(t, r.dial().Call(r.ctx, one(0, 0), nil), "spark.ssl.rpc.enabled")
	}
}
