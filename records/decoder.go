package records

import (
	"slices"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A decoder takes blocks in pieces cut anywhere, and yields their records. It
// copies only what a cut divides, and never allocates for bytes that a length
// promises before they arrive, but for one frame.
type decoder struct {
	format format
	want   [formatSize]byte
	yield  rawFunc

	header  [headerSize]byte
	filled  int // bytes of header read; when it is whole, the frame's contents are due
	raw     int // the frame's lengths
	stored  int
	due     int             // stored bytes yet to come
	gather  *bufpool.Buffer // compressed contents, if they came in parts
	plain   *bufpool.Buffer // the same, decompressed
	partial []byte          // the start of a record

	records int64
	refused bool // the error that write returned is yield's
}

func newDecoder(f format, yield rawFunc) *decoder {
	return &decoder{format: f, want: f.bytes(), yield: yield}
}

// write takes the next piece of a block.
func (d *decoder) write(piece []byte) error {
	for len(piece) > 0 {
		if d.filled < headerSize {
			n := copy(d.header[d.filled:], piece)
			d.filled, piece = d.filled+n, piece[n:]
			if err := d.checkHeader(); err != nil {
				return err
			}
			continue
		}
		part := piece[:min(d.due, len(piece))]
		d.due, piece = d.due-len(part), piece[len(part):]
		if d.due == 0 {
			d.filled = 0
		}
		if err := d.contents(part); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) checkHeader() error {
	switch {
	case d.header[0] != frameMagic:
		return errNotRecords()
	case d.filled < headerSize:
		return nil
	case [formatSize]byte(d.header[:]) != d.want:
		return d.format.mismatch([formatSize]byte(d.header[:]))
	}
	d.raw, d.stored = frameLengths(d.header[:])
	d.due = d.stored
	if d.stored == 0 || d.stored > d.raw || d.raw > maxFrameSize || d.stored < d.raw && d.format.compression == Uncompressed {
		return shuffle.ErrCorrupt.Errorf("a frame claims %d bytes, stored as %d", d.raw, d.stored)
	}
	return nil
}

// contents takes the next part of a frame's stored bytes.
func (d *decoder) contents(part []byte) error {
	if d.stored == d.raw {
		return d.split(part)
	}
	if len(part) < d.stored {
		d.gather = resize(d.gather, d.stored)
		copy(d.gather.B[d.stored-d.due-len(part):], part)
		if d.due > 0 {
			return nil
		}
		part = d.gather.B
	}
	d.plain = resize(d.plain, d.raw)
	if err := d.format.compression.decompress(d.plain.B, part); err != nil {
		return err
	}
	return d.split(d.plain.B)
}

// resize returns a buffer of length n: b itself, with its contents, if it can.
func resize(b *bufpool.Buffer, n int) *bufpool.Buffer {
	if b != nil && n <= cap(b.B) {
		b.B = b.B[:n]
		return b
	}
	bufpool.Put(b)
	return bufpool.Get(n)
}

// split yields the records that b completes, and keeps the rest.
func (d *decoder) split(b []byte) error {
	for len(d.partial) > 0 {
		key, value, end := recordBounds(d.partial)
		switch {
		case end < 0:
			return errBadLengths()
		case end == len(d.partial):
			record := d.partial
			if d.partial = d.partial[:0]; cap(record) > maxFrameSize {
				d.partial = nil
			}
			if err := d.emit(record[key:value:value], record[value:end:end]); err != nil {
				return err
			}
		case len(b) == 0:
			return nil
		default:
			n := min(max(end-len(d.partial), 1), len(b))
			if have := len(d.partial); have+n > cap(d.partial) {
				d.partial = slices.Grow(d.partial, max(n, min(3*have, end-have)))
			}
			d.partial, b = append(d.partial, b[:n]...), b[n:]
		}
	}
	for len(b) > 0 {
		key, value, end := recordBounds(b)
		if end < 0 {
			return errBadLengths()
		}
		if end == 0 || end > len(b) {
			d.partial = append(d.partial, b...)
			break
		}
		if err := d.emit(b[key:value:value], b[value:end:end]); err != nil {
			return err
		}
		b = b[end:]
	}
	return nil
}

func (d *decoder) emit(key, value []byte) error {
	d.records++
	err := d.yield(key, value)
	d.refused = err != nil
	return err
}

func errBadLengths() error {
	return shuffle.ErrCorrupt.Errorf("a record's lengths are malformed, or add up to more than %d bytes", MaxRecordSize)
}

// endBlock checks that the block has stopped between records.
func (d *decoder) endBlock() error {
	if d.filled > 0 || len(d.partial) > 0 {
		return shuffle.ErrCorrupt.Errorf("the block ends within a frame or a record")
	}
	return nil
}

func (d *decoder) close() {
	bufpool.Put(d.gather)
	bufpool.Put(d.plain)
}
