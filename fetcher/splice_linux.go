package fetcher

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A splicer is the pipe through which a connection's bytes reach a file.
type splicer struct {
	pipe    [2]int
	opened  bool
	refused bool
}

func (s *splicer) close() {
	if s.opened {
		_, _, s.opened = unix.Close(s.pipe[0]), unix.Close(s.pipe[1]), false
	}
}

func (s *stream) canSplice() bool {
	if _, plain := s.socket.(*net.TCPConn); !plain || s.refused {
		return false
	}
	if !s.opened && unix.Pipe2(s.pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) == nil {
		s.opened = true
		_, _ = unix.FcntlInt(uintptr(s.pipe[0]), unix.F_SETPIPE_SZ, shuffle.PieceSize)
	}
	return s.opened
}

// splice moves up to limit bytes from the socket to the file, and returns how
// many it took from the socket.
func (s *stream) splice(k *sink, offset int64, limit int) (n int, failure, err error) {
	s.conn.settle()
	raw, err := s.socket.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	var spliceErr error
	err = raw.Read(func(fd uintptr) bool {
		moved, err := unix.Splice(int(fd), nil, s.pipe[1], nil, limit, unix.SPLICE_F_NONBLOCK)
		n, spliceErr = int(moved), err
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return 0, nil, s.recover(err)
	case errors.Is(spliceErr, unix.EINTR):
		return 0, nil, nil
	case errors.Is(spliceErr, unix.EINVAL) || errors.Is(spliceErr, unix.EPERM) || errors.Is(spliceErr, errors.ErrUnsupported):
		s.refused = true
		return 0, nil, nil
	case spliceErr != nil:
		return 0, nil, spliceErr
	case n == 0:
		return 0, nil, io.ErrUnexpectedEOF
	}
	s.reads++
	if failure = k.use(func() error { return s.drain(k.file, offset, n) }); failure != nil {
		s.splicer.close() // with whatever is left in it
	}
	return n, failure, nil
}

// drain empties the pipe of n bytes, by copying if the file refuses a splice.
func (s *splicer) drain(file *os.File, offset int64, n int) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	err = raw.Control(func(fd uintptr) {
		for n > 0 {
			at := offset
			moved, err := unix.Splice(s.pipe[0], nil, int(fd), &at, n, 0)
			if err != nil || moved == 0 {
				return
			}
			n, offset = n-int(moved), offset+int64(moved) //nolint:unconvert // it is an int on 32-bit systems
		}
	})
	if err != nil || n == 0 {
		return err
	}
	buf := bufpool.Get(n)
	defer bufpool.Put(buf)
	if got, err := unix.Read(s.pipe[0], buf.B); got != n {
		return errors.Join(io.ErrUnexpectedEOF, err)
	}
	_, err = file.WriteAt(buf.B, offset)
	return err
}
