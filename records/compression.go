package records

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// Compression says how blocks are compressed. Writers compress and readers
// decompress; servers ship the bytes as they are.
type Compression uint8

// The ways to compress. Their numbers are stored in blocks.
const (
	Uncompressed Compression = 0
	LZ4          Compression = 1 // fast
	Zstd         Compression = 2 // small
)

var compressionNames = [...]string{Uncompressed: "none", LZ4: "lz4", Zstd: "zstd"}

// ParseCompression reads "none", "lz4" or "zstd", in any case.
func ParseCompression(text string) (Compression, error) {
	i := slices.Index(compressionNames[:], strings.ToLower(text))
	if i < 0 {
		return 0, shuffle.ErrInvalid.Errorf("compression %q is not none, lz4 or zstd", text)
	}
	return Compression(i), nil
}

func (c Compression) known() bool { return int(c) < len(compressionNames) }

func (c Compression) String() string {
	if !c.known() {
		return fmt.Sprintf("compression %d", uint8(c))
	}
	return compressionNames[c]
}

// Making a zstd coder costs more than coding a small block. Used as here, they
// run no goroutines and need no closing.
var zstdEncoders, zstdDecoders sync.Pool

// compress appends the compressed form of raw to dst, which has room for
// len(raw) more bytes. If that would save nothing, it appends raw itself.
func (c Compression) compress(dst, raw []byte) ([]byte, error) {
	start := len(dst)
	switch c {
	case LZ4:
		// An error means only that the result is larger than the room.
		if n, err := lz4.CompressBlock(raw, dst[start:start+len(raw)], nil); err == nil && n > 0 && n < len(raw) {
			return dst[:start+n], nil
		}
	case Zstd:
		encoder, ok := zstdEncoders.Get().(*zstd.Encoder)
		if !ok {
			var err error
			encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
				zstd.WithWindowSize(compressedFrameSize), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
			if err != nil {
				return nil, shuffle.ErrInternal.Errorf("starting zstd: %w", err)
			}
		}
		defer zstdEncoders.Put(encoder)
		if out := encoder.EncodeAll(raw, dst); len(out)-start < len(raw) {
			return out, nil
		}
	}
	return append(dst, raw...), nil
}

// decompress fills raw from stored. It fails if the result has any other length,
// and stops as soon as it is too long.
func (c Compression) decompress(raw, stored []byte) error {
	var n int
	var err error
	switch c {
	case LZ4:
		n, err = lz4.UncompressBlock(stored, raw)
	case Zstd:
		decoder, ok := zstdDecoders.Get().(*zstd.Decoder)
		if !ok {
			decoder, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
				zstd.WithDecoderMaxMemory(maxFrameSize), zstd.WithDecodeAllCapLimit(true))
			if err != nil {
				return shuffle.ErrInternal.Errorf("starting zstd: %w", err)
			}
		}
		defer zstdDecoders.Put(decoder)
		var out []byte
		out, err = decoder.DecodeAll(stored, raw[:0:len(raw)])
		if n = len(out); n > 0 && &out[0] != &raw[0] {
			copy(raw, out)
		}
	}
	if err != nil {
		return shuffle.ErrCorrupt.Errorf("a frame is not valid %v: %w", c, err)
	}
	if n != len(raw) {
		return shuffle.ErrCorrupt.Errorf("a frame holds %d bytes, but its header says %d", n, len(raw))
	}
	return nil
}
