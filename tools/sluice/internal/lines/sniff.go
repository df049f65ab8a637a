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

var wideEncodings = []struct{ name, bom, newline string }{
	{"UTF-32", "\xff\xfe\x00\x00", "\n\x00\x00\x00"},
	{"UTF-32", "\x00\x00\xfe\xff", "\x00\x00\x00\n"},
	{"UTF-16", "\xff\xfe", "\n\x00"},
	{"UTF-16", "\xfe\xff", "\x00\n"},
}

var archives = []struct{ name, magic string }{
	{"gzip", "\x1f\x8b\x08"}, {"zstd", "\x28\xb5\x2f\xfd"}, {"xz", "\xfd7zXZ\x00"}, {"zip", "PK\x03\x04"},
}

// sniff looks at how an input starts, for signs that it is not the lines that the
// user takes it for.
func sniff(in *input, start []byte, warn func(string)) error {
	for _, e := range wideEncodings {
		if bytes.HasPrefix(start, []byte(e.bom)) && in.size%int64(len(e.bom)) == 0 && isWide(start[len(e.bom):], e.newline) {
			return inputError(in.name, fmt.Errorf("it is %s text, and %w", e.name, ErrWideText))
		}
	}
	for _, a := range archives {
		if bytes.HasPrefix(start, []byte(a.magic)) {
			warn(fmt.Sprintf("%q is %s data, and is read as it is; to shuffle what it holds, unpack it into standard input", in.name, a.name))
			return nil
		}
	}
	if cr := bytes.IndexByte(start, '\r'); cr >= 0 && cr < len(start)-1 && bytes.IndexByte(start, '\n') < 0 {
		warn(fmt.Sprintf(`%q seems to end its lines with CR alone, which is no line ending here; convert it with tr '\r' '\n'`, in.name))
	}
	if ext := strings.ToLower(filepath.Ext(in.name)); (ext == ".csv" || ext == ".tsv") &&
		bytes.IndexByte(start, '\t') < 0 && bytes.ContainsAny(start, ",;") {
		warn(fmt.Sprintf("%q has commas or semicolons but no tabs, so each whole line is a key; only a tab ends a key", in.name))
	}
	return nil
}

// isWide asks for more evidence than a byte order mark, which binary data may
// start with by chance: most LF bytes are wide newlines, or else many are zero.
func isWide(text []byte, newline string) bool {
	wide, all := 0, bytes.Count(text, []byte{'\n'})
	for b := text; len(b) >= len(newline); b = b[len(newline):] {
		if string(b[:len(newline)]) == newline {
			wide++
		}
	}
	if all == 0 {
		return 3*bytes.Count(text, []byte{0}) >= len(text)
	}
	return 8*wide >= all // other characters may hold the byte too
}
