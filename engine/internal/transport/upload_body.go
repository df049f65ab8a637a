package transport

import (
	"context"
	"crypto/cipher"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/shuffle"
)

const (
	// spliceJob is the most bytes that one job moves, before other jobs have their turn.
	spliceJob = 1 << 20
	// maxUnchecked is how many jobs splicing may be ahead of checking. What is read
	// back is therefore still in memory.
	maxUnchecked = 4
	// checkBuffer stays in the processor's cache.
	checkBuffer = 128 << 10

	// A body that is copied holds its buffer while it waits for the sender, so the
	// buffers are large only while the uploads are few.
	largeCopy, smallCopy = 256 << 10, 16 << 10
	fewUploads           = 32
)

// A lentSocket is the input of a socket, in the hands of an upload's goroutine.
type lentSocket interface {
	// read waits for some bytes. It fails with os.ErrDeadlineExceeded if the peer is
	// silent for the server's stallTimeout.
	read(ctx context.Context, p []byte) (int, error)
	// revoke ends the loan. It runs in a turn.
	revoke()
}

// A splicer is a lentSocket whose bytes can go to a file without entering the process.
type splicer interface {
	// await waits, as read does, until splice has something to do.
	await(ctx context.Context) error
	// splice moves up to n of the bytes that have come. It waits for the disk, but not
	// for the peer. It fails with errors.ErrUnsupported if the rest must be copied.
	splice(file *os.File, offset, n int64) (int64, error)
}

// A body is the bytes of an upload, on their way from a socket to a file.
type body struct {
	server *Server
	socket lentSocket
	cipher cipher.Stream
	early  []byte // input that the connection had read already, and has deciphered
	pulse  *pulse

	size  int64
	taken int64 // from the connection

	file    *os.File
	queue   *disk.Queue
	checker *checker
}

// store writes the whole body to the file, and checks it.
func (b *body) store(ctx context.Context, file *os.File, queue *disk.Queue, checker *checker) error {
	b.file, b.queue, b.checker = file, queue, checker
	if socket, ok := b.socket.(splicer); ok && b.cipher == nil {
		if err := b.copyUpTo(ctx, min(int64(len(b.early)), b.size)); err != nil {
			return err
		}
		if err := b.spliceAndCheck(ctx, socket); err != nil {
			return err
		}
	}
	return b.copyUpTo(ctx, b.size)
}

// onDisk runs op on one of the disk's workers.
func (b *body) onDisk(ctx context.Context, op func() error) error {
	defer b.pulse.advance()
	return b.queue.Do(ctx, op, b.server.stallTimeout())
}

// spliceAndCheck splices as much of the body as can be. The bytes are read back to be
// checked, by other jobs, while the next ones arrive.
func (b *body) spliceAndCheck(ctx context.Context, socket splicer) error {
	group, ctx := errgroup.WithContext(ctx)
	written := make(chan shuffle.Extent, maxUnchecked)
	group.Go(func() error {
		defer close(written)
		return b.splice(ctx, socket, written)
	})
	group.Go(func() error {
		for extent := range written {
			if err := b.onDisk(ctx, func() error { return b.readBack(extent) }); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// splice sends the extents that it has written to a channel.
func (b *body) splice(ctx context.Context, socket splicer, written chan<- shuffle.Extent) error {
	for reported, possible := b.taken, true; possible && b.taken < b.size; {
		if err := socket.await(ctx); err != nil {
			return b.socketError(err)
		}
		err := b.onDisk(ctx, func() error {
			n, err := socket.splice(b.file, b.taken, min(b.size-b.taken, spliceJob))
			b.taken += n
			return err
		})
		possible = !errors.Is(err, errors.ErrUnsupported)
		if err != nil && possible {
			return b.socketError(err)
		}
		if b.taken-reported < spliceJob/2 && b.taken < b.size && possible {
			continue
		}
		select {
		case written <- shuffle.Extent{Offset: reported, Length: b.taken - reported}:
			reported = b.taken
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// readBack checks the next extent of the file.
func (b *body) readBack(e shuffle.Extent) error {
	buf := bufpool.Get(int(min(e.Length, checkBuffer)))
	defer bufpool.Put(buf)
	for done := int64(0); done < e.Length; done += checkBuffer {
		part := buf.B[:min(e.Length-done, checkBuffer)]
		if _, err := b.file.ReadAt(part, e.Offset+done); err != nil {
			return fileError(err)
		}
		if err := b.checker.check(part); err != nil {
			return err
		}
	}
	return nil
}

// copyUpTo moves the body through memory, up to this offset.
func (b *body) copyUpTo(ctx context.Context, end int64) error {
	for b.taken < end {
		size := int64(smallCopy)
		if b.server.Uploaded.Active.Load() <= fewUploads {
			size = largeCopy
		}
		if err := b.copyNext(ctx, int(min(size, end-b.taken))); err != nil {
			return err
		}
	}
	return nil
}

func (b *body) copyNext(ctx context.Context, n int) error {
	buf, offset := bufpool.Get(n), b.taken
	defer bufpool.Put(buf)
	if err := b.readFull(ctx, buf.B); err != nil {
		return b.socketError(err)
	}
	if err := b.checker.check(buf.B); err != nil {
		return err
	}
	return b.onDisk(ctx, func() error {
		written, err := b.file.WriteAt(buf.B, offset)
		b.server.Uploaded.Copied.Add(int64(written))
		return fileError(err)
	})
}

func (b *body) readFull(ctx context.Context, p []byte) error {
	n := copy(p, b.early)
	b.early = b.early[n:]
	b.taken += int64(n)
	for p = p[n:]; len(p) > 0; p = p[n:] {
		var err error
		n, err = b.socket.read(ctx, p)
		if n == 0 && err != nil {
			return err
		}
		if b.cipher != nil {
			b.cipher.XORKeyStream(p[:n], p[:n])
		}
		b.taken += int64(n)
		b.pulse.advance()
	}
	return nil
}

// socketError gives a Kind to an error that has none, which is then the socket's.
func (b *body) socketError(err error) error {
	switch {
	case shuffle.KindOf(err) != shuffle.ErrInternal:
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return shuffle.ErrUnavailable.Errorf("the sender was silent for %v, after %d of %d bytes", b.server.stallTimeout(), b.taken, b.size)
	case errors.Is(err, io.EOF):
		return shuffle.ErrUnavailable.Errorf("the sender closed the connection after %d of %d bytes", b.taken, b.size)
	}
	return shuffle.ErrUnavailable.Errorf("after %d of %d bytes: %v", b.taken, b.size, err)
}

// fileError gives a Kind to a failure of the file. The *fs.PathError within tells the
// Importer that its own disk is to blame.
func fileError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return shuffle.ErrNoSpace.Errorf("%w", err)
	}
	return shuffle.ErrIO.Errorf("%w", err)
}
