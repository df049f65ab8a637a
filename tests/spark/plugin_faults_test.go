//go:build linux

package spark

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/internal/testutil/faultproxy"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// The shape of KeptShuffle.java, where a map has a little over 512 KiB.
const (
	keptMaps   = 12
	rowsPerMap = 64
)

// testCluster takes one application on two executors and three nodes through its life.
func testCluster(t *testing.T, d *driver) {
	ns := startNodes(t, nodeHosts, "--spark-uploads")
	a := d.startRemote(t, allNodes+":"+ns.port(), kryo,
		// Spark speculates only once a step has lowered the multiplier.
		"spark.speculation=true", "spark.speculation.multiplier=1000000", "spark.speculation.efficiency.enabled=false")
	a.step("executors", "2")
	for _, q := range queries {
		a.queryRemote(q, ns)
	}
	for _, n := range ns {
		if metric(t, n.Server, uploadedBytes) == 0 {
			t.Errorf("%s is an address of %s, and got no upload", n.Addr, allNodes)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(d.localDir, "*", "executor-*", "blockmgr-*", "*", "*shuffle_*")); len(left) > 0 {
		t.Errorf("files outlived their tasks on the executors: %v", left)
	}
	speculate(a, ns)
	shuffle, tasks := destroyExecutors(a)
	survivors := destroyOnlyCopies(a, ns, shuffle, tasks)

	a.step("release")
	testenv.Until(t, "the released shuffle is deleted", func() bool { return len(survivors.files(a.id, shuffle, "*")) == 0 })
	a.step("write") // a task of the failed read may still be ending
	if len(survivors.files(a.id, "*", "*")) == 0 {
		t.Error("the application has no files to delete")
	}
	a.step("stop")
	testenv.Until(t, "the ended application is deleted", func() bool { return len(survivors.files(a.id, "*", "*")) == 0 })
}

// speculate has two attempts of one map upload different bytes.
func speculate(a *application, ns nodes) {
	a.step("set", "spark.speculation.multiplier", "2")
	written := a.step("write", "straggle")
	a.step("set", "spark.speculation.multiplier", "1000000")
	if !slices.ContainsFunc(written.Maps, func(task mapTask) bool { return task.Partition == 0 && task.Speculative }) {
		a.t.Errorf("no speculative attempt of map 0 won: %+v", written.Maps)
	}
	if outputs := ns.files(a.id, written.Result, "*.index"); len(outputs) <= keptMaps {
		a.t.Errorf("the nodes lack the attempt that lost: %v", outputs)
	}

	var got map[int64]int
	testenv.Must(a.t, json.Unmarshal([]byte(a.step("attempts").Result), &got))
	winners := map[int]int64{}
	for _, task := range written.Maps {
		winners[task.Partition] = task.ID
	}
	want := map[int64]int{}
	for _, id := range winners {
		want[id] = rowsPerMap
	}
	if len(want) != keptMaps || !maps.Equal(got, want) {
		a.t.Errorf("reducers got so many rows from each task: %v; want %v", got, want)
	}
}

// destroyExecutors does so in the middle of a map stage and after it. It returns the
// shuffle and its map tasks.
func destroyExecutors(a *application) (shuffle string, tasks []mapTask) {
	first := a.step("write", "pause")
	if len(first.Maps) != keptMaps/2 {
		a.t.Fatalf("maps %v were done at the pause", partitions(first.Maps))
	}
	a.step("kill")
	second := a.step("await")
	tasks = slices.Concat(first.Maps, second.Maps)
	if ran := partitions(tasks); len(ran) != keptMaps || len(slices.Compact(ran)) != keptMaps || second.StageRetries > 0 {
		a.t.Errorf("maps %v ran before the executors died, and %v after", partitions(first.Maps), partitions(second.Maps))
	}
	a.step("executors", "2")
	a.step("kill")
	a.read()
	return first.Result, tasks
}

// destroyOnlyCopies destroys a node, and returns the others.
func destroyOnlyCopies(a *application, ns nodes, shuffle string, tasks []mapTask) nodes {
	i := ns.fullest(a.t, a.id, shuffle)
	lost := partitions(ns[i:i+1].stored(a.id, shuffle, tasks))
	if len(lost) == keptMaps {
		a.t.Fatalf("the fullest node has maps %v", lost)
	}
	ns[i].destroy(a.t)
	o := a.step("read")
	a.compare("read", o)
	if again := partitions(o.Maps); !slices.Equal(again, lost) {
		a.t.Errorf("the node had maps %v, and %v ran again", lost, again)
	}
	return slices.Delete(slices.Clone(ns), i, i+1)
}

func testDynamicAllocationWithTwoCopies(t *testing.T, d *driver) {
	ns := startNodes(t, nodeHosts, "--spark-uploads")
	a := d.startRemote(t, ns.addrs(), kryo, "spark.sluice.copies=2",
		"spark.dynamicAllocation.enabled=true", "spark.dynamicAllocation.maxExecutors=1", "spark.dynamicAllocation.executorIdleTimeout=2s")
	written := a.smooth("write")
	if uploaded := ns.metric(t, uploadedBytes); uploaded == 0 || uploaded != 2*written.WrittenBytes {
		t.Errorf("Spark wrote %d bytes, and the nodes stored %d", written.WrittenBytes, uploaded)
	}
	a.step("executors", "0") // with shuffle tracking, the executor would stay
	ns[ns.fullest(t, a.id, written.Result)].destroy(t)
	a.read()
	a.step("stop")

	// With Java's serializer each block is opened by itself, and must be found too.
	ns = startNodes(t, nodeHosts, "--spark-uploads")
	a = d.startRemote(t, ns.addrs(), inOneJVM, "spark.sluice.copies=2")
	written = a.smooth("write")
	ns[ns.fullest(t, a.id, written.Result)].destroy(t)
	a.read()
}

// testNodeRestarts has one node, so there is no other to turn to.
func testNodeRestarts(t *testing.T, d *driver) {
	for name, settings := range map[string][]string{"Gathered": {inOneJVM, kryo}, "BlockByBlock": {inOneJVM}} {
		d.run(t, name, func(t *testing.T, d *driver) {
			n := startNodes(t, nodeHosts[:1], "--spark-uploads")[0]
			struck, killed := make(chan struct{}, 1), make(chan struct{}, 1)
			proxy := faultproxy.New(t, n.Addr, faultproxy.Hooks{Struck: func(faultproxy.Fault) {
				struck <- struct{}{}
				select {
				case <-killed:
				case <-t.Context().Done():
				}
			}})
			a := d.startRemote(t, proxy.Addr(), settings...)
			restartDuring := func(step string, direction faultproxy.Direction) outcome {
				proxy.Arm(faultproxy.Fault{Action: faultproxy.Cut, Direction: direction, After: 2<<20 + 300<<10})
				a.send(step)
				select {
				case <-struck:
				case <-time.After(patience):
					t.Fatalf("step %s moved too few bytes: %+v", step, a.outcome(step))
				}
				n.Kill()
				killed <- struct{}{}
				n.Restart()
				return a.outcome(step)
			}

			if o := restartDuring("write", faultproxy.Up); len(o.Maps) != keptMaps || o.StageRetries > 0 || len(o.Failures) > 0 {
				t.Errorf("maps %v ran and %d stages were retried, after %q", partitions(o.Maps), o.StageRetries, o.Failures)
			}
			a.checkRead(restartDuring("read", faultproxy.Down))
			if metric(t, n.Server, sentToSpark) == 0 {
				t.Error("the new process served nothing")
			}
		})
	}
}

func testNextNodeTakesUpload(t *testing.T, d *driver) {
	good := startNodes(t, nodeHosts[:1], "--spark-uploads")
	overQuota := startNodes(t, nodeHosts[1:2], "--spark-uploads", "--app-quota", "64KiB")
	dead := startNodes(t, nodeHosts[2:], "--spark-uploads")
	a := d.startRemote(t, slices.Concat(overQuota, dead, good).addrs(), inOneJVM, kryo)
	dead[0].destroy(t)
	written := a.smooth("write")
	if stored := good.stored(a.id, written.Result, written.Maps); len(stored) != keptMaps {
		t.Errorf("the one good node has maps %v", partitions(stored))
	}
	if overQuota.metric(t, `sluice_engine_uploads_total\{.*\}`) == 0 {
		t.Error("the node with the small quota refused nothing")
	}
	a.read()
}

// A pod that is replaced keeps its volume, and gets another address under the same name.
func testNodeMoves(t *testing.T, d *driver) {
	ns := startNodes(t, nodeHosts[:2], "--spark-uploads")
	a := d.startRemote(t, allNodes+":"+ns.port(), inOneJVM, kryo)
	written := a.smooth("write")
	if len(ns[:1].stored(a.id, written.Result, written.Maps)) == 0 {
		t.Fatal("the node that moves has no map")
	}
	ns[0].Kill()
	testbin.Start(t, "serve", "--dir", ns[0].dir, "--spark-uploads", "--listen", nodeHosts[2]+":"+ns.port())
	a.read()
}
