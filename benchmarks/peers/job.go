//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/proc"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
)

// warmupJob has more than 200 partitions, so its maps take the writer that the timed
// jobs with small blocks take.
var warmupJob = workload{shape: dataset.Shape{Maps: 250, Partitions: 250}, rows: 2_000_000}

// An application is a contestant that is a small Spark cluster, running
// java/Job.java on a peer's server. It lasts for all the cases of a row.
type application struct {
	driver *proc.Process
	server *server
	job    workload
	cold   *volume // whose files are evicted after the map stage, or nil
}

func (l *lab) submit(ctx context.Context, r *row, w workload, p peer) (contestant, error) {
	s, err := l.server(ctx, p.server)
	if err != nil {
		return nil, err
	}
	warmer := &entrant{lab: l, peer: p, server: s, target: l.target(s, p.server)}
	if err := warmer.warmUp(ctx); err != nil {
		return nil, err
	}
	// A later case may take other code, so it gets a run of its own first.
	a := &application{driver: l.drivers[p.name], server: s, job: w}
	if a.driver == nil {
		if a.driver, err = l.startDriver(ctx, p, s.addr); err != nil {
			return nil, err
		}
		a.job = warmupJob
	}
	if l.warmup > 0 {
		_, err = a.turn(ctx)
	}
	if a.job = w; r.cold {
		a.cold = l.volume
	}
	return a, err
}

func (l *lab) startDriver(ctx context.Context, p peer, service string) (*proc.Process, error) {
	// Workers write under SPARK_HOME, so the application gets one of its own.
	home, err := os.MkdirTemp(l.volume.path("spark"), "app-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Symlink(filepath.Join(l.spark.Home, "jars"), filepath.Join(home, "jars")), l.handOver(home)); err != nil {
		return nil, err
	}
	var args []string
	for _, setting := range []string{
		"master=local-cluster[2,1,1024]", "executor.memory=1g", "executor.extraJavaOptions=-XX:-UsePerfData -Djava.io.tmpdir=" + home,
		"driver.host=127.0.0.1", "driver.bindAddress=127.0.0.1", "ui.enabled=false", "master.rest.enabled=false",
		"scheduler.minRegisteredResourcesRatio=1", "cores.max=2", "locality.wait=0", "log.level=WARN",
		"local.dir=" + home, "sql.warehouse.dir=" + home, "sql.adaptive.enabled=false", "shuffle.readHostLocalDisk=false",
	} {
		args = append(args, "-Dspark."+setting)
	}
	if _, port, _ := net.SplitHostPort(service); p.name == remotePlugin {
		args = append(args, "-Dspark.sluice.nodes="+service)
	} else {
		args = append(args, "-Dspark.shuffle.service.enabled=true", "-Dspark.shuffle.service.port="+port)
	}
	if p.server.plugin {
		jar, err := l.pluginJar(ctx)
		if err != nil {
			return nil, err
		}
		for _, setting := range append(sparktest.PluginSettings(), "spark.executor.extraClassPath="+jar) {
			args = append(args, "-D"+setting)
		}
		args = append(args, "-cp", strings.Join([]string{l.path("java"), jar, l.spark.ClassPath()}, ":"))
	}
	cmd, err := l.javaCommand(ctx, append(args, "Job")...)
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, "SPARK_HOME="+home, "HOME="+home)
	driver, err := l.start("spark-driver", cmd)
	if err != nil {
		return nil, err
	}
	l.drivers[p.name] = driver
	if modelled := l.volume.disk; modelled != nil {
		// The executors, which start seconds later, inherit the limits.
		err = modelled.Limit(driver.Pid())
	}
	return driver, err
}

// pluginJar returns the Spark plug-in, which it builds the first time.
func (l *lab) pluginJar(ctx context.Context) (string, error) {
	jar := l.path("sluice-spark.jar")
	if _, err := os.Stat(jar); err == nil {
		return jar, nil
	}
	dir, err := checkout(ctx)
	if err != nil {
		return "", err
	}
	build := exec.CommandContext(ctx, "go", "run", "-C", dir, "./tools/spark-plugin", "-spark", l.spark.Home, "-o", jar)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the plug-in: %w\n%s", err, output)
	}
	return jar, l.handOver(jar)
}

func (l *lab) stopDrivers() {
	for _, driver := range l.drivers {
		driver.Stop()
	}
	clear(l.drivers)
}

func (a *application) turn(ctx context.Context) (report.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*hangTimeout)
	defer cancel()
	shape := a.job.shape
	var mapStage, rest, reduceTasks, wait time.Duration
	var blocks, bytes int64
	before, beforeErr := a.server.jobTraffic(ctx)
	sample, err := a.server.meter(func() (int64, error) {
		err := a.driver.Ask(ctx, []any{shape.Maps, shape.Partitions, a.job.rows}, &mapStage)
		if err == nil && a.cold != nil {
			err = a.cold.evictJobs(ctx, shape.Maps)
		}
		if err == nil {
			err = a.driver.Ask(ctx, []any{"reduce"}, &rest, &reduceTasks, &wait, &blocks, &bytes)
		}
		return blocks, err
	})
	after, afterErr := a.server.jobTraffic(ctx)
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return nil, err
	}
	if served := after.bytes - before.bytes; blocks < int64(shape.Maps*shape.Partitions/4) || served < bytes {
		return nil, fmt.Errorf("the job went round the service: it fetched %d blocks and %d bytes, and the service read %d", blocks, bytes, served)
	}
	if a.server.http != "" && after.gathers == before.gathers {
		return nil, errors.New("the plug-in made no gathered read")
	}
	sample[report.Seconds], sample[report.ReduceTime], sample[report.FetchWait] = (mapStage + rest).Seconds(), reduceTasks.Seconds(), wait.Seconds()
	sample[report.Blocks], sample[report.BlockSize] = float64(blocks), float64(bytes/blocks)
	return sample, nil
}

func (*application) describe() string { return "2 executors" }

func (*application) finish(context.Context) error { return nil }

// evictJobs drops the shuffle files of the Spark applications from the page cache.
func (v *volume) evictJobs(ctx context.Context, maps int) error {
	paths, _ := filepath.Glob(filepath.Join(v.path("spark"), "app-*", "spark-*", "executor-*", "blockmgr-*", "*", "shuffle_*"))
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.Contains(filepath.Base(path), ".checksum") })
	if len(paths) < 2*maps {
		return fmt.Errorf("found %d data and index files of %d maps", len(paths), maps)
	}
	if err := errors.Join(v.flush(), v.disk.AwaitIdle(ctx)); err != nil {
		return err
	}
	return evict(paths)
}

// jobTraffic is what a server has served so far.
type jobTraffic struct{ bytes, gathers int64 }

var (
	sentSeries    = regexp.MustCompile(`(?m)^sluice_engine_sent_bytes_total\{.*\} (\S+)$`)
	gathersSeries = regexp.MustCompile(`(?m)^sluice_engine_sent_runs_total\{protocol="spark"\} (\S+)$`)
)

// jobTraffic asks the server or, if it has no metrics, the kernel.
func (s *server) jobTraffic(ctx context.Context) (jobTraffic, error) {
	if s.http == "" {
		bytes, err := s.BytesRead()
		return jobTraffic{bytes: bytes}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.http+"/metrics", nil)
	if err != nil {
		return jobTraffic{}, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return jobTraffic{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	sum := func(series *regexp.Regexp) (total int64) {
		for _, match := range series.FindAllSubmatch(text, -1) {
			n, parseErr := strconv.ParseFloat(string(match[1]), 64)
			err = errors.Join(err, parseErr)
			total += int64(n)
		}
		return total
	}
	traffic := jobTraffic{sum(sentSeries), sum(gathersSeries)}
	return traffic, err
}
