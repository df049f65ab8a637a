package spark

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// ParseIndex reads Spark's index file: one big-endian 64-bit offset for each
// partition, starting with 0, and then the length of the data.
func ParseIndex(b []byte) (*shuffle.Index, error) {
	if err := checkIndexLen(int64(len(b))); err != nil {
		return nil, err
	}
	if start := int64(binary.BigEndian.Uint64(b)); start != 0 {
		return nil, shuffle.ErrCorrupt.Errorf("the index starts with offset %d, not 0", start)
	}
	return parseOffsets(b, 0)
}

// parseOffsets reads the part of an index file that begins with partition first.
func parseOffsets(b []byte, first int) (*shuffle.Index, error) {
	start := int64(binary.BigEndian.Uint64(b))
	blocks := make([]shuffle.Extent, len(b)/8-1)
	for p := range blocks {
		end := int64(binary.BigEndian.Uint64(b[8*p+8:]))
		if end < start || end > math.MaxInt64/2 {
			return nil, shuffle.ErrCorrupt.Errorf("partition %d runs from offset %d to %d", first+p, start, end)
		}
		blocks[p], start = shuffle.Extent{Offset: start, Length: end - start}, end
	}
	return &shuffle.Index{Blocks: blocks}, nil
}

func checkIndexLen(size int64) error {
	switch {
	case size == 0 || size%8 != 0:
		return shuffle.ErrCorrupt.Errorf("an index of %d bytes is not a list of 8-byte offsets", size)
	case size/8-1 > shuffle.MaxPartitions:
		return shuffle.ErrLimit.Errorf("an index of %d partitions; the limit is %d", size/8-1, shuffle.MaxPartitions)
	}
	return nil
}

// dataLen returns the length of the data file that an index describes.
func dataLen(index *shuffle.Index) int64 {
	if len(index.Blocks) == 0 {
		return 0
	}
	last := index.Blocks[len(index.Blocks)-1]
	return last.Offset + last.Length
}

// readAt fills b, and tells a short file from a failing disk.
func readAt(file *os.File, b []byte, offset int64) error {
	switch n, err := file.ReadAt(b, offset); {
	case n == len(b):
		return nil
	case errors.Is(err, io.EOF):
		return shuffle.ErrCorrupt.Errorf("%s is shorter than %d bytes", file.Name(), offset+int64(len(b)))
	default:
		return shuffle.ErrIO.Errorf("%w", err)
	}
}

func inFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}
