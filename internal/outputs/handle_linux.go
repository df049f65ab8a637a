package outputs

import (
	"errors"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A handle is an open data file. One that was opened again has no os.File,
// which would cost more than the open.
type handle struct {
	fd    int
	owner *os.File // that closes fd, if the resolver opened it
	raw   bool     // fd has no owner, and must be closed directly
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

// reopen opens a data file by the path that its resolver gave. Whatever the path
// leads to now, the file is used only if it is the same one.
func reopen(path string, want identity, mayWait bool) (handle, bool) {
	const flags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOFOLLOW | unix.O_NOCTTY
	var fd int
	var err error
	if mayWait {
		fd, err = unix.Open(path, flags|unix.O_LARGEFILE, 0)
	} else {
		fd, err = openCached(path, flags)
	}
	if err != nil {
		return handle{}, false
	}
	h := handle{fd: fd, raw: true}
	if !h.unchanged(path, want) {
		h.close()
		return handle{}, false
	}
	return h, true
}

// openCached fails rather than read a directory from disk, and so need not tell
// the scheduler.
func openCached(path string, flags uint64) (int, error) {
	const resolveCached = 0x20
	how := unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS | resolveCached}
	name, dir := append(append(make([]byte, 0, 256), path...), 0), unix.AT_FDCWD
	fd, _, errno := unix.RawSyscall6(unix.SYS_OPENAT2, uintptr(dir), uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&how)), unix.SizeofOpenHow, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// unchanged reports whether the file is still the one identified, and is not deleted.
func (h handle) unchanged(_ string, want identity) bool {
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

// DescriptorLimit returns how many descriptors the process may have open.
func DescriptorLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 1024
	}
	return int(min(limit.Cur, 1<<17))
}
