package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/sparktest"
	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

var benchModes = []string{"--mode read", "--mode write", "--mode shuffle", "--mode shuffle --pipelined"}

// A benchService takes uploads into dir.
type benchService struct {
	*testbin.Server
	dir string
}

// startBenchServices starts n services, which have joined the tracker if there is one.
func startBenchServices(t *testing.T, n int, tracker *testbin.Server) (services []benchService) {
	for range n {
		dir := t.TempDir()
		args := []string{"serve", "--uploads", "--dir", dir, "--http", "127.0.0.1:0"}
		if tracker != nil {
			args = append(args, "--join", tracker.Addr)
		}
		s := testbin.Start(t, args...)
		testenv.Until(t, "the service has joined", func() bool {
			return tracker == nil || strings.Contains(testbin.Output(t, "ls", "--nodes", "--tracker", tracker.Addr), s.Addr)
		})
		services = append(services, benchService{s, dir})
	}
	return services
}

// outputsOn counts the outputs that services have committed.
func outputsOn(t *testing.T, services []benchService) (n int) {
	for _, s := range services {
		for _, path := range filesUnder(t, s.dir) {
			if filepath.Ext(path) == ".index" {
				n++
			}
		}
	}
	return n
}

// untilCleared waits, since a service may hear of a removal after it has returned.
func untilCleared(t *testing.T, services []benchService) {
	t.Helper()
	for _, s := range services {
		testenv.Until(t, "the service holds nothing", func() bool { return len(filesUnder(t, s.dir)) == 0 })
	}
}

func TestBenchUploadsInEveryMode(t *testing.T) {
	tracker := testbin.Start(t, "tracker")
	joined, named := startBenchServices(t, 2, tracker), startBenchServices(t, 2, nil)
	for _, where := range []string{"", "--tracker " + tracker.Addr, "--addr " + named[0].Addr + "," + named[1].Addr} {
		for _, mode := range benchModes {
			r := runBench(t, mode+" --copies 2 --maps 5 --partitions 3 --block-size 10k --duration 0 "+where)
			if r.Write.Copies != 2 || r.Write.Bytes != 150<<10 || mode != "--mode write" && r.RemoteBytes != 150<<10 || r.CPU.BenchIncludesServers != (where == "") {
				t.Errorf("%s %s: %s", mode, where, asJSON(r))
			}
		}
	}
	untilCleared(t, append(joined, named...))
	if nodes := testbin.Output(t, "ls", "--nodes", "--tracker", tracker.Addr); strings.Count(nodes, "127.0.0.1") != strings.Count(nodes, joined[0].Addr)*2 {
		t.Errorf("the tracker lists bench's nodes: %s", nodes)
	}
}

func TestBenchMakesTheCopiesOrFails(t *testing.T) {
	tracker := testbin.Start(t, "tracker")
	services := startBenchServices(t, 3, tracker)
	shared := []string{"--tracker", tracker.Addr, "--shuffle", "bench/1"}
	writer := startBench(t, t.TempDir(), "--role write --copies 2 --maps 7 --partitions 2 --block-size 1k", shared...)
	untilSaid(t, writer, "written")
	if n := outputsOn(t, services); n != 14 {
		t.Errorf("%d outputs are stored; want 2 of each of 7", n)
	}
	if r := runBench(t, "--role read --duration 0", shared...); r.RemoteBytes != 14<<10 || r.Write != nil {
		t.Errorf("%s", asJSON(r))
	}
	writer.Signal(os.Interrupt)
	expectExit(t, writer.Wait(), 0, "")

	for _, mode := range benchModes {
		result := startBench(t, t.TempDir(), mode+" --copies 4 --maps 2 --partitions 2 --duration 0 --retries 0 --tracker "+tracker.Addr).Wait()
		expectExit(t, result, 1, "3 of 4")
		if expectExit(t, result, 1, "enough services that run with --uploads"); result.Stdout != "" {
			t.Errorf("%s: figures of a run with too few copies: %s", mode, result.Stdout)
		}
	}
	untilCleared(t, services)
}

func TestBenchUploadsOverTLSWithAnAppsKey(t *testing.T) {
	id, secret := sparktest.NewIdentity(t), fileWith(t, "hush")
	s := testbin.Start(t, "serve", "--uploads", "--with-tracker", "--dir", t.TempDir(), "--secret-file", secret, "--tls-cert", id.CertFile, "--tls-key", id.KeyFile)
	key := fileWith(t, testbin.Output(t, "key", "etl", "--secret-file", secret))
	for _, flags := range []string{"--mode read", "--mode shuffle --pipelined --tracker " + s.Addr} {
		r := runBench(t, flags+" --upload --maps 2 --partitions 2 --block-size 1k --duration 0", "--addr", s.Addr, "--secret-file", key, "--tls-ca", id.CertFile)
		if r.RemoteBytes != 4<<10 {
			t.Errorf("%s: %s", flags, asJSON(r))
		}
	}
}

func TestBenchLeavesNoUploadWhenInterrupted(t *testing.T) {
	services, scratch := startBenchServices(t, 2, nil), t.TempDir()
	for _, mode := range benchModes {
		p := startBench(t, scratch, mode+" --upload --maps 10000 --partitions 2 --block-size 1k --duration 1h --addr "+services[0].Addr+","+services[1].Addr)
		testenv.Until(t, "it has uploaded", func() bool { return p.Exited() || outputsOn(t, services) > 3 })
		p.Signal(os.Interrupt)
		expectExit(t, p.Wait(), 130, "interrupted")
		expectEmpty(t, scratch)
		untilCleared(t, services)
	}
}

func TestBenchFailsNoRequestWhileEveryServiceIsReplaced(t *testing.T) {
	tracker := testbin.Start(t, "tracker")
	services := startBenchServices(t, 2, tracker)
	var benches []*testbin.Process
	for mode, step := range map[string]string{"--mode read": "reading", "--mode shuffle": "running", "--mode shuffle --pipelined": "running"} {
		p := startBench(t, t.TempDir(), mode+" --upload --maps 8 --partitions 4 --block-size 4k --rate 30 --duration 1h --tracker "+tracker.Addr)
		untilSaid(t, p, step)
		benches = append(benches, p)
	}
	for i, old := range services {
		services[i] = startBenchServices(t, 1, tracker)[0]
		testbin.Output(t, "drain", old.Addr)
		old.Kill()
	}
	// Ten more rounds of all that the three benches have between them.
	const rounds = 10 * 3 * 128 << 10
	sent := func() float64 { return sentByService(t, services[0].Server) + sentByService(t, services[1].Server) }
	before := sent()
	testenv.Until(t, "the new services are read", func() bool { return sent() > before+rounds })
	for _, p := range benches {
		p.Signal(os.Interrupt)
		result := p.Wait()
		if expectExit(t, result, 130, "interrupted"); strings.Contains(result.Stderr, "failed") {
			t.Error(result.Stderr)
		}
	}
	untilCleared(t, services)
}
