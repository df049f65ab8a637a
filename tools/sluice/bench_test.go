package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/tools/sluice/internal/loadgen"
)

// startBench runs "sluice bench" with dir as its working and temporary directory.
func startBench(t *testing.T, dir, flags string, more ...string) *testbin.Process {
	cmd := testbin.Command(t, append(strings.Fields("bench "+flags), more...)...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "TMPDIR="+dir, "TMP="+dir)
	return testbin.Spawn(t, cmd)
}

func benchReport(t *testing.T, result testbin.Result) (report loadgen.Report) {
	t.Helper()
	if result.Code != 0 {
		t.Fatalf("exit code %d: %s", result.Code, result.Stderr)
	}
	testenv.Must(t, json.Unmarshal([]byte(result.Stdout), &report))
	return report
}

func expectEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("%s holds %v, %v", dir, left, err)
	}
}

func TestBenchWithNoArguments(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 256 MiB and reads for seconds")
	}
	dir := t.TempDir()
	result := startBench(t, dir, "").Wait()
	for _, line := range []string{"throughput", "latency", "fetch wait", "remote bytes", "zero-copy", "verified"} {
		if !strings.Contains(result.Stdout, "\n"+line+" ") {
			t.Errorf("no line for %s in %+v", line, result)
		}
	}
	expectEmpty(t, dir)
}

func TestBenchCountsExactlyAndKeepsItsBounds(t *testing.T) {
	for _, protocol := range []string{nativeProtocol, sparkProtocol} {
		dir := t.TempDir()
		result := startBench(t, dir, "--json --nodes 2 --maps 16 --partitions 8 --block-size 256k --duration 0 --max-bytes-per-address 1MiB --protocol "+protocol).Wait()
		r := benchReport(t, result)
		if r.Requests != 8 || r.RemoteBlocks != 128 || r.RemoteBytes != 32<<20 || r.BytesPerSec != float64(r.RemoteBytes)/r.Seconds ||
			r.PeakInFlight < 256<<10 || r.PeakInFlight > 1<<20 || r.FetchWait <= 0 || r.Latency.P50 <= 0 || r.ZeroCopyShare == nil {
			t.Errorf("%s: %s", protocol, result.Stdout)
		}
		for _, key := range []string{"blocks_per_sec", "bytes_per_sec", "remote_bytes", "fetch_wait_seconds", "peak_in_flight_bytes_per_address"} {
			if !strings.Contains(result.Stdout, `"`+key+`":`) {
				t.Errorf("%s: no key %s", protocol, key)
			}
		}
		expectEmpty(t, dir)
	}
}

func TestBenchWithSkewAndBlocksPastEveryLimit(t *testing.T) {
	for _, protocol := range []string{nativeProtocol, sparkProtocol} {
		r := benchReport(t, startBench(t, t.TempDir(), "--json --maps 3 --partitions 20 --block-size 200k --skew 4 --duration 0 "+
			"--max-bytes-per-address 1m --max-bytes-per-read 1m --max-blocks-per-address 1 --max-requests-per-address 1 --protocol "+protocol).Wait())
		if r.RemoteBlocks != 60 || r.RemoteBytes != r.ShuffleBytes {
			t.Errorf("%s: %+v", protocol, r)
		}
	}
}

func TestBenchAtAFixedRate(t *testing.T) {
	r := benchReport(t, startBench(t, t.TempDir(), "--json --maps 4 --partitions 50 --block-size 512 --rate 100 --duration 200ms").Wait())
	if r.Requests+r.MissedRequests != 20 || r.RemoteBlocks != 4*r.Requests {
		t.Errorf("%+v", r)
	}
}

func TestBenchRemovesWhatItWroteWhenInterrupted(t *testing.T) {
	served, root := t.TempDir(), t.TempDir()
	s := testbin.Start(t, "serve", "--dir", served, "--spark-dir", root)
	tracker := testbin.Start(t, "tracker")
	scratch, before := t.TempDir(), len(filesUnder(t, served))
	for watched, flags := range map[string][]string{
		scratch: nil,
		served:  {"--addr", s.Addr, "--dir", served, "--tracker", tracker.Addr},
		root:    {"--addr", s.Addr, "--spark-dir", root, "--protocol", "spark"},
	} {
		// The first is caught while it writes, and the second while it reads.
		for _, maps := range []string{"100000", "2"} {
			p := startBench(t, scratch, "--partitions 2 --block-size 1k --duration 1h --maps "+maps, flags...)
			testenv.Until(t, "it has written", func() bool { return p.Exited() || len(filesUnder(t, watched)) > 3 })
			p.Signal(os.Interrupt)
			expectExit(t, p.Wait(), 130, "interrupted")
			expectEmpty(t, scratch)
			expectEmpty(t, root)
			if left := filesUnder(t, served); len(left) != before {
				t.Errorf("left in the service's directory: %v", left)
			}
		}
	}
	if left := testbin.Output(t, "ls", "--tracker", tracker.Addr); left != "" {
		t.Errorf("left in the tracker: %s", left)
	}
}

func TestBenchNoticesWrongBytesThatChecksumsMiss(t *testing.T) {
	dir := t.TempDir()
	s := testbin.Start(t, "serve", "--dir", dir, "--spark-dir", dir, "--with-tracker")
	for _, protocol := range []string{nativeProtocol, sparkProtocol} {
		shared := []string{"--protocol", protocol, "--addr", s.Addr, "--tracker", s.Addr, "--shuffle", protocol + "/1", "--maps", "1", "--partitions", "50", "--block-size", "100"}
		writer := startBench(t, dir, "--role write --dir .", shared...)
		untilSaid(t, writer, "written")
		// One request is timed, so the damage is met only in the pass over the rest.
		read := func() testbin.Result {
			return startBench(t, dir, "--role read --skip-checksums --rate 1 --duration 1ms", shared...).Wait()
		}
		expectExit(t, read(), 0, "")
		for _, path := range filesUnder(t, dir) {
			if filepath.Ext(path) == ".data" {
				file, err := os.OpenFile(path, os.O_WRONLY, 0)
				testenv.Must(t, err)
				_, err = file.WriteAt([]byte("not random"), 4900)
				testenv.Must(t, err)
				testenv.Must(t, file.Close())
			}
		}
		// For a moment the service may still send the committed bytes, from memory.
		var result testbin.Result
		testenv.Until(t, "a read fails", func() bool { result = read(); return result.Code != 0 })
		if expectExit(t, result, 1, "map 0, partition 49: the 100 bytes at offset 0 differ"); result.Stdout != "" {
			t.Errorf("a failed run must report no figures: %s", result.Stdout)
		}
		writer.Signal(os.Interrupt)
		expectExit(t, writer.Wait(), 0, "")
	}
}

func TestBenchNeverRemovesAShuffleThatItDidNotWrite(t *testing.T) {
	dir := t.TempDir()
	s := testbin.Start(t, "serve", "--dir", dir, "--with-tracker")
	testbin.Output(t, "put", "etl/0/0", fileWith(t, "precious"), "--maps", "2", "--dir", dir, "--addr", s.Addr, "--tracker", s.Addr)
	for _, flags := range [][]string{
		{"--tracker", s.Addr},
		{"--addr", s.Addr, "--dir", dir},
		{"--addr", s.Addr, "--upload"},
		{"--tracker", s.Addr, "--upload"},
		{"--tracker", s.Addr, "--addr", s.Addr, "--dir", dir, "--role", "write", "--writer", "2/2"},
	} {
		expectExit(t, startBench(t, t.TempDir(), "--shuffle etl/0 --maps 2 --partitions 1", flags...).Wait(), 1, "already")
	}
	if got := testbin.Output(t, "get", "etl/0/0", "0", "--addr", s.Addr) + testbin.Output(t, "ls", "--tracker", s.Addr); !strings.Contains(got, "precious") || !strings.Contains(got, "1/2") {
		t.Errorf("got %q", got)
	}
}
