//go:build !poll_opt

package transport

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// A lentLoopSocket is the input of a loopSocket during an upload. The loop goes on
// watching the socket, and passes on the news that bytes have come.
type lentLoopSocket struct {
	owner   *loopSocket
	server  *Server
	arrived chan struct{}

	mu      sync.Mutex // held during each call on the descriptor; none of them waits
	revoked bool       // the descriptor's number may be another's by now
}

func (p *loopSocket) lend() lentSocket {
	p.lent = &lentLoopSocket{owner: p, server: p.loop.server, arrived: make(chan struct{}, 1)}
	return p.lent
}

func (l *lentLoopSocket) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revoked = true
	l.owner.lent, l.owner.readable = nil, true
}

// signal is called by the loop when bytes have come.
func (l *lentLoopSocket) signal() {
	select {
	case l.arrived <- struct{}{}:
	default:
	}
}

// use makes a system call on the descriptor, and repeats it if it was interrupted.
func (l *lentLoopSocket) use(call func(fd int) (int, error)) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.revoked {
		if n, err := call(l.owner.FD); !errors.Is(err, unix.EINTR) {
			return max(n, 0), err
		}
	}
	return 0, net.ErrClosed
}

func (l *lentLoopSocket) await(ctx context.Context) error {
	for {
		ready, err := l.use(func(fd int) (int, error) { return unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) })
		if ready > 0 || err != nil {
			return err
		}
		select {
		case <-l.arrived:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(l.server.stallTimeout()):
			return os.ErrDeadlineExceeded
		}
	}
}

func (l *lentLoopSocket) read(ctx context.Context, p []byte) (int, error) {
	n, err := l.use(func(fd int) (int, error) { return unix.Read(fd, p) })
	switch {
	case errors.Is(err, unix.EAGAIN):
		return 0, l.await(ctx)
	case n == 0 && err == nil:
		return 0, io.EOF
	}
	return n, err
}

func (l *lentLoopSocket) splice(file *os.File, offset, n int64) (moved int64, _ error) {
	pipes := &l.server.uploads.pipes
	p, ok := pipes.get()
	if !ok {
		return 0, errors.ErrUnsupported
	}
	defer pipes.put(&p)
	for moved < n {
		held, err := l.use(func(fd int) (int, error) {
			held, err := unix.Splice(fd, nil, p.ends[1], nil, int(n-moved), unix.SPLICE_F_NONBLOCK)
			return int(held), err
		})
		switch {
		case errors.Is(err, unix.EAGAIN) && moved > 0:
			return moved, nil
		case errors.Is(err, unix.EAGAIN) || refused(err):
			// await has seen bytes, so EAGAIN is TCP's urgent mark, which only a read passes.
			return moved, errors.ErrUnsupported
		case err != nil:
			return moved, err
		case held == 0:
			return moved, io.EOF
		}
		err = l.drain(&p, file, offset+moved, held)
		moved += int64(held)
		if err != nil {
			p.close() // with the pages that the file did not take
			return moved, err
		}
	}
	return moved, nil
}

// drain moves the n bytes that a pipe holds to a file. If the file cannot be spliced to,
// drain copies them and returns errors.ErrUnsupported.
func (l *lentLoopSocket) drain(p *pipe, file *os.File, offset int64, n int) error {
	spliced, err := spliceToFile(p, file, offset, n)
	l.server.Uploaded.Spliced.Add(int64(spliced))
	if err == nil {
		return nil
	}
	if !refused(err) {
		return fileError(&fs.PathError{Op: "splice", Path: file.Name(), Err: err})
	}
	buf := bufpool.Get(n - spliced)
	defer bufpool.Put(buf)
	for rest := buf.B; len(rest) > 0; {
		got, err := unix.Read(p.ends[0], rest)
		if err != nil {
			return fileError(err)
		}
		rest = rest[got:]
	}
	if _, err := file.WriteAt(buf.B, offset+int64(spliced)); err != nil {
		return fileError(err)
	}
	l.server.Uploaded.Copied.Add(int64(len(buf.B)))
	return errors.ErrUnsupported
}

func spliceToFile(p *pipe, file *os.File, offset int64, n int) (spliced int, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	closed := raw.Control(func(fd uintptr) {
		for spliced < n && err == nil {
			at := offset + int64(spliced)
			switch moved, failure := unix.Splice(p.ends[0], nil, int(fd), &at, n-spliced, 0); {
			case errors.Is(failure, unix.EINTR):
			case failure != nil:
				err = failure
			case moved == 0:
				err = io.ErrShortWrite
			default:
				spliced += int(moved)
			}
		}
	})
	if closed != nil {
		return 0, fs.ErrClosed
	}
	return spliced, err
}

// A pipePool keeps empty pipes. Only a job holds one, so they are no more than the workers.
type pipePool struct {
	mu   sync.Mutex
	idle []pipe
}

func (pool *pipePool) get() (p pipe, ok bool) {
	pool.mu.Lock()
	if last := len(pool.idle) - 1; last >= 0 {
		p, pool.idle = pool.idle[last], pool.idle[:last]
	}
	pool.mu.Unlock()
	ok = p.open()
	return p, ok
}

func (pool *pipePool) put(p *pipe) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if p.opened {
		pool.idle = append(pool.idle, *p)
	}
}

// close closes the pipes that are not in use.
func (pool *pipePool) close() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for i := range pool.idle {
		pool.idle[i].close()
	}
	pool.idle = nil
}
