//go:build unix

package disk

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func deviceName(file *os.File) string {
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil {
		return ""
	}
	device := uint64(stat.Dev) //nolint:unconvert // its type differs between systems
	return fmt.Sprintf("device %d:%d", unix.Major(device), unix.Minor(device))
}
