package fetcher

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"sync/atomic"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A spool keeps fetched blocks for a merge: in memory while there is room, and
// then in one temporary file. There a block is chunks, each followed by its
// checksum, and small enough that every stream can hold one.
type spool struct {
	dir           string
	room          int64
	chunk         int
	kept, spilled int64
	closed        atomic.Bool

	file    *os.File
	named   bool // the file could not be unlinked while open
	writer  *bufio.Writer
	scratch []byte
	end     int64
}

// spooled is one stream's share of a spool.
type spooled struct {
	parts []spoolPart
	buf   []byte
	data  []byte // in hand
}

type spoolPart struct {
	partition int
	memory    []byte
	file      shuffle.Extent // its length is without the checksums
}

func newSpool(dir string, room, perStream int64) *spool {
	const leastChunk, mostChunk = 60, 64 << 10
	return &spool{dir: dir, room: room, chunk: int(min(max(perStream-crc32.Size, leastChunk), mostChunk))}
}

func (s *spool) add(to *spooled, block *Block) error {
	part := spoolPart{partition: block.ID().Partition}
	if s.kept+block.Len() <= s.room {
		s.kept += block.Len()
		part.memory = make([]byte, block.Len())
		to.parts = append(to.parts, part)
		_, err := io.ReadFull(block, part.memory)
		return err
	}
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, "sluice-merge-*")
		if err != nil {
			return diskError(err)
		}
		s.file, s.named = file, os.Remove(file.Name()) != nil
		s.writer, s.scratch = bufio.NewWriterSize(file, 64<<10), make([]byte, s.chunk+crc32.Size)
	}
	part.file = shuffle.Extent{Offset: s.end, Length: block.Len()}
	to.parts = append(to.parts, part)
	s.spilled += block.Len()
	for left := block.Len(); left > 0; left -= int64(s.chunk) {
		chunk := s.scratch[:min(left, int64(s.chunk))]
		if _, err := io.ReadFull(block, chunk); err != nil {
			return err
		}
		n, err := s.writer.Write(binary.BigEndian.AppendUint32(chunk, shuffle.Checksum(chunk)))
		if err != nil {
			return diskError(err)
		}
		s.end += int64(n)
	}
	return nil
}

func (s *spool) flush() error {
	if s.writer == nil {
		return nil
	}
	if err := s.writer.Flush(); err != nil {
		return diskError(err)
	}
	s.writer, s.scratch = nil, nil
	return nil
}

func (s *spool) read(from *spooled, p []byte) (int, error) {
	if len(from.data) == 0 {
		if err := s.refill(from); err != nil {
			*from = spooled{}
			return 0, err
		}
	}
	n := copy(p, from.data)
	from.data = from.data[n:]
	return n, nil
}

func (s *spool) refill(from *spooled) error {
	if s.closed.Load() {
		return errReadClosed
	}
	if len(from.parts) == 0 {
		return io.EOF
	}
	part := &from.parts[0]
	if from.data, part.memory = part.memory, nil; from.data == nil {
		n := int(min(part.file.Length, int64(s.chunk)))
		if len(from.buf) < n+crc32.Size {
			from.buf = make([]byte, n+crc32.Size)
		}
		if _, err := s.file.ReadAt(from.buf[:n+crc32.Size], part.file.Offset); err != nil {
			return diskError(err)
		}
		if from.data = from.buf[:n]; shuffle.Checksum(from.data) != binary.BigEndian.Uint32(from.buf[n:]) {
			return shuffle.ErrCorrupt.Errorf("the merge's temporary file fails its checksum")
		}
		part.file = shuffle.Extent{Offset: part.file.Offset + int64(n+crc32.Size), Length: part.file.Length - int64(n)}
	}
	if part.file.Length == 0 {
		from.parts = from.parts[1:]
	}
	return nil
}

func (s *spool) close() {
	s.closed.Store(true)
	if s.file != nil {
		_ = s.file.Close()
		if s.named {
			_ = os.Remove(s.file.Name())
		}
	}
}
