//go:build linux

package spark

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// A client is Spark's ExternalBlockStoreClient, without a cluster round it.
type client struct{ *program }

func (c client) want(want string, words ...string) {
	c.t.Helper()
	c.send(words...)
	if got, ok := c.receive(); !ok || got != want {
		c.t.Fatalf("%q: got %.600s; want %q", words, got, want)
	}
}

func (c client) wantError(phrase string, words ...string) {
	c.t.Helper()
	c.send(words...)
	if got, ok := c.receive(); ok || !strings.Contains(got, phrase) {
		c.t.Errorf("%q: got %.600s; want an exception with %q", words, got, phrase)
	}
}

func (c client) connect(s *service, secret string, settings ...string) {
	c.want("", append([]string{"connect", s.port, secret}, settings...)...)
}

func digests(blocks ...[]byte) string {
	var all []string
	for _, b := range blocks {
		all = append(all, fmt.Sprintf("%x", sha256.Sum256(b)))
	}
	return strings.Join(all, " ")
}

// exercise makes every call that Spark has.
func (c client) exercise(s *service) {
	l := sparkclient.Layout{Dirs: s.roots, Checksum: "CRC32"}
	blocks := [][]byte{testenv.Bytes(1, 500), testenv.Bytes(2, 3<<20), testenv.Bytes(3, 40_000)}
	testenv.Must(c.t, l.WriteMap(0, 7, len(blocks), func(p int) []byte { return blocks[p] }))
	testenv.Must(c.t, l.WriteFile("rdd_2_3", blocks[2]))

	c.want("", "register", l.Dirs[0], l.Dirs[1])
	c.want(strings.Join(l.Dirs, " "), "dirs")
	for _, how := range []string{"fetch", "download"} {
		c.want(digests(blocks...), how, "shuffle_0_7_0", "shuffle_0_7_1", "shuffle_0_7_2")
		c.want(digests(bytes.Join(blocks[1:], nil)), how, "shuffle_0_7_1_3")
		c.want(digests(blocks[2]), how, "rdd_2_3")
		c.wantError("Failed to open file", how, "shuffle_0_8_0")
	}
	c.want("CHECKSUM_VERIFY_PASS", "diagnose", "7", fmt.Sprint(crc32.ChecksumIEEE(blocks[0])), "CRC32")
	c.want("NETWORK_ISSUE", "diagnose", "7", "1", "CRC32")
	c.want("TOO_LATE_BLOCK_PUSH 0 true", "merge")
	c.want("2", "remove", "shuffle_0_7_0.data", "shuffle_0_7_0.index")
	c.wantError("Failed to open file", "fetch", "shuffle_0_7_0")
}

func TestSparksClient(t *testing.T) {
	forEachSpark(t, func(t *testing.T, install sparktest.Install) {
		jvm := launch(t, install.Java(t.Context(), "-XX:TieredStopAtLevel=1", "testdata/Client.java", t.TempDir()))
		run := func(name string, test func(client)) {
			t.Run(name, func(t *testing.T) { test(client{&program{t, jvm.stdin, jvm.answers}}) })
		}
		const crypto, refused = "spark.network.crypto.enabled=true", "the secret is wrong"
		open, guarded := serve(t), serve(t, "--spark-secret-file", secretFile(t))

		run("no authentication", func(c client) {
			c.connect(open, "")
			c.exercise(open)
			c.wantError("--spark-dir", "register", c.t.TempDir())
			c.connect(guarded, "")
			c.wantError("spark.authenticate", "register", guarded.roots[0])
			c.connect(open, secret)
			c.wantError("--spark-secret-file", "register", open.roots[0])
		})
		run("no --spark-dir", func(c client) {
			_, port, _ := strings.Cut(testbin.Start(c.t, "serve", "--dir", c.t.TempDir()).Addr, ":")
			c.connect(&service{port: port}, "")
			c.wantError("--spark-dir", "register", open.roots[0])
		})
		run("SASL", func(c client) {
			c.connect(guarded, secret)
			c.exercise(guarded)
			c.connect(guarded, "wrong")
			c.wantError(refused, "register", guarded.roots[0])
		})
		strict := serve(t, "--spark-secret-file", secretFile(t), "--spark-require-encryption")
		for _, version := range []string{"1", "2"} {
			run("AES-CTR version "+version, func(c client) {
				version := "spark.network.crypto.authEngineVersion=" + version
				c.connect(strict, secret, crypto, version)
				c.exercise(strict)
				c.connect(guarded, "wrong", crypto, version)
				c.wantError(refused, "register", guarded.roots[0])
			})
		}
		run("modes that are not offered", func(c client) {
			c.connect(strict, secret)
			c.wantError("spark.network.crypto.enabled", "register", strict.roots[0])
			c.connect(guarded, secret, "spark.authenticate.enableSaslEncryption=true")
			c.wantError("spark.authenticate.enableSaslEncryption", "register", guarded.roots[0])
			c.connect(strict, secret, crypto, "spark.network.crypto.cipher=AES/GCM/NoPadding")
			c.wantError("closed", "register", strict.roots[0])
			testenv.Until(c.t, "the log names the cipher", func() bool { return strings.Contains(strict.Stderr(), "AES/GCM/NoPadding is not offered") })
		})
		run("TLS", func(c client) {
			id := sparktest.NewIdentity(c.t)
			s := serve(c.t, "--spark-secret-file", secretFile(c.t), "--tls-cert", id.CertFile, "--tls-key", id.KeyFile)
			c.connect(s, secret)
			c.wantError("spark.ssl.rpc.enabled", "register", s.roots[0])
			if install.IsSpark3() {
				return
			}
			trusting := func(id sparktest.Identity) []string {
				store := id.CertFile + ".jks"
				c.want("", "trust", id.CertFile, store, "password")
				return []string{
					"spark.ssl.rpc.enabled=true", "spark.ssl.rpc.keyStore=" + store, "spark.ssl.rpc.keyStorePassword=password",
					"spark.ssl.rpc.trustStore=" + store, "spark.ssl.rpc.trustStorePassword=password",
				}
			}
			c.connect(s, secret, trusting(id)...)
			c.exercise(s)
			c.connect(s, "wrong", trusting(id)...)
			c.wantError(refused, "register", s.roots[0])
			c.connect(s, secret, trusting(sparktest.NewIdentity(c.t))...)
			// Spark reports the handshake or the closed channel, whichever it meets first.
			c.wantError("Exception", "register", s.roots[0])
			testenv.Until(c.t, "the service logs the refused certificate", func() bool { return strings.Contains(s.Stderr(), "TLS handshake") })
		})
		if log := guarded.Stderr() + strict.Stderr(); strings.Contains(log, secret) {
			t.Error("the secret is in the log")
		}
	})
}
