package blockstore

import (
	"hash/crc32"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// Many writers append in partition order without having promised it. One that has
// done so for streamAfter bytes, and whose draft is on disk, is treated as if it had
// promised: its bytes go straight to the data file, with no copy into the arena and no
// spill. If it then names a lower partition, the file is read back, which costs one
// more write and read of those bytes.
const streamAfter = 128 << 10

// readBackBuffer is how much of the data file is read back at a time.
const readBackBuffer = 64 << 10

// shouldStream notes that the writer gathers for partition p, and reports whether it
// should stream from now on.
func (w *Writer) shouldStream(p int) bool {
	w.unordered = w.unordered || p < w.last
	w.last = p
	canReadBack := w.mem.outSize == maxOutBuffer // a writer with less has no room for the buffer
	return !w.unordered && w.metrics.Bytes > streamAfter && w.data.file != nil && w.spill == nil && canReadBack
}

// startStreaming sends what has been gathered, and all that follows, to the draft.
func (w *Writer) startStreaming() error {
	w.streaming = true
	w.direct = newDataSink(w.data, &w.mem, w.opts.Partitions)
	err := w.arena.drain(&w.direct)
	w.arena = arena{}
	return err
}

// stopStreaming gathers all that has been streamed, and empties the draft.
func (w *Writer) stopStreaming() error {
	if err := w.direct.flush(); err != nil {
		return err
	}
	old, x := w.data.file, w.direct.index()
	fresh, err := old.disk.createTempFor(w.id.ID)
	if err != nil {
		return err
	}
	defer old.drop()
	w.data.file = fresh
	if err := old.check(); err != nil { // a removal may have come before the new file
		return err
	}
	w.streaming, w.unordered = false, true
	w.direct, w.arena = dataSink{}, newArena(&w.mem, w.opts.Partitions)
	return w.readBack(old, x)
}

// readBack gathers the blocks of a file. They get new checksums, so it must itself
// notice if the disk has changed a byte.
func (w *Writer) readBack(from *temp, x *shuffle.Index) error {
	buf := bufpool.Get(readBackBuffer)
	defer bufpool.Put(buf)
	table, sums := crc32.MakeTable(crc32.Castagnoli), x.Checksums
	for p, block := range x.Blocks {
		var sum uint32
		for done := int64(0); done < block.Length; {
			b := buf.B[:min(readBackBuffer, block.Length-done)]
			if _, err := from.file.ReadAt(b, block.Offset+done); err != nil {
				return from.blame(err)
			}
			if err := w.gather(p, b); err != nil {
				return err
			}
			sum = crc32.Update(sum, table, b)
			done += int64(len(b))
			if done%shuffle.PieceSize != 0 && done < block.Length {
				continue
			}
			if sum != sums[0] {
				return shuffle.ErrCorrupt.Errorf("file %q did not read back as it was written", from.file.OS.Name())
			}
			sum, sums = 0, sums[1:]
		}
	}
	return nil
}
