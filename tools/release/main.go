// Release builds the static release archives and their checksums. From the root
// of the checkout:
//
//	go run ./tools/release -version v1.2.3
//
// With -spark SPARK_HOME it also builds the Spark plug-in. The same commit and
// versions of Go and the JDK give the same bytes.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var versionSyntax = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+-]*$`)

type release struct {
	root, out string // the checkout, and where the archives go
	version   string
	modified  time.Time // of every file in an archive
}

func main() {
	out := flag.String("out", "dist", "`directory` for the archives")
	version := flag.String("version", "", "version to stamp (default: what git describe says)")
	platforms := flag.String("platforms", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64", "what to build for")
	spark := flag.String("spark", "", "also build the Spark plug-in, against the Spark in this `directory`")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *out, *version, *spark, strings.Split(*platforms, ","))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out, version, spark string, platforms []string) error {
	root, err := output(ctx, "go", "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return err
	}
	if version == "" {
		if version, err = output(ctx, "git", "describe", "--tags", "--always", "--dirty"); err != nil {
			return fmt.Errorf("%w; name the version with -version", err)
		}
	}
	if !versionSyntax.MatchString(version) {
		return fmt.Errorf("version %q may hold only letters, digits, dots, + and -", version)
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	// Outside a git checkout the files are dated 1970.
	committed, _ := output(ctx, "git", "log", "-1", "--format=%ct")
	seconds, _ := strconv.ParseInt(committed, 10, 64)
	r := release{root: root, out: out, version: version, modified: time.Unix(seconds, 0)}

	var sums strings.Builder
	for _, platform := range platforms {
		name, archive, err := r.build(ctx, platform)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := r.publish(name, archive); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	if spark != "" {
		name := "sluice-spark_" + version + ".jar"
		jar, err := buildPlugin(ctx, spark, filepath.Join(out, name))
		if err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(jar), name)
	}
	return r.publish("SHA256SUMS", []byte(sums.String()))
}

// build returns the file name and the bytes of one platform's archive.
func (r release) build(ctx context.Context, platform string) (string, []byte, error) {
	goos, goarch, ok := strings.Cut(platform, "/")
	if !ok {
		return "", nil, errors.New("a platform is written OS/ARCH")
	}
	scratch, err := os.MkdirTemp("", "sluice-release-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(scratch)

	binary := filepath.Join(scratch, "sluice")
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags=-s -w -X main.version="+r.version, "-o", binary, "./tools/sluice")
	cmd.Dir, cmd.Stderr = r.root, os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch, "GOAMD64=v1", "GOARM64=v8.0")
	if err := cmd.Run(); err != nil {
		return "", nil, fmt.Errorf("go build: %w", err)
	}
	folder := fmt.Sprintf("sluice_%s_%s_%s", r.version, goos, goarch)
	archive, err := r.pack(folder, binary)
	return folder + ".tar.gz", archive, err
}

// buildPlugin writes the jar of the Spark plug-in to path, and returns its bytes.
func buildPlugin(ctx context.Context, spark, path string) ([]byte, error) {
	if _, err := output(ctx, "go", "run", "github.com/sluice-shuffle/sluice/tools/spark-plugin", "-spark", spark, "-o", path); err != nil {
		return nil, err
	}
	fmt.Println(path)
	return os.ReadFile(path)
}

func (r release) publish(name string, content []byte) error {
	path := filepath.Join(r.out, name)
	if err := os.WriteFile(path, content, 0o644); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	fmt.Println(path)
	return nil
}

func output(ctx context.Context, name string, args ...string) (string, error) {
	out, err := exec.CommandContext(ctx, name, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s %s: %s", name, args[0], strings.TrimSpace(string(exit.Stderr)))
	}
	return strings.TrimSpace(string(out)), err
}
