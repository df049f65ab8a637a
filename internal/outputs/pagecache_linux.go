package outputs

import (
	"errors"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// probeAccess finds out what the kernel will tell of the file.
func (h handle) probeAccess() access {
	var fs unix.Statfs_t
	if unix.Fstatfs(h.fd, &fs) != nil {
		return accessBlocking
	}
	switch uint32(fs.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return accessMemory
	case unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC:
		return accessBlocking // even fstat may wait there
	}
	// Past the end of the file, so that no read from the disk starts.
	var b [1]byte
	if _, errno := h.preadv2(b[:], 1<<40, unix.RWF_NOWAIT); errno != 0 && errno != unix.EAGAIN {
		return accessBlocking
	}
	if unix.Cachestat(uint(h.fd), &unix.CachestatRange{Len: 1}, new(unix.Cachestat_t), 0) != nil {
		return accessNoWait
	}
	return accessCachestat
}

// preadv2 does not tell Go's scheduler, so it must not wait.
func (h handle) preadv2(p []byte, offset int64, flags uintptr) (int, unix.Errno) {
	iov := unix.Iovec{Base: unsafe.SliceData(p)}
	iov.SetLen(len(p))
	n, _, errno := unix.RawSyscall6(unix.SYS_PREADV2, uintptr(h.fd), uintptr(unsafe.Pointer(&iov)), 1, uintptr(offset), uintptr(offset>>32), flags)
	return int(n), errno
}

// readNow returns how much of p it could fill without waiting for a disk.
func (h handle) readNow(p []byte, offset int64, how access) int {
	var flags uintptr
	if how != accessMemory {
		flags = unix.RWF_NOWAIT
	}
	if n, errno := h.preadv2(p, offset, flags); errno == 0 {
		return n
	}
	return 0
}

// disableReadAhead turns the kernel's own read-ahead off, which would otherwise
// start within a read on an event loop.
func (h handle) disableReadAhead() { _ = unix.Fadvise(h.fd, 0, 0, unix.FADV_RANDOM) }

// inPageCache reports whether every page of an extent within the file is in memory or
// on its way there.
func (h handle) inPageCache(e shuffle.Extent) bool {
	var stat unix.Cachestat_t
	if unix.Cachestat(uint(h.fd), &unix.CachestatRange{Off: uint64(e.Offset), Len: uint64(e.Length)}, &stat, 0) != nil {
		return true // the read that follows will tell
	}
	pageSize := int64(os.Getpagesize())
	return int64(stat.Cache) > (e.Offset+e.Length-1)/pageSize-e.Offset/pageSize
}

// advise has the kernel start reading an extent that is not empty. It reads as much as
// the larger of the device's max_sectors_kb and read_ahead_kb, and ignores the rest.
func (h handle) advise(e shuffle.Extent) {
	_ = unix.Fadvise(h.fd, e.Offset, e.Length, unix.FADV_WILLNEED)
}

// readThrough reads an extent and discards the bytes, leaving them in the page cache.
// It asks for all of it in one call, so that the kernel makes its requests as large
// as the device allows.
func (h handle) readThrough(e shuffle.Extent) error {
	const scratchSize = 64 << 10
	scratch := bufpool.Get(scratchSize)
	defer bufpool.Put(scratch)
	for e.Length > 0 {
		var parts [][]byte
		for left := e.Length; left > 0; left -= scratchSize {
			parts = append(parts, scratch.B[:min(left, scratchSize)])
		}
		switch n, err := unix.Preadv(h.fd, parts, e.Offset); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return io.EOF
		default:
			e.Offset += int64(n)
			e.Length -= int64(n)
		}
	}
	return nil
}
