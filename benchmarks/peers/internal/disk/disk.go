//go:build linux

// Package disk models a rented disk: a loop device with ext4, the queue settings of
// the real disk, and a blkio cgroup that limits the reads of the processes in it.
//
// A separate process, disk.sh, makes these and undoes them. So they are also undone
// if this program panics or is killed.
package disk

import (
	"bytes"
	"context"
	_ "embed" // for the script
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

//go:embed disk.sh
var script string

const cgroupRoot = "/sys/fs/cgroup/blkio"

// A Model is the limits and queue settings of a kind of disk.
type Model struct {
	ReadsPerSecond, BytesPerSecond int
	MaxSectorsKiB, ReadAheadKiB    int
}

// The models.
var (
	GP3      = Model{ReadsPerSecond: 3000, BytesPerSecond: 125e6, MaxSectorsKiB: 256, ReadAheadKiB: 128}
	HardDisk = Model{ReadsPerSecond: 150, BytesPerSecond: 150e6, MaxSectorsKiB: 1280, ReadAheadKiB: 128}
)

// Unavailable returns why this process cannot model a disk, or "".
func Unavailable() string {
	if os.Geteuid() != 0 {
		return "only root can model a disk"
	}
	for _, path := range []string{"/dev/loop-control", cgroupRoot + "/blkio.throttle.read_iops_device"} {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return fmt.Sprintf("a disk model needs loop devices and the blkio controller of cgroup v1 (%v)", err)
		}
		_ = file.Close()
	}
	return ""
}

// A Disk is a mounted model.
type Disk struct {
	Device string // such as /dev/loop0
	Cgroup string // its directory

	script *exec.Cmd
	input  io.Closer
	stderr bytes.Buffer
}

// Mount creates the directory dir, and mounts an empty disk of 4 GiB there. The
// disk's image is a sparse file beside the directory.
func Mount(model Model, dir string) (*Disk, error) {
	d := &Disk{script: exec.Command("bash", "-c", script, "disk.sh", dir, cgroupRoot,
		strconv.Itoa(model.ReadsPerSecond), strconv.Itoa(model.BytesPerSecond),
		strconv.Itoa(model.MaxSectorsKiB), strconv.Itoa(model.ReadAheadKiB))}
	d.script.Stderr = &d.stderr
	d.script.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C must not interrupt it.
	input, inputErr := d.script.StdinPipe()
	output, outputErr := d.script.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	d.input = input
	if err := d.script.Start(); err != nil {
		return nil, err
	}
	if _, err := fmt.Fscanln(output, &d.Device, &d.Cgroup); err != nil {
		return nil, errors.Join(fmt.Errorf("model a disk at %s: %w", dir, err), d.Close())
	}
	return d, nil
}

// Close kills any process that is still limited, and undoes all that Mount did.
func (d *Disk) Close() error {
	_ = d.input.Close()
	if err := d.script.Wait(); err != nil {
		return fmt.Errorf("disk.sh: %w\n%s", err, &d.stderr)
	}
	return nil
}

// Limit puts a process under the model's limits, which all such processes share.
func (d *Disk) Limit(pid int) error {
	return os.WriteFile(filepath.Join(d.Cgroup, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// Reads are the requests that a device has completed, and their bytes.
type Reads struct{ Count, Bytes int64 }

// Reads returns the device's totals.
func (d *Disk) Reads() (Reads, error) {
	const sectorBytes = 512
	text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(d.Device), "stat"))
	if err != nil {
		return Reads{}, err
	}
	var count, merges, sectors int64
	_, err = fmt.Sscan(string(text), &count, &merges, &sectors)
	return Reads{Count: count, Bytes: sectors * sectorBytes}, err
}

// AwaitIdle waits until reads have stopped. The kernel does not show the reads that
// a limit holds back, but it lets some through at least every 100 ms.
func (d *Disk) AwaitIdle(ctx context.Context) error {
	const quiet = 150 * time.Millisecond
	for last := int64(-1); ; {
		reads, err := d.Reads()
		if err != nil || reads.Count == last {
			return err
		}
		last = reads.Count
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait until %s is idle: %w", d.Device, ctx.Err())
		case <-time.After(quiet):
		}
	}
}
