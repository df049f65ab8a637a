package sluice_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheReadmesProgramRuns(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	must(t, err)
	_, program, _ := strings.Cut(string(readme), "```go\n")
	program, _, _ = strings.Cut(program, "```")
	path := filepath.Join(t.TempDir(), "main.go")
	must(t, os.WriteFile(path, []byte(program), 0o600))
	if out, err := exec.CommandContext(t.Context(), "go", "run", path).CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "hello, reducer\n") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	must(t, err)
	for _, page := range append(pages, "README.md", "benchmarks/README.md") {
		text, err := os.ReadFile(page)
		must(t, err)
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*[./][\w-]+)[#)]`).FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1]))); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
