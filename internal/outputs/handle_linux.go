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

// A handle is an open data file. One that was opened again has no os.File,
// which would cost more than the open.
type handle struct {
	fd    int
	owner *os.File
	raw   bool
}

// An identity tells a file from a later one at the same path.
type identity struct {
	dev, ino uint64
	size     int64
	modified unix.Timespec
}

func identify(fd int) (id identity, linked bool, err error) {
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	return identity{uint64(st.Dev), st.Ino, st.Size, st.Mtim}, st.Nlink > 0, err //nolint:unconvert // Dev is narrower on MIPS
}

// FD returns the descriptor, for sendfile.
func (h handle) FD() int { return h.fd }

func adopt(file *os.File) (handle, identity, int64, error) {
	h := handle{fd: int(file.Fd()), owner: file}
	id, _, err := identify(h.fd)
	return h, id, id.size, err
}

func reopen(path string, want identity, mayWait bool) (handle, bool) {
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK, Resolve: unix.RESOLVE_NO_SYMLINKS}
	var fd int
	var err error
	if mayWait {
		fd, err = unix.Openat2(unix.AT_FDCWD, path, &how)
	} else {
		fd, err = openCached(path, how)
	}
	if err != nil {
		return handle{}, false
	}
	h := handle{fd: fd, raw: true}
	if !h.present(path, want) {
		h.close()
		return handle{}, false
	}
	return h, true
}

// openCached fails rather than read a directory from disk, and so need not tell
// the scheduler.
func openCached(path string, how unix.OpenHow) (int, error) {
	const resolveCached = 0x20
	how.Resolve |= resolveCached
	name, dir := append(append(make([]byte, 0, 256), path...), 0), unix.AT_FDCWD
	fd, _, errno := unix.RawSyscall6(unix.SYS_OPENAT2, uintptr(dir), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&how)), unix.SizeofOpenHow, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

func (h handle) present(_ string, want identity) bool {
	id, linked, err := identify(h.fd)
	return err == nil && linked && id == want
}

func (h handle) close() {
	if h.raw {
		_ = unix.Close(h.fd)
	} else if h.owner != nil {
		_ = h.owner.Close()
	}
}

func (h handle) probe() access {
	var fs unix.Statfs_t
	if unix.Fstatfs(h.fd, &fs) != nil {
		return accessBlind
	}
	switch uint32(fs.Type) {
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return accessMemory
	case unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC:
		return accessBlind // even fstat may wait there
	}
	// Past the end of the file, so that no read from the disk starts.
	var b [1]byte
	if _, errno := h.preadv2(b[:], 1<<40, unix.RWF_NOWAIT); errno != 0 && errno != unix.EAGAIN {
		return accessBlind
	}
	return accessProbe
}

// preadv2 does not tell the scheduler, so it must not wait.
func (h handle) preadv2(p []byte, offset int64, flags uintptr) (int, unix.Errno) {
	iov := unix.Iovec{Base: unsafe.SliceData(p)}
	iov.SetLen(len(p))
	n, _, errno := unix.RawSyscall6(unix.SYS_PREADV2, uintptr(h.fd), uintptr(unsafe.Pointer(&iov)), 1, uintptr(offset), uintptr(offset>>32), flags)
	return int(n), errno
}

// readOnlyAsked turns the kernel's own reading ahead off, which would otherwise
// start within a read on an event loop.
func (h handle) readOnlyAsked() { _ = unix.Fadvise(h.fd, 0, 0, unix.FADV_RANDOM) }

// missing reports whether a page of the extent is neither in memory nor on its way.
func (h handle) missing(e shuffle.Extent, id identity) (missing, told bool) {
	var stat unix.Cachestat_t
	length, page := min(e.Length, id.size-e.Offset), int64(os.Getpagesize())
	if length <= 0 {
		return false, true
	}
	err := unix.Cachestat(uint(h.fd), &unix.CachestatRange{Off: uint64(e.Offset), Len: uint64(length)}, &stat, 0)
	return err == nil && int64(stat.Cache) <= (e.Offset+length-1)/page-e.Offset/page, err == nil
}

func (h handle) readNow(p []byte, offset int64, noWait bool) int {
	var flags uintptr
	if noWait {
		flags = unix.RWF_NOWAIT
	}
	if n, errno := h.preadv2(p, offset, flags); errno == 0 {
		return n
	}
	return 0
}

func (h handle) readFull(p []byte, offset int64) error {
	for len(p) > 0 {
		switch n, err := unix.Pread(h.fd, p, offset); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return io.EOF
		default:
			p, offset = p[n:], offset+int64(n)
		}
	}
	return nil
}

// Prefetch starts to read the extent from the disk.
func (h handle) Prefetch(e shuffle.Extent) {
	if e.Length > 0 {
		_ = unix.Fadvise(h.fd, e.Offset, e.Length, unix.FADV_WILLNEED)
	}
}

// warm waits for the pages of a prefetched extent by reading a byte of every
// sixteenth page, and the last.
func (h handle) warm(e shuffle.Extent) error {
	const stride = 64 << 10
	if e.Length <= stride {
		buf := bufpool.Get(int(e.Length))
		defer bufpool.Put(buf)
		return h.readFull(buf.B, e.Offset)
	}
	var b [1]byte
	for done := int64(0); done < e.Length; done += stride {
		if err := h.readFull(b[:], e.Offset+done); err != nil {
			return err
		}
	}
	return h.readFull(b[:], e.Offset+e.Length-1)
}

// DescriptorLimit returns how many descriptors the process may have open.
func DescriptorLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 1024
	}
	return int(min(limit.Cur, 1<<17))
}
