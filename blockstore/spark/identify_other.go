//go:build !unix

package spark

import "os"

const noWait = 0

// identify reports only whether the file exists.
func identify(path string) (device, inode uint64, err error) {
	_, err = os.Stat(path)
	return 0, 0, err
}
