package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// A fleet is a tracker on one host, and a service that takes uploads on each of three others.
type fleet struct {
	t        *testing.T
	head     host
	tracker  *testbin.Server
	machines []*machine
}

type machine struct {
	host
	dir     string
	service *testbin.Server
}

func (m *machine) addr() string { return m.ip + ":7337" }

func newFleet(t *testing.T) *fleet {
	hosts := newHosts(t, 4, "SLUICE_SECRET=hush", "SLUICE_TRACKER=192.0.2.1:7338")
	f := &fleet{t: t, head: hosts[0]}
	f.tracker = testbin.StartCommand(t, f.head.sluice("tracker --listen :7338 --http 192.0.2.1:7339 --repair-after 300ms"))
	for _, h := range hosts[1:] {
		f.machines = append(f.machines, &machine{host: h})
		f.start(f.machines[len(f.machines)-1])
	}
	return f
}

// run returns the output of a command on the tracker's host, which must succeed.
func (f *fleet) run(line string, more ...string) string {
	f.t.Helper()
	result := testbin.Spawn(f.t, f.head.sluice(line, more...)).Wait()
	if result.Code != 0 {
		f.t.Fatalf("sluice %s: exit code %d: %s", line, result.Code, result.Stderr)
	}
	return result.Stdout
}

// start runs a service with an empty disk, and waits until the tracker would place outputs there.
func (f *fleet) start(m *machine) {
	m.dir = f.t.TempDir()
	m.service = testbin.StartCommand(f.t, m.sluice("serve --uploads --join 192.0.2.1:7338 --listen "+m.addr()+" --dir", m.dir))
	testenv.Until(f.t, m.addr()+" has joined", func() bool {
		return slices.ContainsFunc(strings.Split(f.run("ls --nodes"), "\n"), func(line string) bool {
			return strings.Contains(line, m.addr()) && slices.Contains(strings.Fields(line), "up")
		})
	})
}

func (f *fleet) destroy(m *machine) {
	m.service.Kill()
	testenv.Must(f.t, os.RemoveAll(m.dir))
}

// outputs counts what a service stores.
func (f *fleet) outputs(m *machine) (n int) {
	var listed struct{ Stored []storedEntry }
	testenv.Must(f.t, json.Unmarshal([]byte(f.run("ls --json --tracker= --addr", m.addr())), &listed))
	for _, entry := range listed.Stored {
		n += entry.Outputs
	}
	return n
}

// awaitWork returns once the tracker has answered some more lookups or followers, or the bench has ended.
func (f *fleet) awaitWork(bench *testbin.Process) {
	lookups := func() (n float64) {
		page := f.head.page(f.tracker, "/metrics")
		for _, call := range []string{"lookup", "follow"} {
			var calls float64
			_, line, _ := strings.Cut(page, `sluice_tracker_calls_total{call="`+call+`"} `)
			_, _ = fmt.Sscan(line, &calls)
			n += calls
		}
		return n
	}
	goal := lookups() + 50
	testenv.Until(f.t, "the bench has read", func() bool { return bench.Exited() || lookups() >= goal })
}

// readAcross checks a read of the shuffle, during which a fault strikes. The read is
// longer than its window, and would hang if it waited for a retry.
func (f *fleet) readAcross(want []byte, fault func()) {
	f.t.Helper()
	cmd := f.head.sluice("get job/0 0 --stream --retry-wait 1h")
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.StdoutPipe()
	testenv.Must(f.t, err)
	testenv.Must(f.t, cmd.Start())
	ctx := testenv.Context(f.t)
	go func() {
		<-ctx.Done()
		_ = cmd.Process.Kill()
	}()
	got := make([]byte, 1<<20, len(want))
	_, _ = io.ReadFull(out, got)
	fault()
	rest, _ := io.ReadAll(out)
	if err := cmd.Wait(); err != nil || !bytes.Equal(append(got, rest...), want) {
		f.t.Fatalf("read %d bytes of %d: %v: %s", len(got)+len(rest), len(want), err, &complaints)
	}
}

func TestTwoCopiesOutliveAnyServiceAndThenASecond(t *testing.T) {
	const maps, size = 24, 4 << 20
	want := testenv.Bytes(1, maps*size)
	for first := range 3 {
		if testing.Short() && first > 0 {
			break
		}
		t.Run(fmt.Sprint("service ", first), func(t *testing.T) {
			f := newFleet(t)
			for m := range maps {
				f.run(fmt.Sprintf("put job/0/%d --maps %d --copies 2", m, maps), fileWith(t, string(want[m*size:][:size])))
			}
			victim, second, last := f.machines[first], f.machines[(first+1)%3], f.machines[(first+2)%3]
			if n := f.outputs(victim); n == 0 || n+f.outputs(second)+f.outputs(last) != 2*maps {
				t.Fatalf("the services hold %d, %d and %d outputs", n, f.outputs(second), f.outputs(last))
			}
			f.readAcross(want, func() { f.destroy(victim) })
			testenv.Until(t, "the copies are restored and registered", func() bool {
				return f.outputs(second) == maps && f.outputs(last) == maps &&
					strings.Contains(f.head.page(f.tracker, "/metrics"), "\nsluice_tracker_short_outputs 0\n")
			})
			f.readAcross(want, func() { f.destroy(second) })
		})
	}
}

func TestEveryServiceIsDrainedAndReplacedUnderABench(t *testing.T) {
	for _, mode := range []string{"--mode read --copies 1", "--mode shuffle --copies 1", "--mode shuffle --pipelined --copies 2"} {
		t.Run(mode, func(t *testing.T) {
			f := newFleet(t)
			bench := testbin.Spawn(t, f.head.sluice("bench --upload --maps 12 --partitions 8 --block-size 16k --duration 1h "+mode))
			for _, m := range f.machines {
				f.awaitWork(bench)
				if said := f.run("drain", m.addr()); !strings.Contains(said, "safe to stop") {
					t.Errorf("drain says %q", said)
				}
				f.destroy(m)
				f.start(m)
			}
			f.awaitWork(bench)
			if bench.Exited() {
				t.Fatalf("the bench has ended: %+v", bench.Wait())
			}
			bench.Signal(os.Interrupt)
			result := bench.Wait()
			if expectExit(t, result, 130, "interrupted"); strings.Contains(result.Stderr, "failed") {
				t.Error(result.Stderr)
			}
		})
	}
}
