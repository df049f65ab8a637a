package bare

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func send(conn *net.TCPConn, files []*os.File, offset, size int64) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	at, end := offset, offset+size
	err = raw.Write(func(socket uintptr) (done bool) {
		for len(files) > 0 {
			switch n, err := unix.Sendfile(int(socket), int(files[0].Fd()), &at, int(end-at)); {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case err != nil || n == 0:
				failure = cmp.Or(err, io.ErrUnexpectedEOF)
				return true
			case at == end:
				files, at = files[1:], offset
			}
		}
		return true
	})
	return cmp.Or(err, failure)
}
