package spark

import (
	"context"
	"encoding/binary"
	"hash"
	"hash/adler32"
	"hash/crc32"
	"os"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// The values of spark.shuffle.checksum.algorithm. Each ends the name of a
// checksum file.
var algorithms = [...]string{"ADLER32", "CRC32", "CRC32C"}

func newHash(algorithm string) (hash.Hash32, error) {
	switch algorithm {
	case "ADLER32":
		return adler32.New(), nil
	case "CRC32":
		return crc32.NewIEEE(), nil
	case "CRC32C":
		return crc32.New(crc32.MakeTable(crc32.Castagnoli)), nil
	}
	return nil, shuffle.ErrUnsupported.Errorf("checksum algorithm %.40q is none of %v", algorithm, algorithms)
}

// Checksums returns the checksum that Spark stored for a partition of a map
// output, and that of the bytes now on disk. The algorithm is ADLER32, CRC32 or
// CRC32C; any other is ErrUnsupported.
func (e *Executor) Checksums(ctx context.Context, f File, partition int, algorithm string) (stored, actual int64, err error) {
	h, err := newHash(algorithm)
	if err != nil {
		return 0, 0, err
	}
	data, index, err := e.Open(ctx, f)
	if err != nil {
		return 0, 0, err
	}
	defer data.Close()
	if err := shuffle.Partition(partition).Validate(len(index.Blocks)); err != nil {
		return 0, 0, err
	}
	sums, _, err := e.open(f.name(checksumSuffix + algorithm))
	if err != nil {
		return 0, 0, err
	}
	defer sums.Close()
	var entry [8]byte
	if err := readAt(sums, entry[:], 8*int64(partition)); err != nil {
		return 0, 0, err
	}
	actual, err = checksum(ctx, h, data, index.Blocks[partition])
	return int64(binary.BigEndian.Uint64(entry[:])), actual, err
}

// Checksum returns the checksum of a block in any data file, by one of the algorithms of
// [Executor.Checksums].
func Checksum(ctx context.Context, data *os.File, block shuffle.Extent, algorithm string) (int64, error) {
	h, err := newHash(algorithm)
	if err != nil {
		return 0, err
	}
	return checksum(ctx, h, data, block)
}

func checksum(ctx context.Context, h hash.Hash32, data *os.File, block shuffle.Extent) (int64, error) {
	buf := bufpool.Get(int(min(block.Length, 256<<10)))
	defer bufpool.Put(buf)
	h.Reset()
	for done := int64(0); done < block.Length; done += int64(len(buf.B)) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		part := buf.B[:min(int64(len(buf.B)), block.Length-done)]
		if err := readAt(data, part, block.Offset+done); err != nil {
			return 0, err
		}
		h.Write(part)
	}
	return int64(h.Sum32()), nil
}
