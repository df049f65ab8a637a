//go:build linux

package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// FindChildren has the figures cover the children that the process has now, and
// returns how many there are.
func (p *Process) FindChildren() (int, error) {
	entries, err := os.ReadDir("/proc")
	p.pids = p.pids[:1]
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if group, _ := unix.Getpgid(pid); group == p.pids[0] && pid != group {
			p.pids = append(p.pids, pid)
		}
	}
	return len(p.pids) - 1, err
}

// CPU returns the time that the process has run, in the kernel and outside it.
func (p *Process) CPU() (total time.Duration, err error) {
	for _, pid := range p.pids {
		var t unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &t); err != nil { // as clock_getcpuclockid(3)
			return 0, fmt.Errorf("read the CPU clock of %s: %w", p.name, err)
		}
		total += time.Duration(t.Nano())
	}
	return total, nil
}

// ResetPeak makes Peak start again from the memory in use now.
func (p *Process) ResetPeak() error {
	for _, pid := range p.pids {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0); err != nil {
			return err
		}
	}
	return nil
}

// Peak returns the most bytes that have been resident.
func (p *Process) Peak() (int64, error) {
	kib, err := p.sum("status", "VmHWM:")
	return kib << 10, err
}

// BytesRead returns how many bytes the process has read, or sent from files.
func (p *Process) BytesRead() (int64, error) { return p.sum("io", "rchar:") }

func (p *Process) sum(file, field string) (total int64, err error) {
	for _, pid := range p.pids {
		n, err := p.readField(fmt.Sprintf("/proc/%d/%s", pid, file), field)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// DiskBytesOfThreads returns how many bytes the threads of a name have asked disks
// for, read-ahead included, and how many such threads the process has.
func (p *Process) DiskBytesOfThreads(name string) (total int64, threads int, err error) {
	dirs, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", p.Pid()))
	if err != nil {
		return 0, 0, err
	}
	for _, dir := range dirs {
		// A thread that has just ended has no name.
		if comm, _ := os.ReadFile(filepath.Join(dir, "comm")); string(comm) != name+"\n" {
			continue
		}
		n, err := p.readField(filepath.Join(dir, "io"), "read_bytes:")
		if err != nil {
			return 0, 0, err
		}
		total += n
		threads++
	}
	return total, threads, nil
}

// readField returns the number that follows a field's name in a file of /proc.
func (p *Process) readField(path, field string) (n int64, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(text), field)
	if _, err := fmt.Sscan(value, &n); err != nil {
		return 0, fmt.Errorf("read %s of %s: %w", field, p.name, err)
	}
	return n, nil
}

// Descriptors returns how many descriptors the process itself has open.
func (p *Process) Descriptors() (int, error) {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.pids[0]))
	return len(entries), err
}
