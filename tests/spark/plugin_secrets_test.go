//go:build linux

package spark

import (
	"bytes"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	wire "github.com/sluice-shuffle/sluice/wire/spark"
)

const clusterSecretSetting = "spark.sluice.clusterSecretFile="

// A tenant is an application with a secret of its own, and a shuffle on the node.
type tenant struct {
	*application
	secret string
	block  *wire.FetchBlocks // a request for one of its blocks
}

func startTenant(t *testing.T, d *driver, ns nodes, addr, credential string) tenant {
	// With a local master Spark generates the secret, as it does on YARN and Kubernetes.
	a := d.startRemote(t, addr, inOneJVM, kryo, "spark.authenticate=true", clusterSecretSetting+credential)
	written := a.smooth("write")
	files := ns.files(a.id, written.Result, "*")
	if len(files) == 0 {
		t.Fatalf("%s stored nothing", a.id)
	}
	attempt := strings.TrimPrefix(filepath.Base(filepath.Dir(filepath.Dir(files[0]))), storePrefix(a.id))
	id, err := strconv.ParseInt(written.Result, 10, 32)
	testenv.Must(t, err)
	return tenant{a, a.step("secret").Result, &wire.FetchBlocks{
		App: a.id, Executor: "sluice-" + attempt + "-test", Shuffle: int32(id), Maps: []int64{written.Maps[0].ID}, Counts: []int32{1}, Partitions: []int32{0},
	}}
}

// fetchAs logs in as an app, and returns how many bytes the request got.
func fetchAs(t *testing.T, addr, app, secret string, request *wire.FetchBlocks) (n int, err error) {
	ctx := testenv.Context(t)
	c, err := sparkclient.Dial(ctx, addr, sparkclient.Options{App: app, Secret: []byte(secret)})
	if err != nil {
		return 0, err
	}
	defer c.Close()
	err = c.Fetch(ctx, request, func(p sparkclient.Part) error {
		n += len(p.Data)
		return nil
	})
	return n, err
}

func testSecretsAndLeases(t *testing.T, d *driver) {
	credential := secretFile(t)
	ns := startNodes(t, nodeHosts[:1], "--spark-uploads", "--spark-cluster-secret-file", credential, "--spark-lease", "5s")
	var mu sync.Mutex
	var overheard []byte
	proxy := faultproxy.New(t, ns[0].Addr, faultproxy.Hooks{Carried: func(_ faultproxy.Direction, b []byte) {
		mu.Lock()
		defer mu.Unlock()
		overheard = append(overheard, b...)
	}})
	second := startDriver(t, d.install, d.classes)
	survivor := startTenant(t, d, ns, proxy.Addr(), credential)
	victim := startTenant(t, second, ns, proxy.Addr(), credential)

	mu.Lock()
	for _, text := range []string{survivor.secret, victim.secret, secret} {
		if bytes.Contains(overheard, []byte(text)) {
			t.Errorf("the secret %q crossed the network in the clear", text)
		}
	}
	mu.Unlock()

	ns[0].Restart() // the secrets are on its disk
	addr := ns[0].Addr
	if n, err := fetchAs(t, addr, victim.id, victim.secret, victim.block); n == 0 || err != nil {
		t.Errorf("an application got %d bytes of its own block: %v", n, err)
	}
	var refusal *sparkclient.Failure
	if n, err := fetchAs(t, addr, survivor.id, survivor.secret, victim.block); n > 0 || !errors.As(err, &refusal) {
		t.Errorf("an application got %d bytes of another's block: %v", n, err)
	}
	for _, wrong := range []string{survivor.secret, secret} {
		if _, err := fetchAs(t, addr, victim.id, wrong, victim.block); !errors.Is(err, shuffle.ErrUnauthorized) {
			t.Errorf("with a secret that is not the application's: %v", err)
		}
	}

	testenv.Must(t, second.process.Kill())
	testenv.Until(t, "the killed driver's files are deleted", func() bool { return len(ns.files(victim.id, "*", "*")) == 0 })
	testenv.Until(t, "its secret is forgotten", func() bool {
		_, err := fetchAs(t, addr, victim.id, victim.secret, victim.block)
		return errors.Is(err, shuffle.ErrUnauthorized)
	})
	// The survivor has been idle for longer than the term, so its driver renewed the lease.
	survivor.read()
}
