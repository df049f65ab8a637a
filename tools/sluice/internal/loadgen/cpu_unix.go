//go:build unix

package loadgen

import (
	"syscall"
	"time"
)

// processCPU returns the user and system time that this process has used.
func processCPU() time.Duration {
	var use syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &use) // fails only for bad arguments
	return time.Duration(use.Utime.Nano() + use.Stime.Nano())
}
