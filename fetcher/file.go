package fetcher

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/sluice-shuffle/sluice/internal/disk"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Placement says where in a file a block was put.
type Placement struct {
	Block shuffle.BlockID
	shuffle.Extent
}

// fileBuffer is how many bytes of small blocks go into one write.
const fileBuffer = 128 << 10

// FetchTo writes the blocks of a request to a file, back to back by map and then
// partition, from the file's position on, and leaves the position after them. It
// returns the places of those that are not empty. The file must be open for writing,
// and not for appending.
//
// Each piece is checked before it is written. A slow file holds up only this call. If
// ctx ends during a write, the call returns when that write does. After an error,
// what was written is not to be used.
func (f *Fetcher) FetchTo(ctx context.Context, request Request, file *os.File) ([]Placement, error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = file.WriteAt(nil, start)
	}
	if err != nil {
		return nil, shuffle.ErrInvalid.Errorf("cannot fetch into the file: %w", err)
	}
	request.InOrder = true

	read, err := f.start(ctx, request, &parent{inFlight: new(gauge)})
	if err != nil {
		return nil, err
	}
	queue := f.disks.Queue(f.disks.NameOf(file), request.Shuffle.App, &f.diskJobs)
	places, err := writeBlocks(ctx, read, &scheduledFile{ctx, f, queue, file}, start)

	read.stop(err)
	metrics := read.Metrics()
	metrics.Err = err
	f.report(metrics, request.OnFinish)
	return places, err
}

func writeBlocks(ctx context.Context, read *Read, file io.Writer, offset int64) (places []Placement, err error) {
	w := bufio.NewWriterSize(file, fileBuffer)
	for {
		block, err := read.Next(ctx)
		if err == io.EOF { //nolint:errorlint // only Next's own EOF is the end
			break
		}
		if err != nil {
			return nil, err
		}
		if _, err := block.WriteTo(w); err != nil {
			return nil, err
		}
		places = append(places, Placement{block.ID(), shuffle.Extent{Offset: offset, Length: block.Len()}})
		offset += block.Len()
	}
	if err := w.Flush(); err != nil {
		return nil, err
	}
	return places, nil
}

// A scheduledFile writes through the disk scheduler, and so takes turns with the other
// users of its disk.
type scheduledFile struct {
	ctx     context.Context
	fetcher *Fetcher
	queue   *disk.Queue
	file    *os.File
}

func (s *scheduledFile) Write(p []byte) (n int, err error) {
	// The job counts in diskJobs, so the fetcher must be open until it is submitted.
	if !s.fetcher.register(nil) {
		return 0, errClosed
	}
	defer s.fetcher.unregister(nil)
	err = s.queue.Do(s.ctx, func() (err error) {
		n, err = s.file.Write(p)
		return diskError(err)
	}, s.fetcher.options.Timeout)
	return n, err
}

// diskError gives its kind to the failure of a file that fetched bytes go to.
func diskError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC):
		return shuffle.ErrNoSpace.Errorf("writing fetched bytes: %w", err)
	}
	return shuffle.ErrIO.Errorf("writing fetched bytes, or reading them back: %v", err)
}
