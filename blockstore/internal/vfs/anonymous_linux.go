package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// Anonymous returns an empty file that no path leads to, and that ends when it is closed.
func Anonymous() (*os.File, error) {
	fd, err := unix.MemfdCreate("sluice-output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), ""), nil
}
