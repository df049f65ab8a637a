package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// TestMain lets the test binary be the program: the driver, and so its workers. There
// the last row of the orders is held back until the test opens a gate.
func TestMain(m *testing.M) {
	gate := os.Getenv("ARROW_GATE")
	if gate == "" {
		os.Exit(m.Run())
	}
	row := orders.row
	orders.row = func(number int64, random *rand.Rand) []any {
		if number == int64(orders.maps*orders.rowsPerMap-1) {
			conn, err := net.Dial("tcp", gate)
			if err != nil {
				log.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, conn)
		}
		return row(number, random)
	}
	main()
}

// plainResult answers the query in this process, with neither Arrow nor Sluice.
func plainResult() string {
	rows := func(t *table) (all [][]any) {
		for m := range t.maps {
			random := rand.New(rand.NewPCG(uint64(t.id.Shuffle), uint64(m)))
			for range t.rowsPerMap {
				all = append(all, t.row(int64(len(all)), random))
			}
		}
		return all
	}
	customerRows, productRows := rows(customers), rows(products) // a row's number is its key
	counts, sums := map[string]int{}, map[string]int64{}
	for _, order := range rows(orders) {
		if c, p := int(order[0].(int64)), int(order[1].(int64)); c < len(customerRows) && p < len(productRows) {
			group := fmt.Sprintf("%s\t%s", customerRows[c][1], productRows[p][1])
			counts[group]++
			sums[group] += order[2].(int64)
		}
	}
	var text strings.Builder
	for _, group := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "%s\t%d\t%d\n", group, counts[group], sums[group])
	}
	return text.String()
}

// A job is one run of the program, which the test follows by its log.
type job struct {
	t      *testing.T
	cmd    *exec.Cmd
	gate   net.Listener
	output bytes.Buffer
	lines  *bufio.Scanner
	log    string // so far
}

func startJob(t *testing.T) *job {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	gate, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	j := &job{t: t, cmd: exec.CommandContext(ctx, os.Args[0]), gate: gate}
	j.cmd.Env, j.cmd.Stdout = append(os.Environ(), "ARROW_GATE="+gate.Addr().String(), "TMPDIR="+t.TempDir()), &j.output
	stderr, err := j.cmd.StderrPipe()
	must(t, err)
	j.lines = bufio.NewScanner(stderr)
	must(t, j.cmd.Start())
	t.Cleanup(func() {
		cancel()
		_, _ = gate.Close(), j.cmd.Wait()
		if t.Failed() || testing.Verbose() {
			t.Log("\n" + j.log)
		}
	})
	return j
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// find returns the log's lines that match, each with its submatches.
func (j *job) find(pattern string) [][]string {
	return regexp.MustCompile("(?m)^"+pattern+"$").FindAllStringSubmatch(j.log, -1)
}

// await reads the log until a line matches, and returns the first submatch.
func (j *job) await(pattern string) string {
	j.t.Helper()
	for j.find(pattern) == nil {
		if !j.lines.Scan() {
			j.t.Fatalf("the job ended without logging %q", pattern)
		}
		j.log += j.lines.Text() + "\n"
	}
	return j.find(pattern)[0][1]
}

// awaitPipelining returns once every join has read orders. The gate is shut, so the last
// map cannot have committed.
func (j *job) awaitPipelining() {
	j.t.Helper()
	for i := range number(j.await(`planned (\d+) joins .*`)) {
		j.await(fmt.Sprintf("(join %d) has its first orders", i))
	}
}

// kill ends a worker with no warning, and returns how many outputs it had.
func (j *job) kill(worker string) int {
	j.t.Helper()
	process, err := os.FindProcess(number(j.await(worker + ` is process (\d+)`)))
	must(j.t, err)
	must(j.t, process.Kill())
	return number(j.await(worker + ` died with (\d+) outputs`))
}

// finish opens the gate, and checks the result.
func (j *job) finish(want string) {
	j.t.Helper()
	go func() {
		for conn, err := j.gate.Accept(); err == nil; conn, err = j.gate.Accept() {
			_ = conn.Close()
		}
	}()
	for j.lines.Scan() {
		j.log += j.lines.Text() + "\n"
	}
	if err := j.cmd.Wait(); err != nil || j.output.String() != want || strings.Contains(j.log, "DATA RACE") {
		j.t.Fatalf("the job ended with %v, and\n%s\nwant\n%s", err, &j.output, want)
	}
}

func number(text string) int {
	n, _ := strconv.Atoi(text) // the patterns allow only digits
	return n
}

func TestTheJobIsPipelinedCoalescedAndSplit(t *testing.T) {
	j := startJob(t)
	j.awaitPipelining()
	j.finish(plainResult())

	coalesced, splits := 0, 0
	for _, s := range j.find(`(join \d+) reads partitions (\d+)-(\d+) of maps (.*)`) {
		if s[2] != s[3] {
			coalesced++
		}
		if s[4] != "0-23" && s[2] == "13" && s[3] == "13" {
			splits++
		}
		if done := j.find(s[1] + " done .*"); len(done) != 1 {
			t.Errorf("%s ran as %q", s[1], done)
		}
	}
	if coalesced < 5 || splits < 3 {
		t.Errorf("%d joins read several partitions, and %d a part of the skewed one", coalesced, splits)
	}
	for i := range 3 {
		if j.find(fmt.Sprintf(`join \d+ done on worker-%d.*`, i)) == nil {
			t.Errorf("worker %d ran no join", i)
		}
	}
	// The broadcast is left out: its first attempt may not find every worker started.
	if again := j.find(`(join|scan orders|scan customers).*(failed|attempt [^0]).*`); again != nil {
		t.Errorf("with no fault, tasks ran again: %q", again)
	}
}

func TestTheResultIsExactWhenWorkersAreKilled(t *testing.T) {
	want := plainResult()
	for name, fault := range map[string]func(*job) (lost int){
		"after the broadcast": func(j *job) int { return j.kill(j.await(`scan products/0 done on (\S+), .*`)) },
		"as the joins start": func(j *job) int {
			j.await(`(planned) .*`)
			return j.kill(j.await(`scan orders/\d+ done on (\S+), .*`))
		},
		"in mid-join": func(j *job) int {
			j.awaitPipelining()
			return j.kill(j.await(`scan orders/\d+ done on (\S+), .*`))
		},
		"after one of its joins": func(j *job) int { return j.kill(j.await(`join \d+ done on (\S+), .*`)) },
		"two of the three": func(j *job) int {
			j.awaitPipelining()
			return j.kill("worker-0") + j.kill("worker-2")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			j := startJob(t)
			if lost := fault(j); lost == 0 {
				t.Error("no output was lost")
			}
			j.await(`(.*) done .* attempt [^0]`)
			j.finish(want)
			if scans := j.find(`scan products/0 done .*`); name != "two of the three" && len(scans) > 1 {
				t.Errorf("the broadcast has copies, and yet ran as %q", scans)
			}
		})
	}
}

func TestAPlanReadsEachBlockOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		sizes, maps := make([]int64, 1+random.IntN(20)), 1+random.IntN(12)
		for p := range sizes {
			sizes[p] = random.Int64N(1 << random.IntN(12))
		}
		reads := make([]int, len(sizes)*maps)
		for _, s := range plan(sizes, maps) {
			if s.Maps.Start >= s.Maps.End {
				t.Fatalf("sizes %v give the empty share %v", sizes, s)
			}
			for p := s.Partitions.Start; p < s.Partitions.End; p++ {
				for m := s.Maps.Start; m < s.Maps.End; m++ {
					reads[p*maps+m]++
				}
			}
		}
		if slices.Min(reads) != 1 || slices.Max(reads) != 1 {
			t.Fatalf("sizes %v of %d maps are read %v times", sizes, maps, reads)
		}
	}
}
