package lines

import (
	"bytes"
	"encoding/binary"

	"github.com/sluice-shuffle/sluice/records"
)

// Throughout this package a line has lost its LF, but keeps a CR before it.

const bom = "\xef\xbb\xbf"

// keyBounds returns where a line's key starts and ends. The key depends on the
// line alone, not on its place in a file, so parts can be shuffled again.
func keyBounds(line []byte) (start, end int) {
	if len(line) >= len(bom) && string(line[:len(bom)]) == bom {
		start = len(bom)
	}
	if end = bytes.IndexByte(line, '\t'); end >= 0 {
		return start, end
	}
	if end = len(line); end > 0 && line[end-1] == '\r' {
		end--
	}
	return start, end
}

func keyOf(line []byte) []byte {
	start, end := keyBounds(line)
	return line[start:end]
}

// borrowed is records.Bytes without the copy, for keys that are written out at once.
func borrowed() records.Codec[[]byte] {
	codec := records.Bytes()
	codec.Decode = func(src []byte) ([]byte, error) { return src, nil }
	return codec
}

// appendSortKey appends bytes that order lines by key, and then by the rest as
// sort(1) does: the key, and if there is a rest, a zero byte and the rest.
//
// For the zero to sort first, the key must have none. It has no tab, so each of
// its bytes below a tab can move up by one.
func appendSortKey(dst, key, rest []byte) []byte {
	start := len(dst)
	dst = append(dst, key...)
	if hasByteBelow(key, '\t') {
		for i, b := range key {
			if b < '\t' {
				dst[start+i]++
			}
		}
	}
	if len(rest) > 0 {
		dst = append(append(dst, 0), rest...)
	}
	return dst
}

// appendLine undoes appendSortKey.
func appendLine(dst, sortKey []byte) []byte {
	key, rest, _ := bytes.Cut(sortKey, []byte{0})
	start := len(dst)
	dst = append(dst, key...)
	if hasByteBelow(key, '\t'+1) {
		for i, b := range key {
			if b <= '\t' {
				dst[start+i]--
			}
		}
	}
	return append(dst, rest...)
}

// hasByteBelow looks at eight bytes at a time. The limit is at most 128.
func hasByteBelow(b []byte, limit byte) bool {
	const ones = 0x0101010101010101
	if len(b) < 8 {
		for _, c := range b {
			if c < limit {
				return true
			}
		}
		return false
	}
	word := binary.LittleEndian.Uint64(b[len(b)-8:])
	borrows := (word - ones*uint64(limit)) &^ word
	for ; len(b) > 8; b = b[8:] {
		word = binary.LittleEndian.Uint64(b)
		borrows |= (word - ones*uint64(limit)) &^ word
	}
	return borrows&(ones*0x80) != 0
}
