//go:build !poll_opt

package transport

import (
	"errors"
	"io"
	"net"
	"syscall"
	"unsafe"

	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// A loopSocket is a non-blocking socket on an event loop. The poller is edge-triggered,
// so the socket counts as readable or writable until a call shows that it is not.
type loopSocket struct {
	netpoll.PollAttachment
	loop                       *loop
	conn                       *Conn
	lent                       *lentLoopSocket // while an upload reads the socket
	registered                 bool
	readable, writable, hungUp bool
}

// duplicate returns a descriptor for the socket that outlives its net.Conn. A
// wrapped connection may change the bytes, so only the bare kinds qualify.
func duplicate(socket net.Conn) (fd int, ok bool) {
	switch socket.(type) {
	case *net.TCPConn, *net.UnixConn:
	default:
		return 0, false
	}
	raw, err := socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, false
	}
	var dupErr error
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, err == nil && dupErr == nil
}

// transfer calls recvmsg or sendmsg, which never wait, without telling Go's scheduler.
func (p *loopSocket) transfer(call uintptr, buffers [][]byte, flags uintptr, ready *bool) (int, error) {
	var vectors [maxVectors]unix.Iovec
	for i, b := range buffers {
		vectors[i].Base = unsafe.SliceData(b)
		vectors[i].SetLen(len(b))
	}
	message := unix.Msghdr{Iov: &vectors[0]}
	message.SetIovlen(len(buffers))
	for *ready {
		n, _, errno := unix.RawSyscall(call, uintptr(p.FD), uintptr(unsafe.Pointer(&message)), flags)
		switch errno {
		case 0:
			return int(n), nil
		case unix.EINTR:
		case unix.EAGAIN:
			*ready = false
		default:
			return 0, errno
		}
	}
	return 0, errWouldBlock
}

func (p *loopSocket) read(b []byte) (int, error) {
	n, err := p.transfer(unix.SYS_RECVMSG, [][]byte{b}, 0, &p.readable)
	if err == nil && n == 0 {
		return 0, io.EOF
	}
	// A short read emptied the socket, and more bytes will bring a new edge.
	p.readable = p.readable && (n == len(b) || p.hungUp || p.loop.server.draining.Load())
	return n, err
}

func (p *loopSocket) write(buffers [][]byte, more bool) (int, error) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if more {
		flags |= unix.MSG_MORE
	}
	return p.transfer(unix.SYS_SENDMSG, buffers, flags, &p.writable)
}

func (p *loopSocket) sendFiles(run []segment) (n int, path Path, err error) {
	if !p.writable {
		return 0, PathSendfile, errWouldBlock
	}
	err = errors.ErrUnsupported
	if len(run) > 1 {
		path = PathSplice
		n, err = p.loop.pipe.send(p.FD, run)
	}
	if refused(err) {
		path = PathSendfile
		offset := run[0].Offset
		n, err = unix.Sendfile(p.FD, run[0].file.FD(), &offset, int(run[0].resident))
	}
	if refused(err) {
		path = PathSplice
		n, err = p.loop.pipe.send(p.FD, run[:1])
	}
	switch {
	case err == nil && n == 0:
		return 0, path, io.EOF
	case err == nil:
		return n, path, nil
	case errors.Is(err, unix.EINTR):
		return 0, path, nil
	case errors.Is(err, unix.EAGAIN):
		p.writable = false
		return 0, path, errWouldBlock
	case refused(err):
		return 0, PathCopy, errors.ErrUnsupported
	}
	return 0, path, err
}

// refused reports whether the file system, or a sandbox, does not offer a call.
func refused(err error) bool {
	return err != nil && (errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM) || errors.Is(err, errors.ErrUnsupported))
}

func (p *loopSocket) closeWrite() { _ = unix.Shutdown(p.FD, unix.SHUT_WR) }

func (p *loopSocket) close() { _ = unix.Close(p.FD) }

func (p *loopSocket) wake() { p.loop.notify(func() { p.loop.woken = append(p.loop.woken, p) }) }
