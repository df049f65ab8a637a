//go:build unix

package whole

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func writing(text string, result error) func(*os.File) error {
	return func(file *os.File) error {
		_, err := file.WriteString(text)
		return errors.Join(err, result)
	}
}

func TestALinkAndAModeSurviveReplacement(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	testenv.Must(t, errors.Join(os.WriteFile(target, []byte("old"), 0o600), os.Symlink(target, link)))
	testenv.Must(t, Write(t.Context(), link, nil, writing("new", nil)))
	content, _ := os.ReadFile(target)
	info, err := os.Stat(target)
	if testenv.Must(t, err); string(content) != "new" || info.Mode() != 0o600 {
		t.Errorf("the target holds %q with mode %v", content, info.Mode())
	}
}

func TestAFileThatTheShellOpenedIsAddedTo(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testenv.Must(t, err)
	defer file.Close()
	testenv.Must(t, writing("old ", nil)(file))
	testenv.Must(t, Write(t.Context(), fmt.Sprint("/dev/fd/", file.Fd()), nil, writing("new", nil)))
	if content, _ := os.ReadFile(file.Name()); string(content) != "old new" {
		t.Errorf("the file holds %q", content)
	}
}

func TestAPipeGetsAllOrNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	testenv.Must(t, syscall.Mkfifo(path, 0o600))
	for want, result := range map[string]error{"whole": nil, "": io.ErrUnexpectedEOF} {
		got := make(chan []byte)
		go func() { b, _ := os.ReadFile(path); got <- b }()
		err := Write(t.Context(), path, nil, writing("whole", result))
		if b := <-got; string(b) != want || !errors.Is(err, result) {
			t.Errorf("the reader got %q and the writer %v; want %q and %v", b, err, want, result)
		}
	}
}

func TestALinkToNothingIsKept(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	testenv.Must(t, os.Symlink("target", link))
	err := Write(t.Context(), link, nil, writing("new", nil))
	if _, gone := os.Readlink(link); gone != nil || err == nil {
		t.Errorf("writing gave %v, and reading the link %v", err, gone)
	}
}

func TestAPipeThatNobodyOpensDoesNotOutlastTheContext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	testenv.Must(t, syscall.Mkfifo(path, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- Write(ctx, path, nil, writing("whole", nil)) }()
	cancel()
	testenv.Until(t, "Write has returned", func() bool { return len(result) > 0 })
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestDotDotAfterALinkLeadsWhereTheSystemTakesIt(t *testing.T) {
	here, far := t.TempDir(), t.TempDir()
	testenv.Must(t, errors.Join(os.Mkdir(far+"/deep", 0o700), os.Mkdir(far+"/out", 0o700), os.Symlink(far+"/deep", here+"/link")))
	testenv.Must(t, Write(t.Context(), here+"/link/../out/file", nil, writing("new", nil)))
	if content, err := os.ReadFile(far + "/out/file"); string(content) != "new" {
		t.Errorf("got %q, %v", content, err)
	}
}
