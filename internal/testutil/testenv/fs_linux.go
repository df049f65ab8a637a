package testenv

import (
	"testing"

	"golang.org/x/sys/unix"
)

// LoopsRead reports whether files in dir are known to be read on the event loops
// when they are in memory. Elsewhere, as on overlayfs, workers may do it.
func LoopsRead(tb testing.TB, dir string) bool {
	tb.Helper()
	var fs unix.Statfs_t
	Must(tb, unix.Statfs(dir, &fs))
	kind := uint32(fs.Type)
	return kind == unix.EXT4_SUPER_MAGIC || kind == unix.XFS_SUPER_MAGIC || kind == unix.TMPFS_MAGIC
}
