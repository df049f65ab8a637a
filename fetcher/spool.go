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

// spoolPage is the unit in which a spool takes memory.
const spoolPage = 32 << 10

// A spool keeps the fetched bytes of a merge, one stream after another: in memory while
// there is room, and then in one temporary file. There a stream is chunks, each followed
// by its checksum, and small enough that every stream can hold one. What it keeps for a
// stream does not grow with the number of its blocks.
type spool struct {
	dir           string
	memoryLimit   int64 // for pages
	chunkSize     int
	kept, spilled int64
	closed        atomic.Bool

	pages [][]byte

	current *spooled // that is being written
	file    *os.File
	named   bool // the file could not be unlinked while open
	writer  *bufio.Writer
	chunk   []byte // not yet written
	fileEnd int64
}

// spooled is one stream's share of a spool: its first bytes, and the rest.
type spooled struct {
	memory shuffle.Extent // in the pages
	file   shuffle.Extent // its length is without the checksums
	buf    []byte
	data   []byte // in hand
}

func newSpool(dir string, memoryLimit, perStream int64) *spool {
	const leastChunk, mostChunk = 60, 64 << 10
	return &spool{dir: dir, memoryLimit: memoryLimit / spoolPage * spoolPage, chunkSize: int(min(max(perStream-crc32.Size, leastChunk), mostChunk))}
}

// begin makes to the stream that Write adds to. Each stream is written once.
func (s *spool) begin(to *spooled) error {
	if s.current == to {
		return nil
	}
	if err := s.endChunk(); err != nil {
		return err
	}
	s.current = to
	to.memory.Offset, to.file.Offset = s.kept, s.fileEnd
	return nil
}

func (s *spool) Write(p []byte) (int, error) {
	rest := p
	for len(rest) > 0 && s.kept < s.memoryLimit {
		if s.kept%spoolPage == 0 {
			s.pages = append(s.pages, make([]byte, spoolPage))
		}
		n := copy(s.pages[len(s.pages)-1][s.kept%spoolPage:], rest)
		rest = rest[n:]
		s.kept += int64(n)
		s.current.memory.Length += int64(n)
	}
	for len(rest) > 0 {
		n := min(len(rest), s.chunkSize-len(s.chunk))
		s.chunk, rest = append(s.chunk, rest[:n]...), rest[n:]
		s.spilled += int64(n)
		s.current.file.Length += int64(n)
		if len(s.chunk) == s.chunkSize {
			if err := s.endChunk(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (s *spool) endChunk() error {
	if len(s.chunk) == 0 {
		return nil
	}
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, "sluice-merge-*")
		if err != nil {
			return diskError(err)
		}
		s.file, s.named = file, os.Remove(file.Name()) != nil
		s.writer = bufio.NewWriterSize(file, 64<<10)
	}
	s.chunk = binary.BigEndian.AppendUint32(s.chunk, shuffle.Checksum(s.chunk))
	n, err := s.writer.Write(s.chunk)
	s.fileEnd += int64(n)
	s.chunk = s.chunk[:0]
	return diskError(err)
}

// flush ends the writing.
func (s *spool) flush() error {
	if err := s.endChunk(); err != nil || s.writer == nil {
		return err
	}
	err := s.writer.Flush()
	s.writer, s.chunk = nil, nil
	return diskError(err)
}

// memoryToRead returns the most memory that the spool takes while its streams are read.
func (s *spool) memoryToRead(streams int) int64 {
	chunks := min(s.spilled, int64(streams*s.chunkSize)) + int64(streams*crc32.Size)
	return int64(len(s.pages))*spoolPage + chunks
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
	switch {
	case s.closed.Load():
		return errReadClosed
	case from.memory.Length > 0:
		page := s.pages[from.memory.Offset/spoolPage][from.memory.Offset%spoolPage:]
		from.data = page[:min(int64(len(page)), from.memory.Length)]
		from.memory.Offset += int64(len(from.data))
		from.memory.Length -= int64(len(from.data))
		return nil
	case from.file.Length == 0:
		return io.EOF
	}
	n := int(min(from.file.Length, int64(s.chunkSize)))
	if len(from.buf) < n+crc32.Size {
		from.buf = make([]byte, n+crc32.Size)
	}
	if _, err := s.file.ReadAt(from.buf[:n+crc32.Size], from.file.Offset); err != nil {
		return diskError(err)
	}
	if shuffle.Checksum(from.buf[:n]) != binary.BigEndian.Uint32(from.buf[n:]) {
		return shuffle.ErrCorrupt.Errorf("the merge's temporary file fails its checksum")
	}
	from.data = from.buf[:n]
	from.file.Offset += int64(n + crc32.Size)
	from.file.Length -= int64(n)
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
