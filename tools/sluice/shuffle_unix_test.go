//go:build linux || darwin

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func TestShuffleReadsLinksAndPipes(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in/.hidden": "a\n", "elsewhere/file": "b\n"})
	testenv.Must(t, os.Symlink("../elsewhere/file", d.path("in/link")))
	testenv.Must(t, os.Symlink(".", d.path("in/loop")))
	testenv.Must(t, os.Symlink("in", d.path("alias")))
	testenv.Must(t, syscall.Mkfifo(d.path("in/fifo"), 0o600))
	fed := make(chan error, 1)
	go func() { fed <- os.WriteFile(d.path("in/fifo"), []byte("c"), 0) }()
	got, stderr := d.sorted("parts", "alias in/fifo")
	testenv.Must(t, <-fed)
	if got != "a\nb\nc\n" || !strings.Contains(stderr, `skipping "alias/loop"`) || !strings.Contains(stderr, `skipping "alias/fifo"`) {
		t.Errorf("got %q, with %q", got, stderr)
	}
	testenv.Must(t, os.Symlink("gone", d.path("in/broken")))
	d.fails(d.run("--out out in"), 1, `reading "in/broken"`, "broken link")
}

func TestShuffleNamesAnUnreadableFile(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read any file")
	}
	d := newShuffleDir(t, map[string]string{"in/a": "a\n", "in/secret": "b\n"})
	testenv.Must(t, os.Chmod(d.path("in/secret"), 0))
	d.fails(d.run("--out out in"), 1, `reading "in/secret": permission denied`, "Make it readable")
}

func TestShuffleLeavesNothingWhenInterrupted(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in": strings.Repeat("some\tline\n", 1<<20)})
	testenv.Must(t, syscall.Mkfifo(d.path("silent"), 0o600))
	for _, c := range []struct{ args, sign string }{
		{"silent", filepath.Join(d.temp, "*", "input")},
		// Writing this many parts leaves ample time.
		{"--partitions 100000 in", d.path("out/.incomplete/part-00001")},
	} {
		p := d.start("--out out " + c.args)
		testenv.Until(t, c.sign+" exists", func() bool {
			found, _ := filepath.Glob(c.sign)
			return len(found) > 0 || p.Exited()
		})
		p.Signal(os.Interrupt)
		d.fails(d.wait(p), 130, "interrupted")
	}
}

func TestShuffleLeavesNothingWhenAWriteFails(t *testing.T) {
	// Each map's output is under the limit on file size; the one part is over it.
	d := newShuffleDir(t, map[string]string{"in": strings.Repeat("some\tline\n", 1<<20)})
	cmd := exec.Command("sh", "-c", `ulimit -f 4096; exec "$@"`, "sh", testbin.Path(t), "shuffle", "--compress", "--temp-dir", d.temp, "--out", "out", "in")
	cmd.Dir, cmd.Env = d.dir, testbin.Environ()
	d.fails(d.wait(testbin.Spawn(t, cmd)), 1, "file too large")
}

func TestShuffleOutlivesTheReaderOfItsWarnings(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in.csv": "a,b\n"})
	cmd := testbin.Command(t, "shuffle", "--partitions", "1", "--temp-dir", d.temp, "--out", d.path("out"), d.path("in.csv"))
	cmd.Stderr = closedPipe(t)
	testenv.Must(t, cmd.Run())
	if parts := d.lines("out"); len(parts) != 1 || len(parts[0]) != 1 {
		t.Errorf("the parts hold %q", parts)
	}
}

func TestShuffleSaysThatThePartsAreWholeIfOnlyItsReportFails(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"in": "a\n"})
	cmd := testbin.Command(t, "shuffle", "--out", d.path("out"), d.path("in"))
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = closedPipe(t), &stderr
	if err := cmd.Run(); err == nil || !strings.Contains(stderr.String(), "are whole") {
		t.Errorf("got %v, with %q", err, &stderr)
	}
}

func TestDotDotAfterALinkLeadsWhereTheSystemTakesIt(t *testing.T) {
	d := newShuffleDir(t, map[string]string{"here/in": "a\n", "far/deep/file": ""})
	testenv.Must(t, os.Symlink("../far/deep", d.path("here/link")))
	reportOf(t, d.run("--json --partitions 1 --out here/link/../new/out --temp-dir here/link/.. here/in"))
	benchReport(t, startBench(t, d.dir, "--json --maps 1 --partitions 1 --duration 0 --dir here/link/..").Wait())
	for dir, want := range map[string]string{"here": "in link", "far": "deep new", "far/new/out": "part-00000"} {
		entries, _ := os.ReadDir(d.path(dir))
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s holds %q; want %q", dir, got, want)
		}
	}
}
