package records

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A spillFile holds sorted runs, one after another, so that a task needs two
// descriptors at most however much it spills. A run is a row of pages:
//
//	length of the records (4) | their CRC32C, plus the page's offset (4) | whole records
//
// Only the task that wrote the file reads it.
type spillFile struct {
	file   *os.File
	linked bool // it still has a name
	size   int64
	runs   []spillRun

	page     *bufpool.Buffer // the page being filled
	pageSize int
	open     spillRun // the run being written
	metrics  *Metrics
}

type spillRun struct {
	start, end int64
	maxPage    int // what a reader's buffer must hold
}

const pageHeader = 8

func createSpillFile(t *task) (*spillFile, error) {
	file, err := os.CreateTemp(t.opts.SpillDir, "sluice-spill-*")
	if err != nil {
		return nil, spillError(err)
	}
	// Where an open file can lose its name, not even a killed process leaves it.
	s := &spillFile{file: file, linked: os.Remove(file.Name()) != nil, pageSize: t.mem.unit(), metrics: &t.metrics}
	s.page = bufpool.Get(s.pageSize)
	s.page.B = s.page.B[:pageHeader]
	return s, nil
}

func spillError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return shuffle.ErrNoSpace.Errorf("spilling records: %w", err)
	}
	return shuffle.ErrIO.Errorf("spilling records: %w", err)
}

// add appends a record to the open run.
func (s *spillFile) add(key, value []byte) error {
	n := recordSize(key, value)
	if len(s.page.B)+n > s.pageSize {
		if err := s.flush(); err != nil {
			return err
		}
		if pageHeader+n > s.pageSize {
			if err := checkRecordSize(key, value); err != nil {
				return err
			}
			page := bufpool.Get(pageHeader + n)
			defer bufpool.Put(page)
			return s.write(appendRecord(page.B[:pageHeader], key, value))
		}
	}
	s.page.B = appendRecord(s.page.B, key, value)
	return nil
}

func (s *spillFile) flush() error {
	page := s.page.B
	if len(page) == pageHeader {
		return nil
	}
	s.page.B = page[:pageHeader]
	return s.write(page)
}

func (s *spillFile) write(page []byte) error {
	binary.BigEndian.PutUint32(page, uint32(len(page)-pageHeader))
	binary.BigEndian.PutUint32(page[4:], shuffle.Checksum(page[pageHeader:])+uint32(s.size))
	if _, err := s.file.WriteAt(page, s.size); err != nil {
		return spillError(err)
	}
	s.size += int64(len(page))
	s.metrics.SpilledBytes += int64(len(page))
	s.open.maxPage = max(s.open.maxPage, len(page))
	return nil
}

// endRun closes the open run and begins the next.
func (s *spillFile) endRun() error {
	if err := s.flush(); err != nil {
		return err
	}
	if s.open.end = s.size; s.open.end > s.open.start {
		s.runs = append(s.runs, s.open)
	}
	s.open = spillRun{start: s.size}
	return nil
}

// close deletes the file. A nil spillFile is ignored.
func (s *spillFile) close() {
	if s == nil {
		return
	}
	bufpool.Put(s.page)
	_ = s.file.Close()
	if s.linked {
		_ = os.Remove(s.file.Name())
	}
}

// A runReader reads the records of one run.
type runReader struct {
	file *os.File
	run  spillRun // its start advances
	buf  *bufpool.Buffer
	rest []byte // the verified records that are yet to be read

	key, value []byte
}

// next moves to the next record, and reports whether there is one.
func (r *runReader) next() (bool, error) {
	if len(r.rest) == 0 {
		if r.run.start == r.run.end {
			return false, nil
		}
		if err := r.load(); err != nil {
			return false, err
		}
	}
	k, v, end := recordBounds(r.rest)
	if end <= 0 || end > len(r.rest) {
		return false, r.corrupt()
	}
	r.key, r.value, r.rest = r.rest[k:v:v], r.rest[v:end:end], r.rest[end:]
	return true, nil
}

func (r *runReader) load() error {
	// Most pages are nearly full, so one read of that size usually gets it all.
	page := r.buf.B[:min(int64(r.run.maxPage), r.run.end-r.run.start, 64<<10)]
	if err := r.read(page, 0); err != nil {
		return err
	}
	if len(page) < pageHeader {
		return r.corrupt()
	}
	size := pageHeader + int64(binary.BigEndian.Uint32(page))
	if size == pageHeader || size > min(int64(r.run.maxPage), r.run.end-r.run.start) {
		return r.corrupt()
	}
	have := len(page)
	if page = r.buf.B[:size]; len(page) > have {
		if err := r.read(page[have:], have); err != nil {
			return err
		}
	}
	if binary.BigEndian.Uint32(page[4:]) != shuffle.Checksum(page[pageHeader:])+uint32(r.run.start) {
		return r.corrupt()
	}
	r.rest, r.run.start = page[pageHeader:], r.run.start+size
	return nil
}

func (r *runReader) read(b []byte, offset int) error {
	_, err := r.file.ReadAt(b, r.run.start+int64(offset))
	switch {
	case errors.Is(err, io.EOF):
		return r.corrupt()
	case err != nil:
		return spillError(err)
	}
	return nil
}

// corrupt is an ErrIO: ErrCorrupt would make an engine blame a map's output.
func (r *runReader) corrupt() error {
	return shuffle.ErrIO.Errorf("spill file %s is damaged near offset %d: check its disk", r.file.Name(), r.run.start)
}
