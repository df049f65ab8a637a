package sparkclient

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/adler32"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/sluice-shuffle/sluice/blockstore/spark"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A Layout writes files where and as a Spark executor would.
type Layout struct {
	Dirs     []string // absolute
	SubDirs  int      // default 64
	Checksum string   // ADLER32, CRC32 or CRC32C; empty writes no checksum file
}

func (l Layout) subDirs() int { return cmp.Or(l.SubDirs, 64) }

// Path returns where the named file belongs.
func (l Layout) Path(name string) string { return spark.Path(l.Dirs, l.subDirs(), name) }

// MapFiles returns the names of a map output's data and index files.
func MapFiles(shuffleID int, mapID int64) (data, index string) {
	stem := fmt.Sprintf("shuffle_%d_%d_0", shuffleID, mapID)
	return stem + ".data", stem + ".index"
}

// WriteFile writes one file, such as the cached block rdd_2_3.
func (l Layout) WriteFile(name string, b []byte) error {
	return l.write(name, func(w *bufio.Writer) { _, _ = w.Write(b) })
}

// WriteMap writes a map output. Block may reuse the slice that it returns.
func (l Layout) WriteMap(shuffleID int, mapID int64, partitions int, block func(partition int) []byte) error {
	sum, known := map[string]func([]byte) uint32{
		"": func([]byte) uint32 { return 0 }, "ADLER32": adler32.Checksum, "CRC32": crc32.ChecksumIEEE, "CRC32C": shuffle.Checksum,
	}[l.Checksum]
	if !known {
		return shuffle.ErrUnsupported.Errorf("checksum algorithm %q", l.Checksum)
	}
	dataName, indexName := MapFiles(shuffleID, mapID)
	index, sums := make([]byte, 8), []byte(nil)
	err := l.write(dataName, func(w *bufio.Writer) {
		var end uint64
		for p := range partitions {
			b := block(p)
			_, _ = w.Write(b)
			end += uint64(len(b))
			index, sums = binary.BigEndian.AppendUint64(index, end), binary.BigEndian.AppendUint64(sums, uint64(sum(b)))
		}
	})
	if err == nil && l.Checksum != "" {
		err = l.WriteFile(fmt.Sprintf("shuffle_%d_%d_0.checksum.%s", shuffleID, mapID, l.Checksum), sums)
	}
	if err != nil {
		return err
	}
	return l.WriteFile(indexName, index)
}

// write publishes a file by rename, as Spark does. Errors of fill's writes come
// out of the flush.
func (l Layout) write(name string, fill func(*bufio.Writer)) error {
	path := l.Path(name)
	if path == "" {
		return shuffle.ErrInvalid.Errorf("the layout has no directory")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path + ".tmp")
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(file, 32<<10)
	fill(w)
	if err = errors.Join(w.Flush(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
