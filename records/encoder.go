package records

import (
	"github.com/sluice-shuffle/sluice/internal/bufpool"
)

// An encoder gathers records into one open frame for each partition, and hands
// full frames to an Output.
type encoder struct {
	out         Output
	compression Compression
	format      [formatSize]byte
	mem         *memory
	metrics     *Metrics

	size    int               // capacity of a frame's buffer, header included
	open    []*bufpool.Buffer // by partition; nil, or a header and some records
	holding []int32           // the partitions that have a buffer
	packed  *bufpool.Buffer   // where frames are compressed
}

const (
	minFrameBuffer   = 256
	costPerPartition = 8 + 4 // in open and holding
)

func newEncoder(out Output, f format, partitions int, mem *memory, metrics *Metrics) *encoder {
	e := &encoder{
		out: out, compression: f.compression, format: f.bytes(), mem: mem, metrics: metrics,
		size: plainFrameSize, open: make([]*bufpool.Buffer, partitions),
	}
	if e.compression != Uncompressed {
		e.size = compressedFrameSize
	}
	// The list of partitions cannot shrink; past half the limit it is extra, so
	// that frames still have room.
	mem.force(min(int64(partitions)*costPerPartition, mem.limit/2))
	for e.size > minFrameBuffer && int64(e.size)*int64(partitions+1) > mem.limit-mem.used {
		e.size /= 2
	}
	if e.compression != Uncompressed {
		e.packed = bufpool.Get(e.size)
		mem.force(int64(e.size))
	}
	return e
}

func (e *encoder) add(partition int, key, value []byte) error {
	e.metrics.RecordsWritten++
	frame := e.open[partition]
	if frame != nil && len(key)+len(value)+maxRecordHead <= cap(frame.B)-len(frame.B) {
		frame.B = appendRecord(frame.B, key, value)
		return nil
	}
	if err := checkRecordSize(key, value); err != nil {
		return err
	}
	if frame == nil {
		if err := e.begin(partition); err != nil {
			return err
		}
		frame = e.open[partition]
	}
	var lengths [maxRecordHead]byte
	for _, part := range [...][]byte{appendRecordHead(lengths[:0], key, value), key, value} {
		for len(part) > 0 {
			n := min(len(part), cap(frame.B)-len(frame.B))
			frame.B, part = append(frame.B, part[:n]...), part[n:]
			if len(frame.B) == cap(frame.B) {
				if err := e.emit(partition); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// begin gives a partition a buffer, taking back all others if there is no room.
func (e *encoder) begin(partition int) error {
	if !e.mem.take(int64(e.size)) {
		if err := e.flush(); err != nil {
			return err
		}
		e.mem.force(int64(e.size))
	}
	frame := bufpool.Get(e.size)
	frame.B = frame.B[:headerSize]
	copy(frame.B, e.format[:])
	e.open[partition], e.holding = frame, append(e.holding, int32(partition))
	return nil
}

// emit writes a partition's open frame, and leaves its buffer ready for the next.
func (e *encoder) emit(partition int) error {
	buf := e.open[partition]
	frame, raw := buf.B, buf.B[headerSize:]
	if len(raw) == 0 {
		return nil
	}
	buf.B = buf.B[:headerSize]
	if e.packed != nil {
		var err error
		if frame, err = e.compression.compress(append(e.packed.B[:0], buf.B...), raw); err != nil {
			return err
		}
	}
	putLengths(frame, len(raw), len(frame)-headerSize)
	e.metrics.BytesWritten += int64(len(frame))
	return e.out.Append(partition, frame)
}

// flush writes every open frame and frees its buffer.
func (e *encoder) flush() error {
	for _, partition := range e.holding {
		if err := e.emit(int(partition)); err != nil {
			return err
		}
	}
	e.drop()
	return nil
}

func (e *encoder) drop() {
	for _, partition := range e.holding {
		bufpool.Put(e.open[partition])
		e.open[partition] = nil
	}
	e.mem.give(int64(len(e.holding)) * int64(e.size))
	e.holding = e.holding[:0]
}

func (e *encoder) close() {
	e.drop()
	bufpool.Put(e.packed)
}
