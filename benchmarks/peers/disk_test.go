//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/benchmarks/internal/dataset"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/disk"
	"github.com/sluice-shuffle/sluice/benchmarks/peers/internal/report"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

func requireDiskModels(t *testing.T) {
	if reason := disk.Unavailable(); reason != "" {
		t.Skip(reason)
	}
}

// turnOnDisk returns the sample of one turn of a peer on a row's disk.
func turnOnDisk(t *testing.T, l *lab, r row, w workload, peer string) report.Sample {
	testenv.Must(t, l.useDisk(r.disk))
	e, err := l.enter(t.Context(), &r, w, peerNamed(peer))
	testenv.Must(t, err)
	sample, err := e.turn(t.Context())
	testenv.Must(t, err)
	testenv.Must(t, e.finish(t.Context()))
	return sample
}

// A busy machine can only make the disk slower, so these bounds hold on any. They
// leave room for the 100 ms of allowance that the kernel hands out in advance.
func TestTheDiskModelLimitsReads(t *testing.T) {
	requireDiskModels(t)
	l, w := newTestLab(t), diskCase(dataset.Shape{Maps: 8, Partitions: 8, Size: 64 * kib}, 8)
	for name, model := range map[string]*disk.Model{
		"bytes": {ReadsPerSecond: 100_000, BytesPerSecond: 5e6, MaxSectorsKiB: 64, ReadAheadKiB: 128},
		"reads": {ReadsPerSecond: 80, BytesPerSecond: 1e9, MaxSectorsKiB: 64, ReadAheadKiB: 128},
	} {
		sample := turnOnDisk(t, l, diskRow("", "", model), w.atRandom(), "sluice")
		limit := float64(min(model.BytesPerSecond, model.ReadsPerSecond*model.MaxSectorsKiB*kib)) / 1e6
		if sample[report.Megabytes] > 1.5*limit || sample[report.ReadSize] > 64 || sample[report.DiskMegabytes] < 4 {
			t.Errorf("limited in %s, want 4 MB read at %.1f MB/s and 64 KiB at a time; got %v", name, limit, sample)
		}
	}
}

func TestTheSmallAppAndTheProbeAreTimedOnBothProtocols(t *testing.T) {
	requireDiskModels(t)
	l, w := newTestLab(t), diskCase(dataset.Shape{Maps: 16, Partitions: 16, Size: 64 * kib}, 8)
	w.small = shortReads
	apps, hot := smallAppRow(), hotBesideColdRow()
	apps.disk = &disk.Model{ReadsPerSecond: 3000, BytesPerSecond: 20e6, MaxSectorsKiB: 256, ReadAheadKiB: 128}
	hot.disk = apps.disk
	for _, peer := range bothProtocols {
		for _, r := range []row{apps, hot} {
			sample := turnOnDisk(t, l, r, w, peer)
			for _, m := range r.Columns {
				if sample[m] <= 0 {
					t.Errorf("%s, %s: %s is %v", r.Row, peer, m, sample[m])
				}
			}
		}
	}
}

// A shell stands in for the server. It takes a name, and reads half of the bytes
// that the disk delivers.
func TestOnlyTheReadsOfLoopThreadsAreCountedAsTheirs(t *testing.T) {
	requireDiskModels(t)
	l := newTestLab(t)
	testenv.Must(t, l.useDisk(&disk.GP3))
	set, err := l.set(t.Context(), dataset.Shape{Maps: 2, Partitions: 1, Size: 256 * kib})
	testenv.Must(t, err)
	files := l.volume.dataFiles(set)
	for name, want := range map[string]string{loopThread: "50 true", "sluice-worker": "0 false"} {
		const script = `printf "$0" >/proc/self/comm; while read -r; do mapfile -d '' <"$1"; echo answer:; done`
		shell, err := l.start(name, exec.Command("bash", "-c", script, name, files[0]))
		testenv.Must(t, err)
		defer shell.Stop()
		testenv.Must(t, shell.Ask(t.Context(), nil))
		testenv.Must(t, l.volume.evict(t.Context(), set))
		sample, err := l.volume.meterDisk(&server{Process: shell}, func() (report.Sample, error) {
			testenv.Must(t, shell.Ask(t.Context(), nil))
			_, err := os.ReadFile(files[1])
			return report.Sample{}, err
		})
		testenv.Must(t, err)
		share, measured := sample[report.LoopShare]
		if got := fmt.Sprintf("%.0f %v", share, measured); got != want {
			t.Errorf("with a thread named %s, the share and whether it was measured are %s; want %s", name, got, want)
		}
	}
}

// traces returns what still exists of the disks that were mounted under dir.
func traces(t *testing.T, dir string) (found []string) {
	backingFiles, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	testenv.Must(t, err)
	for _, path := range append(backingFiles, "/proc/self/mounts") {
		if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(dir+"/")) {
			found = append(found, path)
		}
	}
	return found
}

func TestClosingTheLabUndoesTheDisk(t *testing.T) {
	requireDiskModels(t)
	l := newTestLab(t)
	model := &disk.Model{ReadsPerSecond: 3000, BytesPerSecond: 125e6, MaxSectorsKiB: 52, ReadAheadKiB: 44}
	turnOnDisk(t, l, diskRow("", "", model), diskCase(shortReads.shape, 1), "sluice")
	mounted := l.volume.disk
	setting := func(name string) string {
		text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(mounted.Device), "queue", name))
		testenv.Must(t, err)
		return strings.TrimSpace(string(text))
	}
	if found := traces(t, l.root); len(found) != 2 || setting("max_sectors_kb") != "52" || setting("read_ahead_kb") != "44" {
		t.Fatalf("want a loop device with the model's settings, and a mount; found %v", found)
	}
	testenv.Must(t, l.close())
	if _, err := os.Stat(mounted.Cgroup); err == nil || len(traces(t, l.root)) > 0 {
		t.Errorf("the cgroup (%v) or one of %v is left", err, traces(t, l.root))
	}
	if setting("max_sectors_kb") == "52" || setting("read_ahead_kb") == "44" {
		t.Errorf("%s keeps the model's queue settings", mounted.Device)
	}
}

func TestAnInterruptedRunUndoesTheDisk(t *testing.T) {
	requireDiskModels(t)
	dir := t.TempDir()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, []string{"-rows", "disk-hdd", "-peers", "sluice", "-dir", dir, "-user", "0"}, io.Discard, io.Discard)
	}()
	testenv.Until(t, "the disk is mounted", func() bool { return len(traces(t, dir)) == 2 })
	interrupt()
	err := <-ended
	if left, _ := os.ReadDir(dir); err == nil || len(left) > 0 || len(traces(t, dir)) > 0 {
		t.Errorf("the run ended with %v, and left %v and %v", err, left, traces(t, dir))
	}
}
