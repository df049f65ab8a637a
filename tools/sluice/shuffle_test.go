package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// A shuffleDir is a working directory, with a folder for temporary files apart.
type shuffleDir struct {
	t         *testing.T
	dir, temp string
	stdin     string
}

func newShuffleDir(t *testing.T, files map[string]string) *shuffleDir {
	d := &shuffleDir{t: t, dir: t.TempDir(), temp: t.TempDir()}
	for name, text := range files {
		testenv.Must(t, os.MkdirAll(filepath.Dir(d.path(name)), 0o777))
		testenv.Must(t, os.WriteFile(d.path(name), []byte(text), 0o666))
	}
	return d
}

func (d *shuffleDir) path(name string) string { return filepath.Join(d.dir, name) }

func (d *shuffleDir) start(args string) *testbin.Process {
	cmd := testbin.Command(d.t, append([]string{"shuffle"}, strings.Fields(args)...)...)
	cmd.Dir, cmd.Stdin, cmd.Env = d.dir, strings.NewReader(d.stdin), append(cmd.Env, "SLUICE_TEMP_DIR="+d.temp)
	return testbin.Spawn(d.t, cmd)
}

func (d *shuffleDir) wait(p *testbin.Process) testbin.Result {
	d.t.Helper()
	result := p.Wait()
	if left, err := os.ReadDir(d.temp); err != nil || len(left) > 0 {
		d.t.Errorf("temporary files are left: %v, %v", left, err)
	}
	return result
}

func (d *shuffleDir) run(args string) testbin.Result { d.t.Helper(); return d.wait(d.start(args)) }

// fails checks how a run fails, and that it leaves no folder "out".
func (d *shuffleDir) fails(result testbin.Result, code int, says ...string) {
	d.t.Helper()
	for _, text := range says {
		if result.Code != code || !strings.Contains(result.Stderr, text) {
			d.t.Errorf("got code %d and %q; want %d and %q", result.Code, result.Stderr, code, text)
		}
	}
	if _, err := os.Stat(d.path("out")); err == nil {
		d.t.Errorf("a folder is left after %q", result.Stderr)
	}
}

// lines returns the lines of each part in a folder, with their endings.
func (d *shuffleDir) lines(out string) (parts [][]string) {
	for _, path := range partsIn(d.t, d.path(out)) {
		text, err := os.ReadFile(path)
		testenv.Must(d.t, err)
		parts = append(parts, slices.Collect(strings.Lines(string(text))))
	}
	return parts
}

// sorted runs a shuffle with --sort, and returns its parts joined.
func (d *shuffleDir) sorted(out, paths string) (text, stderr string) {
	d.t.Helper()
	result := d.run("--json --sort --out " + out + " " + paths)
	reportOf(d.t, result)
	return strings.Join(slices.Concat(d.lines(out)...), ""), result.Stderr
}

// partsIn checks that a folder holds parts and nothing else.
func partsIn(tb testing.TB, dir string) (paths []string) {
	entries, err := os.ReadDir(dir)
	testenv.Must(tb, err)
	for i, entry := range entries {
		if entry.Name() != fmt.Sprintf("part-%05d", i) {
			tb.Fatalf("%s holds %s", dir, entry.Name())
		}
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}

// reportOf returns the numbers that a successful run with --json printed.
func reportOf(t *testing.T, result testbin.Result) map[string]float64 {
	t.Helper()
	var fields map[string]any
	if err := json.Unmarshal([]byte(result.Stdout), &fields); result.Code != 0 || err != nil {
		t.Fatalf("exit code %d, %v\n%s", result.Code, err, result.Stderr)
	}
	numbers := map[string]float64{}
	for name, value := range fields {
		numbers[name], _ = value.(float64)
	}
	return numbers
}

func keyOfLine(line string) string {
	line = strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(line, "\ufeff"), "\n"), "\r")
	key, _, _ := strings.Cut(line, "\t")
	return key
}

// awkwardLines has every byte, both endings, BOMs, empty keys and a very long line.
func awkwardLines() []string {
	lines := []string{"\ufeffkey\tfirst\r\n", "key\n", "key\r\n", "key\x01\n", "key\t\n", "\n", "\r\n", "\tno key\n", strings.Repeat("long", 1<<20) + "\n"}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 60_000 {
		key := strings.ReplaceAll(string(testenv.Bytes(random.Uint64N(30_000), 12)), "\n", "")
		lines = append(lines, key+[]string{"\n", "\r\n", fmt.Sprintf("\t%d\n", i)}[random.IntN(3)])
	}
	return append(lines, "key\tlast\n")
}

func TestShuffleModesMatchAModel(t *testing.T) {
	lines := awkwardLines()
	d := newShuffleDir(t, map[string]string{
		"in/a": strings.Join(lines[:100], ""), "in/b/empty": "", "in/b/only-bom": "\ufeff",
		"in/c": strings.TrimSuffix(strings.Join(lines[100:40_000], ""), "\n"),
	})
	d.stdin = strings.TrimSuffix(strings.Join(lines[40_000:], ""), "\n")
	counts := map[string]int{}
	for _, line := range lines {
		counts[keyOfLine(line)]++
	}
	var counted []string
	for key, n := range counts {
		counted = append(counted, fmt.Sprintf("%s\t%d\n", key, n))
	}
	byKey := func(a, b string) int { return strings.Compare(keyOfLine(a), keyOfLine(b)) }

	for i, flags := range []string{
		"", "--compress zstd --nodes 1", "--compress --nodes 5 --memory 1MiB", "--count", "--count --memory 1MiB --compress=lz4",
		"--sort", "--sort --memory 1MiB --compress none", "--count --sort --memory 2MiB",
	} {
		out, want := fmt.Sprint("out", i), slices.Clone(lines)
		if strings.Contains(flags, "--count") {
			want = slices.Clone(counted)
		}
		report := reportOf(t, d.run(flags+" --json --partitions 5 --out "+out+" in -"))
		if report["files"] != 5 || report["input_lines"] != float64(len(lines)) || report["output_lines"] != float64(len(want)) ||
			(report["remote_bytes"] == 0) != strings.Contains(flags, "--nodes 1") || report["records_read"] < float64(len(counts)) {
			t.Errorf("%s: the report is %v", flags, report)
		}
		parts, homes := d.lines(out), map[string]int{}
		for p, part := range parts {
			for _, line := range part {
				if homes[keyOfLine(line)] = cmp.Or(homes[keyOfLine(line)], p+1); homes[keyOfLine(line)] != p+1 {
					t.Fatalf("%s: the key of %q is in two parts", flags, line)
				}
			}
		}
		got := slices.Concat(parts...)
		if len(parts) != 5 || strings.Contains(flags, "--sort") && !slices.IsSortedFunc(got, byKey) {
			t.Errorf("%s: there are %d parts, or they are not sorted", flags, len(parts))
		}
		// Without --sort, the lines of a key keep their order.
		order := byKey
		if strings.Contains(flags, "--sort") {
			order = strings.Compare
		}
		slices.SortStableFunc(got, order)
		if slices.SortStableFunc(want, order); !slices.Equal(got, want) {
			t.Errorf("%s: got %d lines; want %d, or they differ", flags, len(got), len(want))
		}
	}
}

func TestShuffleOfNothingGivesEmptyParts(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"empty": ""})
	for i, flags := range []string{"empty", "--count -", "--sort empty -"} {
		out := fmt.Sprint("out", i)
		reportOf(t, d.run("--json --out "+out+" "+flags))
		if parts := d.lines(out); len(parts) != 8 || len(slices.Concat(parts...)) != 0 {
			t.Errorf("%s: got %q", flags, parts)
		}
	}
}

func TestShuffleSpillsOneLargeKey(t *testing.T) {
	var lines []string
	for i := range 200_000 {
		lines = append(lines, fmt.Sprintf("key\t%d\n", i*7919%200_000))
	}
	d := newShuffleDir(t, map[string]string{"in": strings.Join(lines, "")})
	report := reportOf(t, d.run("--json --sort --memory 1MiB --out out in"))
	if slices.Sort(lines); !slices.Equal(slices.Concat(d.lines("out")...), lines) || report["spills"] < 2 {
		t.Errorf("the lines are not sorted, or did not spill: %v", report)
	}
}

func TestShuffleSkipsItsOwnFolders(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"a": "b\na\n"})
	d.stdin = "c\n"
	if got, _ := d.sorted("sub/out", "--temp-dir . - ."); got != "a\nb\nc\n" {
		t.Errorf("got %q", got)
	}
}

func TestShuffleNeverOverwrites(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in": "a\n", "old/part-00000": "kept\n", "killed/.incomplete/part-00000": "half"})
	d.fails(d.run("--out old in"), 1, `"old" holds "part-00000"`, "Nothing was overwritten")
	d.fails(d.run("--out killed in"), 1, "is running or was killed")
	d.fails(d.run("--out in in"), 1, "is a file", "Nothing was overwritten")
	if got := d.lines("old"); len(got) != 1 || !slices.Equal(got[0], []string{"kept\n"}) {
		t.Errorf("the old result is now %q", got)
	}
	testenv.Must(t, os.Mkdir(d.path("empty"), 0o777))
	if got, _ := d.sorted("empty", "in"); got != "a\n" {
		t.Errorf("into an empty folder: %q", got)
	}
}

func TestShuffleSaysWhatIsWrong(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in": "a\n", "wide": "\xff\xfea\x00\n\x00", "lz4/in": "b\n"})
	for args, says := range map[string]string{
		"in": "--out is missing", "--out out": "PATH is missing", "--out out --compress zstd": "PATH is missing",
		"--out out --nodes 0 in": "--nodes is 0", "--out out --partitions 100001 in": "from 1 to 100000",
		"--out out --memory 64 in": "such as 64MiB", "--out out --compress=gzip in": "none, lz4 or zstd",
		"--out out --compress gzip in": "none, lz4 and zstd", "--out - in": "standard output",
	} {
		d.fails(d.run(args), 2, says)
	}
	d.fails(d.run("--out out/deeper in absent"), 1, `reading "absent"`, "Check the name")
	d.fails(d.run("--out out --temp-dir absent in"), 1, "absent", "Give --temp-dir")
	d.fails(d.run("--out out in wide"), 1, `"wide": it is UTF-16`, "iconv", "--binary")
	if got, _ := d.sorted("bytes", "--binary wide"); got != "\x00\n\xff\xfea\x00\n" {
		t.Errorf("with --binary: %q", got)
	}
	if got, _ := d.sorted("named", "--compress=zstd lz4 in"); got != "a\nb\n" {
		t.Errorf("with a folder named like a compression: %q", got)
	}
}
