package outputs

import (
	"errors"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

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

// cached reports whether every page of an extent within the file is in memory or
// on its way there.
func (h handle) cached(e shuffle.Extent) bool {
	var stat unix.Cachestat_t
	if unix.Cachestat(uint(h.fd), &unix.CachestatRange{Off: uint64(e.Offset), Len: uint64(e.Length)}, &stat, 0) != nil {
		return true // the read that follows will tell
	}
	pageSize := int64(os.Getpagesize())
	return int64(stat.Cache) > (e.Offset+e.Length-1)/pageSize-e.Offset/pageSize
}

// Prefetch advises the kernel to start reading the extent. The kernel reads no more
// than one request of the device holds, and ignores the rest.
func (h handle) Prefetch(e shuffle.Extent) {
	if e.Length > 0 {
		_ = unix.Fadvise(h.fd, e.Offset, e.Length, unix.FADV_WILLNEED)
	}
}

// readThrough reads an extent and discards the bytes, leaving them in the page cache.
// It asks for all of it in one call, so that the kernel makes its requests as large
// as the device allows. It reports whether it had to wait, where that can be known.
func (h handle) readThrough(e shuffle.Extent, how access, scratch []byte) (waited bool, err error) {
	var parts [][]byte
	for e.Length > 0 {
		parts = parts[:0]
		for left := e.Length; left > 0; left -= int64(len(scratch)) {
			parts = append(parts, scratch[:min(left, int64(len(scratch)))])
		}
		var n int
		if how != accessBlocking && !waited {
			n, _ = unix.Preadv2(h.fd, parts, e.Offset, unix.RWF_NOWAIT)
			waited = int64(n) < e.Length
		} else {
			n, err = unix.Preadv(h.fd, parts, e.Offset)
			if err == nil && n == 0 {
				err = io.EOF
			}
			if err != nil && !errors.Is(err, unix.EINTR) {
				return waited, err
			}
		}
		e.Offset += int64(max(n, 0))
		e.Length -= int64(max(n, 0))
	}
	return waited, nil
}
