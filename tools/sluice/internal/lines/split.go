package lines

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sluice-shuffle/sluice/records"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// maxLine leaves room in a record for a count, or the byte that ends a sort key.
const maxLine = records.MaxRecordSize - 16

// A section is the lines of an input that start in [start, end).
type section struct {
	*input
	start, end int64
}

// A split is the work of one map.
type split []section

// cut shares inputs of total bytes out evenly into at most n splits, and at least one.
func cut(inputs []input, total int64, n int) []split {
	size := total/int64(n) + 1
	splits, room := []split{nil}, size
	for i := range inputs {
		for start := int64(0); start < inputs[i].size; {
			if room == 0 {
				splits, room = append(splits, nil), size
			}
			end := min(start+room, inputs[i].size)
			last := &splits[len(splits)-1]
			*last = append(*last, section{&inputs[i], start, end})
			room, start = room-(end-start), end
		}
	}
	return splits
}

// A scanner reads the lines of splits. It serves one goroutine.
type scanner struct {
	buf      []byte
	check    func(in *input, start []byte) error // sees how each input starts
	progress func(bytes int64)
	lines    int64
}

const scanBuffer = 128 << 10

// scan yields each line of a split. A line is valid until yield returns.
func (s *scanner) scan(ctx context.Context, sp split, yield func(line []byte) error) error {
	for _, sec := range sp {
		file, err := os.Open(sec.path)
		if err != nil {
			return inputError(sec.name, err)
		}
		err = s.section(ctx, file, sec, yield)
		_ = file.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) section(ctx context.Context, file io.ReaderAt, sec section, yield func(line []byte) error) error {
	// buf holds the bytes from offset on, and none of them is an LF. Starting one
	// byte early shows whether the first line starts in this section.
	buf, offset := s.buf[:0], max(sec.start-1, 0)
	foreign := sec.start > 0 // the line at offset belongs to an earlier section
	for offset < sec.end {
		if err := ctx.Err(); err != nil {
			return err
		}
		have, at := len(buf), offset+int64(len(buf))
		if at == sec.size { // a last line without an ending
			if offset == 0 && string(buf) == bom {
				return nil // how some editors save an empty file
			}
			s.lines++
			return yield(buf)
		}
		if have == cap(buf) {
			if have > maxLine {
				return inputError(sec.name, shuffle.ErrLimit.Errorf("the line at byte %d is longer than the limit of %d bytes", offset, maxLine))
			}
			buf = append(make([]byte, 0, min(2*have, maxLine+1)), buf...)
		}
		buf = buf[:have+int(min(int64(cap(buf)-have), int64(cap(s.buf)), sec.size-at))]
		if err := sec.read(file, buf[have:], at); err != nil {
			return err
		}
		s.progress(max(min(offset+int64(len(buf)), sec.end)-max(at, sec.start), 0))
		if at == 0 && !foreign {
			if err := s.check(sec.input, buf); err != nil {
				return err
			}
		}
		rest := buf
		for offset < sec.end {
			n := bytes.IndexByte(rest[have:], '\n')
			if n < 0 {
				break
			}
			if n += have; !foreign {
				s.lines++
				if err := yield(rest[:n]); err != nil {
					return err
				}
			}
			rest, offset, have, foreign = rest[n+1:], offset+int64(n+1), 0, false
		}
		if foreign {
			rest, offset = nil, offset+int64(len(rest))
		}
		if len(rest) < len(buf) {
			buf = append(buf[:0], rest...)
		}
	}
	return nil
}

// read fills b from an offset within the input.
func (in *input) read(file io.ReaderAt, b []byte, offset int64) error {
	n, err := file.ReadAt(b, in.base+offset)
	switch {
	case n == len(b):
		return nil
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("it has shrunk from %d bytes since the shuffle began", in.size)
	}
	return inputError(in.name, err)
}
