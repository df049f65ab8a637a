package uploader

import (
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxSendfile bounds one call, during which the connection cannot be closed.
const maxSendfile = 4 << 20

// sendfile sends an extent of the file. The standard library's would move the file's
// offset, which concurrent uploads share.
func sendfile(conn net.Conn, file *os.File, e shuffle.Extent) (sent int64, err error) {
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
	default:
		return 0, errCopyInstead // a wrapped connection may change the bytes
	}
	socket, socketErr := conn.(syscall.Conn).SyscallConn()
	source, sourceErr := file.SyscallConn()
	if socketErr != nil || sourceErr != nil {
		return 0, errCopyInstead
	}
	for sent < e.Length {
		var n int
		var failure error
		err := socket.Write(func(to uintptr) (done bool) {
			closed := source.Control(func(from uintptr) {
				offset := e.Offset + sent
				n, failure = unix.Sendfile(int(to), int(from), &offset, int(min(e.Length-sent, maxSendfile)))
			})
			return closed != nil || !errors.Is(failure, unix.EAGAIN)
		})
		switch {
		case err != nil:
			return sent, err
		case n > 0:
			sent += int64(n)
		case !errors.Is(failure, unix.EINTR):
			return sent, errCopyInstead
		}
	}
	return sent, nil
}
