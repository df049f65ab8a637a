package fetcher

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Placement says where in a file a block was put.
type Placement struct {
	Block shuffle.BlockID
	shuffle.Extent
}

// FetchTo writes the blocks of a request to a file, back to back by map and then
// partition, from the file's position on, and leaves the position after them. It
// returns the places of those that are not empty. The file must be open for
// reading and writing, and not for appending.
//
// On Linux the bytes go from socket to file by splice. Each piece is then checked
// by reading it back. After an error, what was written is not to be used.
func (f *Fetcher) FetchTo(ctx context.Context, request Request, file *os.File) ([]Placement, error) {
	start, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = file.WriteAt(nil, start)
	}
	if err != nil {
		return nil, shuffle.ErrInvalid.Errorf("cannot fetch into the file: %w", err)
	}
	request.InOrder = false
	k := &sink{file: file}
	lengths, err := f.start(ctx, request, mode{flags: wire.FetchLengths, part: true})
	if err != nil {
		return nil, err
	}
	failEarly := func(err error) error {
		m := lengths.Metrics()
		f.report(Metrics{Shuffle: m.Shuffle, Partitions: m.Partitions, Started: m.Started, Finished: time.Now(), Err: err}, request.OnFinish)
		return err
	}
	for block, err := range lengths.All(ctx) {
		if err != nil {
			return nil, failEarly(err)
		}
		k.places = append(k.places, Placement{block.ID(), shuffle.Extent{Length: block.Len()}})
	}
	end := k.layOut(start)
	request.Sources = slices.Clone(request.Sources)
	for i := range request.Sources {
		request.Sources[i].Content = cmp.Or(request.Sources[i].Content, lengths.contents[request.Sources[i].Map])
	}

	read, err := f.start(ctx, request, mode{sink: k})
	if err != nil {
		return nil, failEarly(err)
	}
	defer k.close()
	written := start
	for block, err := range read.All(ctx) {
		for err == nil && block.left > 0 {
			err = block.fill(ctx)
		}
		if err != nil {
			return nil, err
		}
		written += block.Len()
	}
	if written != end {
		return nil, shuffle.ErrCorrupt.Errorf("the blocks had %d bytes, and then %d", end-start, written-start)
	}
	if _, err := file.Seek(end, io.SeekStart); err != nil {
		return nil, diskError(err)
	}
	return k.places, nil
}

// A sink is the file that a read's bytes go to, each block at a place that was
// settled beforehand, so that they can arrive in any order and more than once.
type sink struct {
	file   *os.File
	places []Placement

	mu     sync.RWMutex // held for reading by whoever touches the file
	closed bool
}

// A sinkError is the fault of the caller's file, so no other copy would help.
type sinkError struct{ error }

func (e *sinkError) Unwrap() error { return e.error }

func diskError(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return &sinkError{shuffle.ErrNoSpace.Errorf("writing fetched bytes: %w", err)}
	}
	return &sinkError{shuffle.ErrIO.Errorf("writing fetched bytes, or reading them back: %v", err)}
}

func comparePlace(p Placement, mapIndex, partition int) int {
	return cmp.Or(p.Block.Map-mapIndex, p.Block.Partition-partition)
}

func (k *sink) layOut(offset int64) int64 {
	slices.SortFunc(k.places, func(a, b Placement) int { return comparePlace(a, b.Block.Map, b.Block.Partition) })
	for i := range k.places {
		k.places[i].Offset = offset
		offset += k.places[i].Length
	}
	return offset
}

func (k *sink) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
}

// use runs op, unless the file has gone back to the caller.
func (k *sink) use(op func() error) error {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.closed {
		return errReadClosed
	}
	if err := op(); err != nil {
		return diskError(err)
	}
	return nil
}

// offset returns where an answer's bytes go, if they are as long as was planned.
func (k *sink) offset(s *span) (int64, error) {
	first, _ := slices.BinarySearchFunc(k.places, s, func(p Placement, s *span) int { return comparePlace(p, s.Map, s.Partition) })
	i := first
	for n, block := range s.blocks {
		if block.Length == 0 {
			continue
		}
		if i == len(k.places) || comparePlace(k.places[i], s.Map, s.Partition+n) != 0 || k.places[i].Length != block.Length {
			s.damaged = n
			return 0, shuffle.ErrCorrupt.Errorf("the block changed its length to %d during the read", block.Length)
		}
		i++
	}
	return k.places[first].Offset + int64(s.Piece)*shuffle.PieceSize, nil
}

func (k *sink) write(b []byte, offset int64) error {
	return k.use(func() error { _, err := k.file.WriteAt(b, offset); return err })
}

func (k *sink) readBack(s *span, offset int64) error {
	buf := bufpool.Get(s.bytes)
	defer bufpool.Put(buf)
	err := k.use(func() error { _, err := k.file.ReadAt(buf.B, offset); return err })
	if err == nil && !s.intact(buf.B) {
		return errMismatch
	}
	return err
}

// store writes a span's bytes from memory, where they were checked.
func (k *sink) store(s *span, b []byte, check bool) error {
	offset, err := k.offset(s)
	if err == nil {
		err = k.write(b, offset)
	}
	if err == nil && check {
		if err = k.readBack(s, offset); errors.Is(err, errMismatch) {
			err = diskError(errors.New("they are not what was written"))
		}
	}
	return err
}

// receive moves a span's bytes from the connection to the file. A failure is the
// span's alone; an error ends the connection.
func (k *sink) receive(s *span, from *stream, check bool) (failure, err error) {
	offset, failure := k.offset(s)
	from.direct = s.bytes >= directBytes/4
	for done := 0; done < s.bytes; {
		var n int
		switch left := s.bytes - done; {
		case failure != nil:
			return failure, from.skip(left)
		case len(from.staged) > 0:
			n = min(left, len(from.staged))
			failure = k.write(from.take(n), offset+int64(done))
		case from.direct && from.canSplice():
			n, failure, err = from.splice(k, offset+int64(done), left)
		default:
			from.direct = false
			err = from.stage(1)
		}
		if err != nil {
			return nil, err
		}
		done += n
	}
	if failure == nil && check {
		failure = k.readBack(s, offset)
	}
	return failure, nil
}
