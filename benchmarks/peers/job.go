//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

const (
	jobRows    = 3_000_000
	jobWarmups = 2
)

// An application is a contestant that is a small Spark cluster, running
// java/Job.java on a peer's server.
type application struct {
	driver *proc.Process
	server *server
	shape  dataset.Shape
}

func (l *lab) submit(ctx context.Context, _ *row, w workload, p peer) (contestant, error) {
	s, err := l.server(ctx, p.server)
	if err != nil {
		return nil, err
	}
	warmer := &entrant{lab: l, peer: p, server: s, target: l.target(s, p.server)}
	if err := warmer.warmUp(ctx); err != nil {
		return nil, err
	}
	a := &application{server: s, shape: w.shape}
	if a.driver, err = l.startDriver(ctx, s.addr); err != nil {
		return nil, err
	}
	for i := 0; i < jobWarmups && l.warmup > 0; i++ {
		if _, err := a.turn(ctx); err != nil {
			return nil, errors.Join(err, a.finish(ctx))
		}
	}
	return a, nil
}

func (l *lab) startDriver(ctx context.Context, service string) (*proc.Process, error) {
	// Workers write under SPARK_HOME, so the application gets one of its own.
	home, err := os.MkdirTemp(l.volume.path("spark"), "app-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Symlink(filepath.Join(l.spark.Home, "jars"), filepath.Join(home, "jars")), l.handOver(home)); err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(service)
	var args []string
	for _, setting := range []string{
		"master=local-cluster[2,1,1024]", "executor.memory=1g", "executor.extraJavaOptions=-XX:-UsePerfData -Djava.io.tmpdir=" + home,
		"driver.host=127.0.0.1", "driver.bindAddress=127.0.0.1", "ui.enabled=false", "master.rest.enabled=false",
		"scheduler.minRegisteredResourcesRatio=1", "cores.max=2", "locality.wait=0", "log.level=WARN",
		"local.dir=" + home, "sql.warehouse.dir=" + home, "sql.adaptive.enabled=false",
		"shuffle.service.enabled=true", "shuffle.service.port=" + port, "shuffle.readHostLocalDisk=false",
	} {
		args = append(args, "-Dspark."+setting)
	}
	cmd, err := l.javaCommand(ctx, append(args, "Job")...)
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, "SPARK_HOME="+home, "HOME="+home)
	return l.start("spark-driver", cmd)
}

func (a *application) turn(ctx context.Context) (report.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*hangTimeout)
	defer cancel()
	var elapsed, wait time.Duration
	var blocks, bytes int64
	before, beforeErr := a.server.BytesRead()
	sample, err := a.server.meter(func() (int64, error) {
		err := a.driver.Ask(ctx, []any{a.shape.Maps, a.shape.Partitions, jobRows}, &elapsed, &wait, &blocks, &bytes)
		return blocks, err
	})
	after, afterErr := a.server.BytesRead()
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return nil, err
	}
	if blocks < int64(a.shape.Maps*a.shape.Partitions/4) || after-before < bytes {
		return nil, fmt.Errorf("the job went round the service: it fetched %d blocks and %d bytes, and the service read %d", blocks, bytes, after-before)
	}
	sample[report.Seconds], sample[report.FetchWait], sample[report.Blocks] = elapsed.Seconds(), wait.Seconds(), float64(blocks)
	return sample, nil
}

func (*application) describe() string { return "2 executors" }

func (a *application) finish(context.Context) error {
	a.driver.Stop()
	return nil
}
