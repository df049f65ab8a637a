//go:build linux

package spark

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

// The Go client stands in for Spark in other tests and in benchmarks, so it and its
// files must suit Spark's own service.
func TestGoClientAgainstSparksService(t *testing.T) {
	forEachSpark(t, func(t *testing.T, install sparktest.Install) {
		jvm := launch(t, install.Java(t.Context(), "-XX:TieredStopAtLevel=1", "testdata/Server.java"))
		const crypto = "spark.network.crypto.enabled=true"
		for _, mode := range []struct {
			server []string
			crypto int
		}{
			{[]string{""}, 0},
			{[]string{secret}, 0},
			{[]string{secret, crypto}, 1},
			{[]string{secret, crypto, "spark.network.crypto.authEngineVersion=2"}, 2},
		} {
			jvm.send(mode.server...)
			port, _ := jvm.receive()
			addr, options := "127.0.0.1:"+port, sparkclient.Options{App: "app", Secret: []byte(mode.server[0]), Crypto: mode.crypto}
			c, err := sparkclient.Dial(testenv.Context(t), addr, options)
			testenv.Must(t, err)
			roundTrip(t, c)
			testenv.Must(t, c.Close())
			if len(options.Secret) > 0 {
				options.Secret = []byte("wrong")
				if _, err := sparkclient.Dial(testenv.Context(t), addr, options); !errors.Is(err, shuffle.ErrUnauthorized) {
					t.Errorf("with a wrong secret: %v", err)
				}
			}
		}
	})
}

func roundTrip(t *testing.T, c *sparkclient.Conn) {
	ctx, l := testenv.Context(t), sparkclient.Layout{Dirs: []string{t.TempDir(), t.TempDir(), t.TempDir()}}
	want := [][]byte{testenv.Bytes(1, 500), testenv.Bytes(2, 3<<20), testenv.Bytes(3, 40_000)}
	testenv.Must(t, l.WriteMap(1, 1<<32, len(want), func(p int) []byte { return want[p] }))
	testenv.Must(t, c.Register(ctx, "app", "1", l))
	request := &wire.FetchBlocks{App: "app", Executor: "1", Shuffle: 1, Maps: []int64{1 << 32}, Counts: []int32{3}, Partitions: []int32{0, 1, 2}}
	for _, fetch := range []func(context.Context, wire.Message, func(sparkclient.Part) error) error{c.Fetch, c.FetchStreams} {
		got := make([][]byte, len(want))
		testenv.Must(t, fetch(ctx, request, func(p sparkclient.Part) error {
			got[p.Chunk] = append(got[p.Chunk], p.Data...)
			return nil
		}))
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Error("the blocks differ")
		}
	}
	data, index := sparkclient.MapFiles(1, 1<<32)
	if n, err := c.Remove(ctx, "app", "1", data, index); n != 2 || err != nil {
		t.Errorf("removed %d files: %v", n, err)
	}
}
