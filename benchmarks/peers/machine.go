//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
)

func (l *lab) describeRun(ctx context.Context) report.Run {
	find := func(pattern string, text []byte) string {
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	ask := func(pattern, program string, args ...string) string {
		output, _ := exec.CommandContext(ctx, program, args...).CombinedOutput()
		return find(pattern, output)
	}
	software := []string{strings.Replace(runtime.Version(), "go", "Go ", 1), "gRPC " + grpc.Version}
	if l.spark != nil {
		software = append(software, "Spark "+l.spark.Version+" on Java "+ask(`version "([^"]+)"`, "java", "-version"))
	}
	if l.nginx != "" {
		software = append(software, "nginx "+ask(`nginx/(\S+)`, l.nginx, "-v"))
	}

	// What cannot be learned is left blank or unknown.
	var name unix.Utsname
	var memory unix.Sysinfo_t
	var disk unix.Statfs_t
	_, _, _ = unix.Uname(&name), unix.Sysinfo(&memory), unix.Statfs(l.root, &disk)
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	congestion, _ := os.ReadFile("/proc/sys/net/ipv4/tcp_congestion_control")
	filesystems := map[uint32]string{
		unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "XFS", unix.BTRFS_SUPER_MAGIC: "Btrfs",
		unix.TMPFS_MAGIC: "tmpfs", unix.OVERLAYFS_SUPER_MAGIC: "overlayfs",
	}
	machine := fmt.Sprintf("%d cores (%s, %s) shared by client and server, %.0f GiB, Linux %s, %s, loopback with %s",
		runtime.NumCPU(), find(`model name\s*: (.*)`, cpus), runtime.GOARCH, float64(memory.Totalram)*float64(memory.Unit)/(1<<30),
		find(`^([\d.]+)`, name.Release[:]), cmp.Or(filesystems[uint32(disk.Type)], "an unknown file system"),
		find(`(\S+)`, congestion))
	return report.Run{
		Command: l.command, Machine: machine, Software: strings.Join(software, ", "),
		Date: time.Now().Format(time.DateOnly), Commit: l.commit(ctx),
	}
}

// commit names the source that is measured, or returns "" if that is not known.
func (l *lab) commit(ctx context.Context) string {
	dir, err := checkout(ctx)
	if err != nil || l.sluice != "" {
		return ""
	}
	head, headErr := exec.CommandContext(ctx, "git", "-C", dir, "rev-parse", "--short", "HEAD").Output()
	changes, changesErr := exec.CommandContext(ctx, "git", "-C", dir, "status", "--porcelain", "--", "*.go", "*go.mod").Output()
	if headErr != nil || changesErr != nil {
		return ""
	}
	name := strings.TrimSpace(string(head))
	if len(changes) > 0 {
		name += " (modified)"
	}
	return name
}
