//go:build unix

package spark

import "golang.org/x/sys/unix"

// noWait keeps the opening of a named pipe from blocking.
const noWait = unix.O_NONBLOCK

// identify returns the numbers of a file's device and inode.
func identify(path string) (device, inode uint64, err error) {
	var stat unix.Stat_t
	err = unix.Stat(path, &stat)
	return uint64(stat.Dev), stat.Ino, err //nolint:unconvert // Dev is narrower on some systems
}
