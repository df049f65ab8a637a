package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const killedMaps, killedPartitions = 12, 5

// killedBlock is empty, small, or several pieces long.
func killedBlock(m, p int) []byte {
	return testenv.Bytes(uint64(m*killedPartitions+p), []int{0, 1, 700, 70_000, 1<<20 + 1}[(m+p)%killedPartitions])
}

// writeUntilKilled is an executor: it commits every map, begins one more attempt,
// and waits.
func writeUntilKilled(t *testing.T, dir, addr string) {
	ctx, id := testenv.Context(t), shuffle.ID{App: "etl"}
	node, err := sluice.Start(ctx, sluice.Options{Dirs: []string{dir}, Advertise: addr, Service: true, Tracker: addr})
	testenv.Must(t, err)
	testenv.Must(t, node.Register(ctx, id, killedMaps, killedPartitions))
	for m := range killedMaps {
		w, err := node.Create(ctx, id.Output(m, 0), sluice.WriteOptions{})
		testenv.Must(t, err)
		for p := range killedPartitions {
			testenv.Must(t, w.Append(p, killedBlock(m, p)))
		}
		_, err = w.Commit(ctx)
		testenv.Must(t, err)
	}
	w, err := node.Create(ctx, id.Output(0, 1), sluice.WriteOptions{InOrder: true})
	testenv.Must(t, err)
	testenv.Must(t, w.Append(0, make([]byte, 1<<20)))
	fmt.Println("written")
	<-ctx.Done()
}

func TestOutputsOfAKilledWriterAreServed(t *testing.T) {
	if dir := os.Getenv("WRITER_DIR"); dir != "" {
		writeUntilKilled(t, dir, os.Getenv("WRITER_ADDR"))
		return
	}
	dir := t.TempDir()
	s := testbin.Start(t, "serve", "--dir", dir, "--with-tracker")
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(testbin.Environ(), "WRITER_DIR="+dir, "WRITER_ADDR="+s.Addr)
	writer := testbin.Spawn(t, cmd)
	testenv.Until(t, "it has written", func() bool { return writer.Exited() || strings.Contains(writer.Stdout(), "written") })
	if writer.Exited() {
		t.Fatalf("the writer failed: %+v", writer.Wait())
	}
	writer.Kill()

	for p := range killedPartitions {
		var want []byte
		for m := range killedMaps {
			want = append(want, killedBlock(m, p)...)
		}
		if got := testbin.Output(t, "get", "etl/0", strconv.Itoa(p), "--tracker", s.Addr); !bytes.Equal([]byte(got), want) {
			t.Errorf("partition %d: %d bytes differ from the %d written", p, len(got), len(want))
		}
	}
	expectExit(t, testbin.Run(t, "get", "etl/0/0.1", "0", "--addr", s.Addr), 1, "lost")
}

func TestTLS(t *testing.T) {
	server, client, stranger := sparktest.NewIdentity(t), sparktest.NewIdentity(t), sparktest.NewIdentity(t)
	dir := t.TempDir()
	serve := []string{"serve", "--dir", dir, "--http", "127.0.0.1:0", "--tls-cert", server.CertFile, "--tls-key", server.KeyFile}
	plain, mutual := testbin.Start(t, serve...), testbin.Start(t, append(serve, "--tls-client-ca", client.CertFile)...)
	trusting := []string{"--tls-ca", server.CertFile}
	as := func(id sparktest.Identity) []string {
		return append([]string{"--tls-cert", id.CertFile, "--tls-key", id.KeyFile}, trusting...)
	}
	for _, c := range []struct {
		addr  string
		flags []string
		code  int
		says  string
	}{
		{plain.Addr, trusting, 0, ""},
		{plain.Addr, nil, 1, "TLS"},
		{plain.Addr, []string{"--tls-ca", stranger.CertFile}, 1, "certificate"},
		{plain.Addr, append([]string{"--tls-server-name", "other"}, trusting...), 1, "certificate"},
		{plain.Addr, []string{"--tls-ca", server.KeyFile}, 2, "holds no certificate"},
		{mutual.Addr, as(client), 0, ""},
		{mutual.Addr, trusting, 1, "TLS|tls"},
		{mutual.Addr, as(stranger), 1, "TLS|tls"},
	} {
		result := testbin.Run(t, append([]string{"ls", "--retries", "0", "--addr", c.addr}, c.flags...)...)
		if said, _ := regexp.MatchString(c.says, result.Stderr); !said || result.Code != c.code {
			t.Errorf("%v: %+v; want code %d and %q", c.flags, result, c.code, c.says)
		}
	}

	// An answer is counted after it is sent, so some must be followed by another.
	r := benchReport(t, startBench(t, t.TempDir(), "--json --maps 2 --partitions 8 --concurrency 1 --duration 0", append(as(client), "--addr", mutual.Addr, "--dir", dir, "--metrics", mutual.HTTP)...).Wait())
	if r.ZeroCopyShare == nil || *r.ZeroCopyShare != 0 {
		t.Errorf("encryption gives up zero-copy, yet the share is %v", r.ZeroCopyShare)
	}
}

func TestLsRmAndInspectCoverSpark(t *testing.T) {
	app := newSparkApp(t, 100)
	s := testbin.Start(t, "serve", "--dir", t.TempDir(), "--spark-dir", app.root)
	testenv.Must(t, app.register(t, s.Addr, sparkclient.Options{}))
	if got := testbin.Output(t, "ls", "--addr", s.Addr); !regexp.MustCompile(`app-1/0 +spark +1 +1 +100 B`).MatchString(got) {
		t.Errorf("ls: %s", got)
	}

	data, index := sparkclient.MapFiles(0, 0)
	if got := testbin.Output(t, "inspect", app.layout.Path(data)); !strings.Contains(got, "every ADLER32 checksum matches") {
		t.Errorf("inspect: %s", got)
	}
	testenv.Must(t, app.layout.WriteFile(data, bytes.Repeat([]byte{1}, 100)))
	expectExit(t, testbin.Run(t, "inspect", app.layout.Path(index)), 1, "partition 0 is damaged")

	testbin.Output(t, "rm", "app-1", "--addr", s.Addr)
	if left := filesUnder(t, app.root); len(left) > 0 {
		t.Errorf("rm left %v", left)
	}
}

func TestRetentionTouchesSparkOnlyWhenAsked(t *testing.T) {
	app, dir := newSparkApp(t, 100), t.TempDir()
	// A short expiry makes the sweeps of Spark's directories frequent.
	serve := []string{"serve", "--dir", dir, "--spark-dir", app.root, "--spark-expiry", "10ms"}
	testbin.Output(t, "put", "etl/0/0", fileWith(t, "apple"), "--dir", dir)
	s := testbin.Start(t, append(serve, "--retention", "200ms")...)
	testenv.Must(t, app.register(t, s.Addr, sparkclient.Options{}))
	testbin.Output(t, "put", "later/0/0", fileWith(t, "apple"), "--dir", dir)
	testenv.Until(t, "the native apps are cleared", func() bool { return !strings.Contains(testbin.Output(t, "ls", "--addr", s.Addr), " sluice ") })
	testenv.Must(t, app.fetch(t, s.Addr, nil))
	s.Kill()

	testbin.Start(t, append(serve, "--spark-retention", "10ms")...)
	testenv.Until(t, "Spark's app is cleared", func() bool { return len(filesUnder(t, app.root)) == 0 })
}

func httpGet(client *http.Client, addr, path string) (body string, err error) {
	response, err := client.Get("http://" + addr + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	b, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return string(b), err
}

func TestHTTPAndProfilesOnRequest(t *testing.T) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	if s := testbin.Start(t, "tracker"); s.HTTP != "" {
		t.Errorf("HTTP is on by default, at %s", s.HTTP)
	}
	service := testbin.Start(t, "serve", "--dir", t.TempDir(), "--spark-dir", t.TempDir(), "--http", "127.0.0.1:0")
	tracker := testbin.Start(t, "tracker", "--http", "127.0.0.1:0", "--pprof")
	// More requests than there may be connections: closed ones must not count.
	for range maxHTTPConnections {
		_, err := httpGet(client, service.HTTP, "/healthz")
		testenv.Must(t, err)
	}
	for _, c := range []struct{ addr, path, says string }{
		{service.HTTP, "/", "<html"},
		{service.HTTP, "/readyz", ""},
		{service.HTTP, "/metrics", "sluice_spark"},
		{tracker.HTTP, "/metrics", "sluice_tracker"},
		{tracker.HTTP, "/debug/pprof/", "goroutine"},
	} {
		if body, err := httpGet(client, c.addr, c.path); err != nil || !strings.Contains(body, c.says) {
			t.Errorf("%s: %v; want %q in %.200q", c.path, err, c.says, body)
		}
	}
	if _, err := httpGet(client, service.HTTP, "/debug/pprof/"); err == nil {
		t.Error("profiles are served without --pprof")
	}
}

func TestAnInterruptedPutLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	r, w, err := os.Pipe()
	testenv.Must(t, err)
	defer r.Close()
	defer w.Close()
	cmd := testbin.Command(t, "put", "etl/0/0", "-", "--dir", dir)
	cmd.Stdin = r
	p := testbin.Spawn(t, cmd)
	_, err = w.Write(make([]byte, 4<<20)) // returns once most of it was read
	testenv.Must(t, err)
	p.Signal(os.Interrupt)
	expectExit(t, p.Wait(), 130, "interrupted")
	if left := append(filesUnder(t, dir), filesUnder(t, filepath.Join(dir, ".sluice", "tmp"))...); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}
