package loadgen

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sleepPrecisely waits on a kernel timer, which wakes Go's poller as a socket
// does. If it can get none, it returns at once.
func sleepPrecisely(d time.Duration) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	if unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) == nil {
		var expirations [8]byte
		_, _ = timer.Read(expirations[:])
	}
}
