package main

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/sparkclient"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/wire/spark"
)

func TestSparkUploadsAndSecretsOutliveAKilledService(t *testing.T) {
	ctx, native := testenv.Context(t), fileWith(t, "native")
	s := testbin.Start(t, "serve", "--dir", t.TempDir(), "--dir", t.TempDir(), "--http", "127.0.0.1:0",
		"--spark-uploads", "--spark-lease", "1h", "--spark-cluster-secret-file", fileWith(t, "cluster\n"), "--secret-file", native)
	dial := func(app, secret string) *sparkclient.Conn {
		c, err := sparkclient.Dial(ctx, s.Addr, sparkclient.Options{App: app, Secret: []byte(secret), Crypto: 2})
		testenv.Must(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	attempt, block := spark.AppAttempt{App: "job", Attempt: 1}, testenv.Bytes(1, 70_000)
	testenv.Must(t, dial(spark.ClusterApp, "cluster").Call(ctx, &spark.SetSecret{AppAttempt: attempt, Secret: []byte("own")}, nil))
	c, maps := dial("job", "own"), []int64{1, 2, 3, 4, 5, 6}
	for _, id := range maps {
		m, body := sparkclient.Describe(attempt, 0, id, [][]byte{nil, block})
		testenv.Must(t, c.Upload(ctx, m, body))
	}
	s.Restart()

	c = dial("job", "own")
	var got []byte
	request := &spark.Gather{App: "job", Start: 1, End: 2, ChunkBytes: 1 << 20, Executors: []spark.ExecutorMaps{{Executor: "sluice-1-here", Maps: maps}}}
	_, err := c.Gather(ctx, request, false, func(p sparkclient.Part) error {
		got = append(got, p.Data...)
		return nil
	})
	if err != nil || !bytes.Equal(got, bytes.Repeat(block, len(maps))) {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
	var service spark.Service
	if err := c.Call(ctx, &spark.Lease{AppAttempt: attempt}, &service); err != nil || service != (spark.Service{Features: 15, LeaseMillis: 3_600_000}) {
		t.Errorf("%+v, %v", service, err)
	}
	list := func() string { return testbin.Output(t, "ls", "--addr", s.Addr, "--secret-file", native) }
	if got := list(); !strings.Contains(got, "spark+job+1/0") {
		t.Errorf("ls: %s", got)
	}
	expectExit(t, testbin.Run(t, "put", "etl/0/0", native, "--addr", s.Addr, "--secret-file", native), 1, "takes no uploads")

	testenv.Must(t, c.Call(ctx, &spark.EndApp{AppAttempt: attempt}, nil))
	if got := list(); strings.Contains(got, "job") {
		t.Errorf("ls after the end: %s", got)
	}
	response, err := http.Get("http://" + s.HTTP + "/metrics")
	testenv.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	for _, line := range []string{
		`sluice_engine_sent_runs_total{protocol="spark"} 1`, `sluice_spark_ended_apps_total{by="driver"} 1`, "sluice_spark_leases 0", "sluice_spark_secrets 0",
	} {
		if !bytes.Contains(page, []byte(line+"\n")) {
			t.Errorf("/metrics lacks %s", line)
		}
	}
}
