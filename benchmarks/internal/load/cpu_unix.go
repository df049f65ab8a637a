//go:build unix

package load

import (
	"syscall"
	"time"
)

func processCPU() time.Duration {
	var use syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &use) // fails only for bad arguments
	return time.Duration(use.Utime.Nano() + use.Stime.Nano())
}
