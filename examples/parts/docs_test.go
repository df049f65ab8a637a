package parts_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualQuotesTheExamples(t *testing.T) {
	paths, err := filepath.Glob("../*/*.go")
	check(err)
	var code strings.Builder
	for _, path := range paths {
		text, err := os.ReadFile(path)
		check(err)
		code.Write(text)
	}
	manual, err := os.ReadFile("../../docs/embedding.md")
	check(err)
	snippets := regexp.MustCompile("(?s)```go(.*?)```").FindAllStringSubmatch(string(manual), -1)
	if len(snippets) == 0 {
		t.Fatal("the manual has no snippets")
	}
	for _, snippet := range snippets {
		for line := range strings.Lines(snippet[1]) {
			if !strings.Contains(code.String(), strings.TrimSpace(line)) {
				t.Errorf("no example has the line %s", line)
			}
		}
	}
}
