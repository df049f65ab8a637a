//go:build linux

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// timings are the runs of one command.
type timings struct {
	wall, cpu []float64 // seconds
	peak      float64   // resident MB of its largest process
}

func (s *timings) run(b *testing.B, cmd *exec.Cmd) {
	// A child starts out with its parent's peak, so ours must be low.
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	state := cmd.ProcessState
	s.wall = append(s.wall, time.Since(start).Seconds())
	s.cpu = append(s.cpu, (state.UserTime() + state.SystemTime()).Seconds())
	s.peak = max(s.peak, float64(state.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6)
}

func middle(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (s *timings) report(b *testing.B, name string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(middle(s.wall), name+"-sec")
	b.ReportMetric(middle(s.cpu), name+"-cpu-sec")
	b.ReportMetric(s.peak, name+"-peak-MB")
	b.Logf("%s took from %.3f to %.3f s in %d runs", name, slices.Min(s.wall), slices.Max(s.wall), len(s.wall))
}

func (s *timings) shuffle(b *testing.B, out string, args ...string) {
	testenv.Must(b, os.RemoveAll(out))
	s.run(b, testbin.Command(b, append([]string{"shuffle", "--out", out}, args...)...))
}

// A tally sums up keys with counts, whatever their order.
type tally struct{ lines, sum uint64 }

func (t *tally) add(key []byte, count uint64) {
	t.lines, t.sum = t.lines+1, t.sum+xxhash.Sum64(key)*count
}

func tallyOf(b *testing.B, parse func(line []byte) (key, count []byte), paths ...string) (t tally) {
	eachLine(b, paths, func(line []byte) {
		key, digits := parse(line)
		count, err := strconv.ParseUint(string(digits), 10, 64)
		testenv.Must(b, err)
		t.add(key, count)
	})
	return t
}

func countLine(line []byte) (key, count []byte) {
	key, count, _ = bytes.Cut(line, []byte("\t"))
	return key, count
}

func uniqLine(line []byte) (key, count []byte) {
	count, key, _ = bytes.Cut(bytes.TrimLeft(line, " "), []byte(" "))
	return key, count
}

// BenchmarkShuffleCount runs "sluice shuffle --count" and "sort | uniq -c" in turn
// on the Go distribution's source, with the same memory and cores.
func BenchmarkShuffleCount(b *testing.B) {
	needCoreutils(b)
	for _, unit := range []string{"lines", "words"} {
		for _, mib := range []int{64, 256} {
			b.Run(fmt.Sprintf("%s/%dMiB", unit, mib), func(b *testing.B) {
				dir := b.TempDir()
				text, parts, counts := realText(b, unit == "words"), filepath.Join(dir, "parts"), filepath.Join(dir, "counts")
				var ours, theirs timings
				for b.Loop() {
					ours.shuffle(b, parts, "--count", "--memory", fmt.Sprint(mib, "MiB"), text)
					testenv.Must(b, os.RemoveAll(counts))
					theirs.run(b, coreutils(`sort -S "$1" --parallel "$2" "$3" | uniq -c > "$4"`,
						fmt.Sprint(mib, "M"), strconv.Itoa(runtime.GOMAXPROCS(0)), text, counts))
				}
				if got, want := tallyOf(b, countLine, partsIn(b, parts)...), tallyOf(b, uniqLine, counts); got != want {
					b.Fatalf("sluice gave %+v, and coreutils %+v", got, want)
				}
				ours.report(b, "sluice")
				theirs.report(b, "coreutils")
				b.ReportMetric(middle(theirs.wall)/middle(ours.wall), "speedup")
			})
		}
	}
}

// BenchmarkShuffleLarge runs 2 GB with 20 million distinct keys, and a tenth of
// that, in turn under --memory 64MiB. It needs 9 GB of temporary space.
func BenchmarkShuffleLarge(b *testing.B) {
	keys := 20_000_000
	if testing.Short() {
		keys = 200_000
	}
	dir := b.TempDir()
	full, tenth, parts := filepath.Join(dir, "full"), filepath.Join(dir, "tenth"), filepath.Join(dir, "parts")
	want := distinctLines(b, full, keys)
	distinctLines(b, tenth, keys/10)
	for name, parse := range map[string]func([]byte) (key, count []byte){
		"count": countLine,
		"sort":  func(line []byte) (key, count []byte) { return line, []byte("1") },
	} {
		b.Run(name, func(b *testing.B) {
			var large, small timings
			for b.Loop() {
				small.shuffle(b, parts, "--"+name, "--memory", "64MiB", tenth)
				large.shuffle(b, parts, "--"+name, "--memory", "64MiB", full)
			}
			if got := tallyOf(b, parse, partsIn(b, parts)...); got != want {
				b.Fatalf("got %+v; want %+v", got, want)
			}
			large.report(b, "full")
			small.report(b, "tenth")
			b.ReportMetric(middle(large.wall)/middle(small.wall), "full/tenth")
			if large.peak >= 200 {
				b.Errorf("peak resident memory was %.0f MB; the target is below 200", large.peak)
			}
		})
	}
}

// distinctLines writes n lines of 100 bytes, each of them a key of its own, in no
// order. This is the worst case: nothing combines, and every byte is key.
func distinctLines(b *testing.B, path string, n int) (t tally) {
	file, err := os.Create(path)
	testenv.Must(b, err)
	w := bufio.NewWriter(file)
	line := fmt.Appendf(nil, "%-99s\n", "https://example.com/0123456789abcdef/a/path/that/fills/the/line")
	for i := range uint64(n) {
		for j, id := 0, i*0x9e3779b97f4a7c15; j < 16; j, id = j+1, id<<4 {
			line[len("https://example.com/")+j] = "0123456789abcdef"[id>>60]
		}
		t.add(line[:99], 1)
		_, _ = w.Write(line) // Flush reports it
	}
	testenv.Must(b, w.Flush())
	testenv.Must(b, file.Close())
	return t
}
