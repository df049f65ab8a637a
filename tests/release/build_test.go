package release

import (
	"archive/zip"
	_ "embed" // for the name of the released commit
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

//go:embed commit.txt
var commitFile string

const (
	repository = "../.."
	taskSource = "tests/release/testdata/task"
)

// A version is the sluice command and the task program, built from one source tree.
type version struct {
	name string
	dir  string // holds the two programs
}

// buildRelease builds the released commit, with today's copy of the task program.
// If git does not have that commit it skips the test, or fails it if
// SLUICE_TEST_REQUIRE is 1.
func buildRelease(t *testing.T) version {
	commit := strings.TrimSpace(commitFile)
	if output, err := runIn(repository, "git", "cat-file", "-e", commit+"^{commit}"); err != nil {
		reason := fmt.Sprintf("needs git, and the released commit %s in its history (git fetch --unshallow): %v %s", commit, err, output)
		if os.Getenv("SLUICE_TEST_REQUIRE") == "1" {
			t.Fatal(reason)
		}
		t.Skip(reason)
	}
	archivePath, tree := filepath.Join(t.TempDir(), "release.zip"), t.TempDir()
	if output, err := runIn(repository, "git", "archive", "-o", archivePath, commit); err != nil {
		t.Fatalf("git archive: %v\n%s", err, output)
	}
	archive, err := zip.OpenReader(archivePath)
	testenv.Must(t, err)
	defer archive.Close()
	testenv.Must(t, os.CopyFS(tree, archive))
	testenv.Must(t, os.RemoveAll(filepath.Join(tree, taskSource)))
	testenv.Must(t, os.CopyFS(filepath.Join(tree, taskSource), os.DirFS(filepath.Join(repository, taskSource))))
	return build(t, "release", tree)
}

func build(t *testing.T, name, tree string) version {
	v := version{name: name, dir: t.TempDir()}
	if output, err := runIn(tree, "go", "build", "-buildvcs=false", "-o", v.dir, "./tools/sluice", "./"+taskSource); err != nil {
		t.Fatalf("build %s: %v\n%s", name, err, output)
	}
	return v
}

func runIn(dir, program string, args ...string) ([]byte, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	return cmd.CombinedOutput()
}
