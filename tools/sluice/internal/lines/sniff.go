package lines

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// ErrWideText marks input in UTF-16 or UTF-32. Cutting it at each LF byte would
// tear its characters apart.
var ErrWideText = errors.New("its lines cannot be split as bytes")

// byteOrderMarks has UTF-32 first, because one of its marks starts with UTF-16's.
var byteOrderMarks = []struct{ name, mark string }{
	{"UTF-32", "\xff\xfe\x00\x00"}, {"UTF-32", "\x00\x00\xfe\xff"}, {"UTF-16", "\xff\xfe"}, {"UTF-16", "\xfe\xff"},
}

// An archive is known by its prefix and, where plain text could start the same
// way, by more bytes at an offset.
var archives = []struct {
	name, prefix string
	offset       int
	more         string
}{
	{name: "gzip", prefix: "\x1f\x8b\x08"},
	{name: "bzip2", prefix: "BZh", offset: 4, more: "1AY&SY"},
	{name: "bzip2", prefix: "BZh", offset: 4, more: "\x17rE8P\x90"}, // of an empty file
	{name: "zstd", prefix: "\x28\xb5\x2f\xfd"},
	{name: "xz", prefix: "\xfd7zXZ\x00"},
	{name: "lz4", prefix: "\x04\x22\x4d\x18"},
	{name: "snappy", prefix: "\xff\x06\x00\x00sNaPpY"},
	{name: "zip", prefix: "PK\x03\x04"},
	{name: "7z", prefix: "7z\xbc\xaf\x27\x1c"},
	{name: "tar", offset: 257, more: "ustar\x0000"},
	{name: "tar", offset: 257, more: "ustar  \x00"},
}

func hasAt(b []byte, offset int, want string) bool {
	return bytes.HasPrefix(b[min(offset, len(b)):], []byte(want))
}

// sniff looks at how an input starts, for signs that it is not the lines that the
// user takes it for.
func sniff(name string, start []byte, warn func(string)) error {
	for _, e := range byteOrderMarks {
		if hasAt(start, 0, e.mark) {
			return inputError(name, fmt.Errorf("it is %s text, and %w", e.name, ErrWideText))
		}
	}
	for _, a := range archives {
		if hasAt(start, 0, a.prefix) && hasAt(start, a.offset, a.more) {
			warn(fmt.Sprintf("%q is %s data, and is read as it is; to shuffle what it holds, unpack it into standard input", name, a.name))
			return nil
		}
	}
	if cr := bytes.IndexByte(start, '\r'); cr >= 0 && cr < len(start)-1 && bytes.IndexByte(start, '\n') < 0 {
		warn(fmt.Sprintf(`%q seems to end its lines with CR alone, which is no line ending here; convert it with tr '\r' '\n'`, name))
	}
	if ext := strings.ToLower(filepath.Ext(name)); (ext == ".csv" || ext == ".tsv") &&
		bytes.IndexByte(start, '\t') < 0 && bytes.ContainsAny(start, ",;") {
		warn(fmt.Sprintf("%q has commas or semicolons but no tabs, so each whole line is a key; only a tab ends a key", name))
	}
	return nil
}
