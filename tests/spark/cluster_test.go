//go:build linux

package spark

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// An app is testdata/app.py on a Master and two Workers, with two executors.
type app struct {
	*program
	service *service
	scratch string
}

func submit(t *testing.T, install sparktest.Install, s *service, settings ...string) *app {
	// Workers write under SPARK_HOME, so the app gets one of its own.
	scratch, home := t.TempDir(), t.TempDir()
	for _, name := range []string{"bin", "jars", "python"} {
		testenv.Must(t, os.Symlink(filepath.Join(install.Home, name), filepath.Join(home, name)))
	}
	const quickStart = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
	args := append([]string{
		"testdata/app.py", scratch,
		"spark.master=local-cluster[2,1,1024]", "spark.executor.memory=700m",
		"spark.driver.host=127.0.0.1", "spark.driver.bindAddress=127.0.0.1",
		"spark.driver.extraJavaOptions=" + quickStart + " -Djava.io.tmpdir=" + scratch, "spark.executor.extraJavaOptions=" + quickStart,
		"spark.ui.port=0", "spark.ui.showConsoleProgress=false", "spark.master.rest.enabled=false",
		"spark.network.timeout=600s", "spark.shuffle.registration.timeout=60000", "spark.locality.wait=0",
		"spark.sql.warehouse.dir=" + scratch, "spark.sql.shuffle.partitions=24", "spark.sql.autoBroadcastJoinThreshold=-1",
		"spark.local.dir=" + strings.Join(s.roots, ","),
		"spark.shuffle.service.enabled=true", "spark.shuffle.service.port=" + s.port,
		"spark.shuffle.readHostLocalDisk=false",
	}, settings...)
	cmd := exec.Command(install.Python, args...)
	cmd.Env = append(install.Environ(), "SPARK_HOME="+home, "TMPDIR="+scratch)
	return &app{launch(t, cmd), s, scratch}
}

// traffic is what Spark's tasks counted during a step.
type traffic struct{ Remote, ToDisk, Local, Retried int64 }

func (a *app) do(step string) traffic {
	a.t.Helper()
	a.send(step)
	return a.finish(step)
}

func (a *app) finish(step string) (counted traffic) {
	a.t.Helper()
	text, ok := a.receive()
	if !ok {
		_ = json.Unmarshal([]byte(text), &text)
		a.t.Fatalf("step %s: %s", step, text)
	}
	testenv.Must(a.t, json.Unmarshal([]byte(text), &counted))
	if a.t.Logf("%s: %+v", step, counted); counted.Retried > 0 {
		a.t.Errorf("step %s: a task failed or a stage was retried", step)
	}
	return counted
}

// fetch runs a step whose remote bytes the service must have carried.
func (a *app) fetch(step string) traffic {
	a.t.Helper()
	before := a.service.carried(a.t)
	counted := a.do(step)
	if carried := a.service.carried(a.t) - before; counted.Remote == 0 || carried != counted.Remote {
		a.t.Errorf("step %s: Spark fetched %d bytes, and the service sent %d", step, counted.Remote, carried)
	}
	return counted
}

// carried returns how many bytes of blocks the service has sent to Spark.
func (s *service) carried(t *testing.T) int64 { return metric(t, s.Server, sentToSpark) }

// inspect has "sluice inspect" verify one of the outputs that Spark wrote.
func (a *app) inspect(algorithm string) {
	find := func(name string) (paths []string) {
		for _, root := range a.service.roots {
			found, _ := filepath.Glob(filepath.Join(root, "spark-*", "executor-*", "blockmgr-*", "*", name))
			paths = append(paths, found...)
		}
		return paths
	}
	sums := find("*.checksum." + algorithm)
	if len(sums) == 0 {
		a.t.Fatalf("Spark wrote no checksums by %s", algorithm)
	}
	stem, _, _ := strings.Cut(filepath.Base(sums[0]), ".")
	if report := testbin.Output(a.t, append([]string{"inspect"}, find(stem+".*")...)...); !strings.Contains(report, algorithm) {
		a.t.Errorf("the checksums went unchecked:\n%s", report)
	}
}

// restartInMidReduce keeps the service down until a reducer has come for it.
func (a *app) restartInMidReduce() {
	a.send("read_gated")
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(filepath.Join(a.scratch, "reducing")); err == nil {
			break
		} else if len(a.answers) > 0 || time.Now().After(deadline) {
			a.finish("read_gated")
			a.t.Fatal("no reducer paused")
		}
	}
	a.service.Kill()
	ln, err := net.Listen("tcp", a.service.Addr)
	testenv.Must(a.t, err)
	defer ln.Close()
	testenv.Must(a.t, ln.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	testenv.Must(a.t, os.WriteFile(filepath.Join(a.scratch, "gate"), nil, 0o644))
	conn, err := ln.Accept()
	testenv.Must(a.t, err)
	_, _ = conn.Close(), ln.Close()

	began := time.Now()
	a.service.Restart()
	a.t.Logf("the service was back after %v", time.Since(began))
	if a.finish("read_gated"); a.service.carried(a.t) == 0 {
		a.t.Error("the new process served nothing")
	}
}

func (s *service) holdsDeletedFiles() bool {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.Pid()))
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.Contains(target, "blockmgr-") && strings.HasSuffix(target, "(deleted)") {
			return true
		}
	}
	return false
}

func TestJobsOutliveExecutorsAndTheService(t *testing.T) {
	forEachSpark(t, func(t *testing.T, install sparktest.Install) {
		a := submit(t, install, serve(t), "spark.network.maxRemoteBlockSizeFetchToMem=512k",
			"spark.shuffle.service.fetch.rdd.enabled=true", "spark.shuffle.service.removeShuffle=true",
			"spark.storage.localDiskByExecutors.cacheSize=0") // or cached blocks are read straight from the disk
		a.do("start")
		a.fetch("sql")
		a.fetch("rdd")
		if a.fetch("large").ToDisk == 0 {
			t.Error("nothing was fetched to disk")
		}
		a.do("write")
		a.do("cache")
		a.inspect("ADLER32")

		a.do("kill")
		if a.fetch("read").Local != 0 {
			t.Error("new executors read blocks of their own")
		}
		before := a.service.carried(t)
		if a.do("read_cache"); a.service.carried(t) == before {
			t.Error("the cached blocks did not come through the service")
		}
		a.restartInMidReduce()
		a.do("release")
		testenv.Until(t, "the disk space is given back", func() bool { return !a.service.holdsDeletedFiles() })
	})
}

func TestOldProtocolWithEncryptionAndDynamicAllocation(t *testing.T) {
	forEachSpark(t, func(t *testing.T, install sparktest.Install) {
		a := submit(t, install, serve(t, "--spark-secret-file", secretFile(t), "--spark-require-encryption"),
			"spark.authenticate=true", "spark.authenticate.secret="+secret, "spark.network.crypto.enabled=true",
			"spark.shuffle.useOldFetchProtocol=true", "spark.shuffle.checksum.algorithm=CRC32",
			"spark.dynamicAllocation.enabled=true", "spark.dynamicAllocation.shuffleTracking.enabled=false",
			"spark.dynamicAllocation.maxExecutors=1", "spark.dynamicAllocation.executorIdleTimeout=2s")
		a.do("write")
		a.inspect("CRC32")
		a.do("idle")
		a.fetch("read")
	})
}

func TestHostLocalReads(t *testing.T) {
	forEachSpark(t, func(t *testing.T, install sparktest.Install) {
		algorithm := "CRC32C"
		if install.IsSpark3() {
			algorithm = "ADLER32"
		}
		a := submit(t, install, serve(t), "spark.shuffle.readHostLocalDisk=true", "spark.shuffle.checksum.algorithm="+algorithm)
		a.do("start")
		a.do("write")
		a.inspect(algorithm)
		// New executors learn only from the service where the dead ones' files are.
		a.do("kill")
		if counted := a.do("read"); counted.Remote != 0 || counted.Local == 0 {
			t.Error("the blocks were not read from the disk")
		}
	})
}
