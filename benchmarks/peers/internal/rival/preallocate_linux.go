package rival

import (
	"os"

	"golang.org/x/sys/unix"
)

// preallocate reserves a file's blocks, which makes writing it faster on ext4. The
// length stays that of the bytes written. A file system that refuses is no worse off.
func preallocate(file *os.File, size int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
}
