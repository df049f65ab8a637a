package main

import (
	"bufio"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// goFiles returns the .go files of the Go distribution, or a few under -short.
func goFiles(tb testing.TB) (root string, names []string) {
	out, err := exec.Command("go", "env", "GOROOT").Output()
	testenv.Must(tb, err)
	if root = strings.TrimSpace(string(out)); testing.Short() {
		root = filepath.Join(root, "src", "cmd", "compile") // enough for blocks that go by sendfile
	}
	testenv.Must(tb, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.HasSuffix(name, ".go") {
			names = append(names, name)
		}
		return err
	}))
	if len(names) < 100 {
		tb.Skipf("%s holds no source", root)
	}
	return root, names
}

func under(root string, names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, filepath.Join(root, name))
	}
	return paths
}

// eachLine visits the lines of files, without their LF.
func eachLine(tb testing.TB, paths []string, visit func(line []byte)) {
	buf := make([]byte, 64<<10)
	for _, path := range paths {
		file, err := os.Open(path)
		testenv.Must(tb, err)
		lines := bufio.NewScanner(file)
		lines.Buffer(buf, 1<<30)
		lines.Split(func(data []byte, end bool) (int, []byte, error) {
			if line, _, ok := bytes.Cut(data, []byte("\n")); ok || end && len(data) > 0 {
				return min(len(line)+1, len(data)), line, nil
			}
			return 0, nil, nil
		})
		for lines.Scan() {
			visit(lines.Bytes())
		}
		testenv.Must(tb, lines.Err())
		testenv.Must(tb, file.Close())
	}
}

// realText returns a file with the lines, or the words, of the Go distribution. It
// has no tab, CR or BOM, so each line is its own key, as it is to coreutils.
func realText(tb testing.TB, words bool) string {
	file, err := os.Create(filepath.Join(tb.TempDir(), "text"))
	testenv.Must(tb, err)
	w, plain := bufio.NewWriter(file), strings.NewReplacer("\t", " ", "\r", " ", "\ufeff", " ")
	eachLine(tb, under(goFiles(tb)), func(line []byte) {
		units := []string{plain.Replace(string(line))}
		if words {
			units = strings.Fields(units[0])
		}
		for _, unit := range units {
			_, _ = w.WriteString(unit + "\n") // Flush reports it
		}
	})
	testenv.Must(tb, w.Flush())
	testenv.Must(tb, file.Close())
	return file.Name()
}

func needCoreutils(tb testing.TB) {
	if out, _ := exec.Command("sort", "--version").Output(); !bytes.Contains(out, []byte("GNU coreutils")) {
		tb.Skip("GNU coreutils are not installed")
	}
}

func coreutils(script string, args ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	return cmd
}

func TestShuffleOfTheGoDistribution(t *testing.T) {
	root, names := goFiles(t)
	if _, err := os.Stat("/proc/self"); err != nil {
		names = names[:100] // other systems have short command lines
	}
	out, trace := filepath.Join(t.TempDir(), "out"), filepath.Join(t.TempDir(), "trace")
	cmd := testbin.Command(t, append([]string{"shuffle", "--json", "--out", out}, names...)...)
	traced := exec.Command("strace", "-f", "--seccomp-bpf", "-e", "trace=sendfile", "-o", trace, "true").Run() == nil
	if traced {
		cmd = exec.Command("strace", append([]string{"-f", "-c", "--seccomp-bpf", "-e", "trace=sendfile", "-o", trace}, cmd.Args...)...)
		cmd.Env = testbin.Environ()
	}
	cmd.Dir = root
	report := reportOf(t, testbin.Spawn(t, cmd).Wait())

	lines, homes := map[uint64]int{}, map[uint64]string{}
	eachLine(t, under(root, names), func(line []byte) { lines[xxhash.Sum64(line)]++ })
	for _, part := range partsIn(t, out) {
		eachLine(t, []string{part}, func(line []byte) {
			lines[xxhash.Sum64(line)]--
			key := xxhash.Sum64String(keyOfLine(string(line)))
			if home, seen := homes[key]; seen && home != part {
				t.Fatalf("the key of %q is in %s and in %s", line, home, part)
			}
			homes[key] = part
		})
	}
	for _, surplus := range lines {
		if surplus != 0 {
			t.Fatal("the parts do not hold exactly the input lines")
		}
	}
	if report["remote_bytes"] < report["input_bytes"]/5 {
		t.Errorf("few bytes travelled: %v", report)
	}
	if !traced {
		t.Skip("the lines are right, but without strace sendfile cannot be seen")
	}
	summary, err := os.ReadFile(trace)
	testenv.Must(t, err)
	if !regexp.MustCompile(`\d+ +sendfile\n`).Match(summary) || report["zero_copy_bytes"] < 0.9*report["remote_bytes"] {
		t.Errorf("sendfile did not carry the blocks: %v\n%s", report, summary)
	}
}

func TestShuffleAgreesWithCoreutils(t *testing.T) {
	needCoreutils(t)
	text := realText(t, false)
	// The script gets the text and the folder of parts.
	for flags, script := range map[string]string{
		"--sort --memory 4MiB --compress lz4": `cat "$2"/part-* > "$2/got"; sort "$1" | cmp - "$2/got"`,
		"--count --memory 4MiB":               `awk -F '\t' '{ printf "%7d %s\n", $2, $1 }' "$2"/part-* | sort -k 1.9 -t '\0' > "$2/got"; sort "$1" | uniq -c | cmp - "$2/got"`,
		"--count --sort":                      `awk -F '\t' '{ printf "%7d %s\n", $2, $1 }' "$2"/part-* > "$2/got"; sort "$1" | uniq -c | cmp - "$2/got"`,
	} {
		out := filepath.Join(t.TempDir(), "out")
		testbin.Output(t, append([]string{"shuffle", "--out", out, text}, strings.Fields(flags)...)...)
		if said, err := coreutils(script, text, out).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", flags, err, said)
		}
	}
}
