//go:build !poll_opt

package transport

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pipeBytes holds a full output queue of extents that straddle their pages.
const pipeBytes = 2 * outputLimit

// A pipe carries pages from files to the sockets of one loop. Many short extents enter
// it one at a time and leave in one call, so TCP's costs are paid once for them all.
// It is empty between calls, so no connection holds one.
type pipe struct {
	ends    [2]int
	opened  bool
	refused bool // the system does not offer splice
}

// splice does not tell Go's scheduler. Sockets and pipes never wait, and a file's pages
// have been seen in memory.
func splice(from int, offset *int64, to, n int) (int, error) {
	moved, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), uintptr(unsafe.Pointer(offset)), uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK)
	if errno != 0 {
		return 0, errno
	}
	return int(moved), nil
}

// send moves some of a run to the socket, or fails with errors.ErrUnsupported. A fault
// of a file is reported only once its extent is the first.
func (p *pipe) send(socket int, run []segment) (int, error) {
	if p.refused || !p.open() {
		return 0, errors.ErrUnsupported
	}
	held := 0
	for i := range run {
		s := &run[i]
		offset := s.Offset
		n, err := splice(s.file.FD(), &offset, p.ends[1], int(s.resident))
		if n == 0 && i == 0 {
			p.refused = errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM)
			return 0, err
		}
		held += n
		if int64(n) < s.Length {
			break
		}
	}
	n, err := splice(p.ends[0], nil, socket, held)
	if n < held {
		p.close() // with the pages that the socket did not take
	}
	return n, err
}

func (p *pipe) open() bool {
	if !p.opened && unix.Pipe2(p.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) == nil {
		p.opened = true
		_, _ = unix.FcntlInt(uintptr(p.ends[0]), unix.F_SETPIPE_SZ, pipeBytes) // a small one works too
	}
	return p.opened
}

func (p *pipe) close() {
	if p.opened {
		_ = unix.Close(p.ends[0])
		_ = unix.Close(p.ends[1])
		p.opened = false
	}
}
