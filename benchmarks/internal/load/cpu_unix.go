//go:build unix

package load

import (
	"syscall"
	"time"
)

// ProcessCPU returns the time that this process has run, in the kernel and outside it.
func ProcessCPU() time.Duration {
	var use syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &use) // fails only for bad arguments
	return time.Duration(use.Utime.Nano() + use.Stime.Nano())
}
