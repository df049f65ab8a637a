package records

import (
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A block is a row of frames. Their contents, decompressed and joined, are a row
// of records; a record may span frames. A frame's header, big-endian:
//
//	magic (1) | version (1) | compression (1) | combined (1) |
//	key codec (4) | value codec (4) | partitioner (4) | raw length (3) | stored length (3)
//
// The contents are compressed if and only if the stored length is the smaller.
// Frames have no checksum, as the transport checks every piece of a block.
const (
	frameMagic   = 0xb5
	frameVersion = 1
	formatSize   = 16
	headerSize   = formatSize + 6

	maxFrameSize        = 1 << 20   // the most raw bytes that a reader accepts
	plainFrameSize      = 32 << 10  // the most that a writer puts in, uncompressed
	compressedFrameSize = 128 << 10 // and compressed
)

// A format is what the writer and the reader of a block must agree on.
type format struct {
	compression Compression
	combined    bool // the values are combiners
	keys        string
	values      string
	partitioner uint32
}

// bytes returns the part of the header that all frames of this format share.
func (f format) bytes() (b [formatSize]byte) {
	b[0], b[1], b[2] = frameMagic, frameVersion, byte(f.compression)
	if f.combined {
		b[3] = 1
	}
	binary.BigEndian.PutUint32(b[4:], shuffle.Checksum([]byte(f.keys)))
	binary.BigEndian.PutUint32(b[8:], shuffle.Checksum([]byte(f.values)))
	binary.BigEndian.PutUint32(b[12:], f.partitioner)
	return b
}

// mismatch explains how got differs from this format.
func (f format) mismatch(got [formatSize]byte) error {
	want := f.bytes()
	differs := func(at int) bool { return [4]byte(got[at:]) != [4]byte(want[at:]) }
	switch {
	case got[0] != frameMagic:
		return errNotRecords()
	case got[1] != frameVersion:
		return shuffle.ErrUnsupported.Errorf("the block has records of version %d; this release reads version %d", got[1], frameVersion)
	case got[2] != want[2]:
		return shuffle.ErrInvalid.Errorf("the block was written with compression %v, but is read with %v", Compression(got[2]), f.compression)
	case got[3] != want[3]:
		return shuffle.ErrInvalid.Errorf("the block was written with MapSide %t, but is read with MapSide %t", !f.combined, f.combined)
	case differs(4):
		return shuffle.ErrInvalid.Errorf("the block's keys were not written with codec %q", f.keys)
	case differs(8):
		return shuffle.ErrInvalid.Errorf("the block's values were not written with codec %q", f.values)
	}
	return shuffle.ErrInvalid.Errorf("the block was written with another partitioner, partition count or bounds than the reader's")
}

func errNotRecords() error {
	return shuffle.ErrInvalid.Errorf("the block was not written by package records")
}

func putLengths(header []byte, raw, stored int) {
	b := header[formatSize:headerSize]
	b[0], b[1], b[2] = byte(raw>>16), byte(raw>>8), byte(raw)
	b[3], b[4], b[5] = byte(stored>>16), byte(stored>>8), byte(stored)
}

func frameLengths(header []byte) (raw, stored int) {
	b := header[formatSize:headerSize]
	return int(b[0])<<16 | int(b[1])<<8 | int(b[2]), int(b[3])<<16 | int(b[4])<<8 | int(b[5])
}
