//go:build linux

package main

import (
	"context"
	_ "embed" // for the profiler's source
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"
)

const profileTime = 3 * time.Second

//go:embed internal/profiled/profiled.go
var profiler string

// checkout returns the directory of the main module.
func checkout(ctx context.Context) (string, error) {
	dir, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/sluice-shuffle/sluice").Output()
	if err != nil {
		return "", fmt.Errorf("find Sluice's source (run this in benchmarks/peers, or give -sluice): %w", err)
	}
	return strings.TrimSpace(string(dir)), nil
}

// buildSluice puts the sluice command in the lab under a name, unless it is there.
// For -profile, it is built with one more file, which the checkout never sees.
func (l *lab) buildSluice(ctx context.Context, program string, flags ...string) error {
	if _, err := os.Stat(l.path(program)); err == nil {
		return nil
	}
	if l.sluice != "" {
		return copyProgram(l.sluice, l.path(program))
	}
	dir, err := checkout(ctx)
	if err != nil {
		return err
	}
	args := []string{"build", "-C", dir, "-buildvcs=false"}
	if l.profile != "" {
		source := strings.Replace(profiler, "package profiled", "package main", 1)
		overlay, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(dir, "tools", "sluice", "profiled.go"): l.path("profiled.go")}})
		err = errors.Join(err, os.WriteFile(l.path("profiled.go"), []byte(source), 0o644),
			os.WriteFile(l.path("overlay.json"), overlay, 0o644), os.MkdirAll(l.profile, 0o755))
		if err != nil {
			return err
		}
		args = append(args, "-overlay", l.path("overlay.json"))
	}
	build := exec.CommandContext(ctx, "go", slices.Concat(args, flags, []string{"-o", l.path(program), "./tools/sluice"})...)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build sluice: %w\n%s", err, output)
	}
	return nil
}

// writeProfiles takes one more turn, with both processes profiled.
func (e *entrant) writeProfiles(ctx context.Context) error {
	stem := filepath.Join(e.lab.profile, e.row.Row+"-"+e.name+"-"+e.peer.name)
	toggleServer := func() error {
		if err := e.server.Signal(syscall.SIGUSR1); err != nil {
			return err
		}
		_, err := e.server.Await(ctx, "profiled")
		return err
	}
	client, err := os.Create(stem + "-client.pprof")
	if err != nil {
		return err
	}
	defer client.Close()
	if err := errors.Join(toggleServer(), pprof.StartCPUProfile(client)); err != nil {
		return err
	}
	_, err = e.measure(ctx, e.setting, max(profileTime, e.lab.duration))
	pprof.StopCPUProfile()
	if err := errors.Join(err, toggleServer()); err != nil {
		return err
	}
	server, err := os.ReadFile(e.lab.path("server.pprof"))
	if err != nil {
		return err
	}
	e.lab.logf("        wrote %s-{client,server}.pprof", stem)
	return os.WriteFile(stem+"-server.pprof", server, 0o644)
}
