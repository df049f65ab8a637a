package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testbin"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// fileWith returns a new file that holds content.
func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testenv.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// filesUnder lists the files under dir, but for a store's own.
func filesUnder(t *testing.T, dir string) (files []string) {
	t.Helper()
	testenv.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case os.IsNotExist(err): // removed during the walk
			return nil
		case err == nil && entry.Name() == ".sluice":
			return fs.SkipDir
		case err == nil && !entry.IsDir():
			files = append(files, path)
		}
		return err
	}))
	return files
}

// expectExit checks a command's exit code and what its complaint says.
func expectExit(t *testing.T, result testbin.Result, code int, says string) {
	t.Helper()
	if result.Code != code || !strings.Contains(result.Stderr, says) {
		t.Errorf("exit code %d with %q; want %d with %q", result.Code, result.Stderr, code, says)
	}
}
