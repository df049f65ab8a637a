package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/sluice-shuffle/sluice/records"
)

// maxStreamedLine bounds a line of a stream, which is held in memory whole.
const maxStreamedLine = 256 << 20

// Partition reads a stream, and hands each line, with its ending, to emit with the
// partition of its key. Warn is as in [Options].
func Partition(name string, r io.Reader, partitions int, warn func(string), emit func(partition int, line []byte) error) error {
	buffered := bufio.NewReaderSize(r, 64<<10)
	start, err := buffered.Peek(4 << 10)
	if err != nil && !errors.Is(err, io.EOF) {
		return inputError(name, err)
	}
	if string(start) == bom {
		return nil // how some editors save an empty file
	}
	if err := sniff(name, start, warn); err != nil {
		return err
	}
	scanner := bufio.NewScanner(buffered)
	scanner.Buffer(make([]byte, 64<<10), maxStreamedLine)
	searched := 0 // of a line that has come in part, so that no byte is searched twice
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if n := bytes.IndexByte(data[searched:], '\n'); n >= 0 {
			end := searched + n + 1
			searched = 0
			return end, data[:end], nil
		}
		if atEOF && len(data) > 0 {
			searched = 0
			return len(data), append(bytes.Clone(data), '\n'), nil
		}
		searched = len(data)
		return 0, nil, nil
	})
	for scanner.Scan() {
		line := scanner.Bytes()
		if err := emit(records.HashPartition(keyOf(line[:len(line)-1]), partitions), line); err != nil {
			return err
		}
	}
	if err = scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		err = fmt.Errorf("a line is longer than the limit of %d MiB", maxStreamedLine>>20)
	}
	if err != nil {
		return inputError(name, err)
	}
	return nil
}
