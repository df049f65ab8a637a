package blockstore

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// A spill is a file of runs, one for each time that memory ran out. A run is a
// series of sections in partition order, and has one checksum, kept in memory:
//
//	| partition (4) | length (4) | bytes ... |
//
// All runs share the file, so a writer's descriptors do not grow with its spills.
type spill struct {
	file  *temp
	buf   []byte // not yet written
	table *crc32.Table
	sum   uint32 // of the run being written
	start int64  // of the run being written
	runs  []run
}

type run struct {
	start, end int64
	sum        uint32
}

const sectionHeader = 8

func (s *spill) begin(p int, length int64) error {
	if cap(s.buf)-len(s.buf) < sectionHeader {
		if err := s.flush(); err != nil {
			return err
		}
	}
	s.buf = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(s.buf, uint32(p)), uint32(length))
	return nil
}

func (s *spill) write(b []byte) error {
	for {
		n := min(len(b), cap(s.buf)-len(s.buf))
		if s.buf, b = append(s.buf, b[:n]...), b[n:]; len(b) == 0 {
			return nil
		}
		if err := s.flush(); err != nil {
			return err
		}
	}
}

func (s *spill) flush() error {
	b := s.buf
	s.buf, s.sum = b[:0], crc32.Update(s.sum, s.table, b)
	return s.file.write(b)
}

// endRun closes the run being written.
func (s *spill) endRun() error {
	if err := s.flush(); err != nil {
		return err
	}
	s.runs = append(s.runs, run{s.start, s.file.size, s.sum})
	s.start, s.sum = s.file.size, 0
	return nil
}

func (w *Writer) newSpill() (*spill, error) {
	if err := w.data.toDisk(w.store.life, 0); err != nil {
		return nil, err
	}
	file, err := w.data.file.disk.createTempFor(w.id.ID)
	if err != nil {
		return nil, err
	}
	return &spill{file: file, buf: w.mem.buffer(nil, w.mem.outSize), table: crc32.MakeTable(crc32.Castagnoli)}, nil
}

func (w *Writer) spillArena() (err error) {
	if w.spill == nil {
		if w.spill, err = w.newSpill(); err != nil {
			return err
		}
	}
	if err := w.arena.drain(w.spill); err != nil {
		return err
	}
	return w.endRun()
}

func (w *Writer) endRun() error {
	start := w.spill.start
	err := w.spill.endRun()
	w.metrics.SpilledBytes += w.spill.start - start
	return err
}

// mergeSpills merges all runs into out, in several passes if there are more of
// them than memory has buffers for.
func (w *Writer) mergeSpills(ctx context.Context, out sink) error {
	if err := w.spillArena(); err != nil {
		return err
	}
	buffers := runBuffers(&w.mem, len(w.spill.runs))
	for len(w.spill.runs) > len(buffers) {
		if err := w.mergePass(ctx, buffers); err != nil {
			return err
		}
	}
	return w.spill.merge(ctx, w.spill.runs, buffers, w.opts.Partitions, out)
}

// mergePass replaces the spill by one with fewer, longer runs.
func (w *Writer) mergePass(ctx context.Context, buffers [][]byte) error {
	next, err := w.newSpill()
	if err != nil {
		return err
	}
	old := w.spill
	w.spill = next
	defer old.file.drop()
	for runs := range slices.Chunk(old.runs, len(buffers)) {
		if err := old.merge(ctx, runs, buffers, w.opts.Partitions, next); err != nil {
			return err
		}
		if err := w.endRun(); err != nil {
			return err
		}
	}
	return nil
}
