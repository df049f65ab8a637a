package main

import (
	"encoding/json"
	"math"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/loadgen"
)

// runBench runs "sluice bench --json", which must succeed and leave no temporary file.
func runBench(t *testing.T, flags string, more ...string) loadgen.Report {
	t.Helper()
	dir := t.TempDir()
	report := benchReport(t, startBench(t, dir, "--json "+flags, more...).Wait())
	expectEmpty(t, dir)
	return report
}

func asJSON(v any) []byte {
	text, _ := json.Marshal(v)
	return text
}

func untilSaid(t *testing.T, p *testbin.Process, step string) {
	t.Helper()
	testenv.Until(t, "bench says "+step, func() bool { return p.Exited() || strings.Contains(p.Stderr(), step) })
}

func TestBenchMeasuresWritingWithEitherWriter(t *testing.T) {
	const shape = " --maps 6 --partitions 8 --block-size 32k --skew 0 --duration 0"
	for flags, spills := range map[string]bool{
		"--mode write":                      false,
		"--mode write --write-order random": false,
		"--mode write --write-order random --record-size 100 --max-bytes-per-write 64k": true,
		"--mode read --write-order random --max-bytes-per-write 64k":                    true,
		"--mode shuffle --write-order random --max-bytes-per-write 64k":                 true,
	} {
		r := runBench(t, flags+shape)
		w := r.Write
		if w.Maps != 6 || w.Bytes != 6*8*32<<10 || w.BytesPerSec != float64(w.Bytes)/w.Seconds || w.Seconds != r.WriteSeconds ||
			w.Commit.P50 <= 0 || w.Latency.Mean <= w.Commit.Mean || (w.Spills >= 6) != spills || (w.SpilledBytes > 0) != spills {
			t.Errorf("%s: %s", flags, asJSON(r))
		}
		if r.Mode == loadgen.WriteMode && (r.Requests != 6 || r.RemoteBytes != 0 || r.Seconds != w.Seconds) {
			t.Errorf("%s: %s", flags, asJSON(r))
		}
	}
}

func TestBenchWritesOneShuffleAfterAnotherAtAFixedRate(t *testing.T) {
	r := runBench(t, "--mode write --maps 3 --partitions 2 --block-size 100 --rate 50 --duration 400ms")
	if r.Requests+r.MissedRequests != 20 || r.Write.Maps != r.Requests || r.Write.Bytes != 200*r.Requests {
		t.Errorf("%s", asJSON(r))
	}
}

func TestBenchRunsWholeShuffles(t *testing.T) {
	for _, flags := range []string{"", "--node-memory 1m --concurrency 3", "--pipelined", "--pipelined --tasks 1 --node-memory 1m"} {
		r := runBench(t, "--mode shuffle --maps 5 --partitions 6 --block-size 1k --skew 1 --duration 100ms "+flags)
		s, p := r.Shuffles, r.Shuffles.Phases
		if r.Requests < 1 || r.RemoteBlocks != 30*r.Requests || r.RemoteBytes != r.ShuffleBytes*r.Requests || r.Write.Bytes != r.RemoteBytes ||
			s.PerSec != float64(r.Requests)/r.Seconds || s.Pipelined != strings.Contains(flags, "pipelined") {
			t.Errorf("%s: %s", flags, asJSON(r))
		}
		// The phases lie within the request, whose clock starts first.
		sum := p.Register.Mean + p.Write.Mean + p.Lookup.Mean + p.Read.Mean + p.Remove.Mean
		if sum > r.Latency.Mean || min(p.Register.Max, p.Write.Max, p.Remove.Max) <= 0 || !s.Pipelined && min(p.Lookup.Max, p.Read.Max) <= 0 {
			t.Errorf("%s: the phases are %s, and the whole %v", flags, asJSON(p), r.Latency.Mean)
		}
	}
}

func TestBenchPrintsEachModeForPeople(t *testing.T) {
	for flags, lines := range map[string][]string{
		"--mode read":                       {"written", "  a map", "  CPU", "latency", "throughput", "CPU", "verified"},
		"--mode write --write-order random": {"written", "  throughput", "  its commit", "  spills", "  CPU", "verified"},
		"--mode shuffle":                    {"shuffles", "  register", "  write", "  look up", "  read", "  remove", "CPU", "verified"},
	} {
		result := startBench(t, t.TempDir(), flags+" --maps 2 --partitions 2 --duration 0").Wait()
		for _, line := range lines {
			if !strings.Contains(result.Stdout, "\n"+line+" ") || strings.Contains(result.Stdout, "%!") {
				t.Errorf("%s: no line for %q in %+v", flags, line, result)
			}
		}
	}
}

func TestBenchSaysWhoseCPUItCounts(t *testing.T) {
	const shape = "--maps 8 --partitions 8 --block-size 256k --duration 0"
	dir := t.TempDir()
	s := testbin.Start(t, "serve", "--dir", dir, "--http", "127.0.0.1:0")
	own, apart := runBench(t, shape), runBench(t, shape, "--addr", s.Addr, "--dir", dir, "--metrics", s.HTTP)
	if !own.CPU.BenchIncludesServers || own.CPU.Servers != nil || apart.CPU.BenchIncludesServers || runtime.GOOS == "linux" && apart.CPU.Servers == nil {
		t.Errorf("with its own nodes %s, and with a service %s", asJSON(own.CPU), asJSON(apart.CPU))
	}
	for _, use := range []loadgen.CPUUse{own.CPU.Bench, own.Write.CPU.Bench, apart.CPU.Bench} {
		if runtime.GOOS == "linux" && use.Seconds <= 0 || math.Abs(use.NanosPerByte*(16<<20)-use.Seconds*1e9) > 1 {
			t.Errorf("%+v for 16 MiB", use)
		}
	}
}

func TestBenchReadsAFairSampleUnderSkew(t *testing.T) {
	// The rate ends the run after 40 of the 362 partitions, unless the machine is too slow even for that.
	r := runBench(t, "--maps 2 --partitions 362 --block-size 2k --skew 1 --rate 100 --duration 400ms --concurrency 40")
	if mean := r.RemoteBytes / r.RemoteBlocks; r.Requests > 40 || mean < 1400 || mean > 2700 {
		t.Errorf("%d requests read blocks of %d bytes on average; want about 2048", r.Requests, mean)
	}
}

func TestBenchCountsFailedRequests(t *testing.T) {
	dir := t.TempDir()
	s := testbin.Start(t, "serve", "--dir", dir, "--http", "127.0.0.1:0")
	p := startBench(t, t.TempDir(), "--json --maps 2 --partitions 2 --block-size 1k --duration 1h --concurrency 1 --retries 0 --dir", dir, "--addr", s.Addr, "--metrics", s.HTTP)
	// By the third request of 2 KiB, some have succeeded.
	testenv.Until(t, "the service has sent some", func() bool { return p.Exited() || sentByService(t, s) > 6<<10 })
	s.Kill()
	result := p.Wait()
	expectExit(t, result, 1, "requests failed; the first: ")
	expectExit(t, result, 1, "a request failed: ")
	var r loadgen.Report
	testenv.Must(t, json.Unmarshal([]byte(result.Stdout), &r))
	if r.FailedRequests != 100 || r.Requests < 2 || r.RemoteBytes != r.Requests*2<<10 || r.ZeroCopyShare != nil || r.CPU.Servers != nil {
		t.Errorf("%s", result.Stdout)
	}
	if left := filesUnder(t, dir); len(left) > 0 {
		t.Errorf("left in the service's directory: %v", left)
	}
}

// sentByService returns the bytes that a service has sent for all apps.
func sentByService(t *testing.T, s *testbin.Server) (sum float64) {
	page, err := httpGet(http.DefaultClient, s.HTTP, "/metrics")
	testenv.Must(t, err)
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "sluice_engine_sent_bytes_total{") {
			_, value, _ := strings.Cut(line, "} ")
			n, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
			testenv.Must(t, err)
			sum += n
		}
	}
	return sum
}

func TestBenchReadsBackWhatItWrites(t *testing.T) {
	s := testbin.Start(t, "serve", "--dir", t.TempDir())
	for _, mode := range []string{"write", "shuffle"} {
		unserved := t.TempDir()
		result := startBench(t, t.TempDir(), "--maps 2 --partitions 2 --duration 0 --retries 0 --mode "+mode, "--addr", s.Addr, "--dir", unserved).Wait()
		if expectExit(t, result, 1, "reading"); result.Stdout != "" || len(filesUnder(t, unserved)) > 0 {
			t.Errorf("%s: printed %q and left %v", mode, result.Stdout, filesUnder(t, unserved))
		}
	}
}

func TestBenchLeavesNothingWhenAnyModeIsInterrupted(t *testing.T) {
	served, scratch := t.TempDir(), t.TempDir()
	s, tracker := testbin.Start(t, "serve", "--dir", served), testbin.Start(t, "tracker")
	for _, mode := range []string{"--mode write", "--mode shuffle --concurrency 4", "--mode shuffle --pipelined"} {
		for watched, flags := range map[string][]string{scratch: nil, served: {"--addr", s.Addr, "--dir", served}} {
			p := startBench(t, scratch, mode+" --maps 200 --partitions 2 --block-size 1k --duration 1h --tracker "+tracker.Addr, flags...)
			testenv.Until(t, "it has written", func() bool { return p.Exited() || len(filesUnder(t, watched)) > 3 })
			p.Signal(os.Interrupt)
			expectExit(t, p.Wait(), 130, "interrupted")
			expectEmpty(t, scratch)
			if left := filesUnder(t, served); len(left) > 0 {
				t.Errorf("%s: left in the service's directory: %v", mode, left)
			}
		}
	}
	if left := testbin.Output(t, "ls", "--tracker", tracker.Addr); left != "" {
		t.Errorf("left in the tracker: %s", left)
	}
	if now := testbin.Output(t, "ls", "--nodes", "--tracker", tracker.Addr); strings.Contains(now, "127.0.0.1") {
		t.Errorf("the tracker lists bench's nodes: %s", now)
	}
}

func TestBenchRefusesFlagsThatDoNotGoTogether(t *testing.T) {
	const server = " 127.0.0.1:1 " // never dialled
	for flags, says := range map[string]string{
		"--mode all":                                     "--mode takes",
		"--write-order any":                              "--write-order takes",
		"--tasks 0":                                      "--tasks must be",
		"--copies 0":                                     "--copies must be",
		"--copies 9 --nodes 9":                           "--copies must be",
		"--copies 4":                                     "--copies 4 needs as many --nodes",
		"--pipelined":                                    "--pipelined does not go with --mode read",
		"--mode write --tasks 2":                         "--tasks does not go with --mode write",
		"--mode write --protocol spark":                  "--protocol does not go with --mode write",
		"--mode shuffle --role read":                     "--role does not go with --mode shuffle",
		"--mode shuffle --shuffle a/1":                   "--shuffle does not go with --mode shuffle",
		"--mode shuffle --concurrency 5000":              "--concurrency times --tasks",
		"--protocol spark --upload":                      "--upload does not go with --protocol spark",
		"--role read --copies 2":                         "--copies does not go with --role read",
		"--max-bytes-per-write 1m":                       "--max-bytes-per-write does not go with --write-order partition",
		"--max-bytes-per-write 1k":                       "at least 4KiB",
		"--node-memory 1m --upload":                      "--node-memory does not go with --upload",
		"--node-memory 1m --addr" + server:               "--node-memory does not go with --addr",
		"--upload --dir . --addr" + server:               "--dir does not go with --upload",
		"--copies 2 --nodes 3 --tracker" + server:        "--nodes does not go with --copies",
		"--copies 2 --addr" + server + "--addr" + server: "--copies 2 needs as many different --addr, not 1",
	} {
		expectExit(t, startBench(t, t.TempDir(), flags).Wait(), 2, says)
	}
}
