package rival

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
)

// An Uploader sends files to one server, one at a time, on a lasting connection.
type Uploader interface {
	// Upload returns when the server has all of the file, at [UploadPath].
	Upload(ctx context.Context, number int64, file Upload) error
	Close() error
}

// An Upload is a file to send. Senders move its position, so each needs its own.
type Upload struct {
	*os.File
	Size int64
	Sum  uint32 // the CRC32C of all of it
}

// UploadPath returns where a server with a directory puts an upload.
func UploadPath(dir string, number int64) string {
	return filepath.Join(dir, strconv.FormatInt(number, 10))
}

// An uploadHeader comes before the bytes of an upload.
type uploadHeader struct {
	Number, Size int64
	Sum          uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// receive has fill write an upload's file, and checks the bytes as they pass.
func receive(dir string, h uploadHeader, fill func(io.Writer) error) error {
	file, err := create(UploadPath(dir, h.Number), h.Size)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := crc32.New(castagnoli)
	if err := fill(io.MultiWriter(sum, file)); err != nil {
		return err
	}
	if sum.Sum32() != h.Sum {
		return fmt.Errorf("upload %d fails its checksum", h.Number)
	}
	return nil
}
