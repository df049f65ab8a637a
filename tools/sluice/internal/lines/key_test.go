package lines

import (
	"bytes"
	"cmp"
	"testing"

	"pgregory.net/rapid"
)

func TestKeyOf(t *testing.T) {
	for line, want := range map[string]string{
		"": "", "\r": "", "a b": "a b", "a\tb\tc": "a", "\ta": "", "a\r": "a", "a\r\r": "a\r", "a\r\tb": "a\r", "a\tb\r": "a",
		bom: "", bom + "a\r": "a", bom + "a\tb": "a", bom + bom: bom, "a" + bom: "a" + bom, "\x00\xff": "\x00\xff",
	} {
		if got := keyOf([]byte(line)); string(got) != want {
			t.Errorf("keyOf(%q) = %q; want %q", line, got, want)
		}
	}
}

func TestSortKeysKeepOrderAndBytes(t *testing.T) {
	letters := rapid.SampledFrom([]byte("aaaaaaaaaaaa\x00\x01\x08\t\x0b\r\x88\xff"))
	rapid.Check(t, func(t *rapid.T) {
		var keys, rests, sortKeys [2][]byte
		prefix := rapid.SliceOfN(letters, 0, 20).Draw(t, "prefix")
		for i := range 2 {
			line := append(bytes.Clone(prefix), rapid.SliceOfN(letters, 0, 6).Draw(t, "line")...)
			_, end := keyBounds(line)
			keys[i], rests[i], sortKeys[i] = line[:end], line[end:], appendSortKey(nil, line[:end], line[end:])
			if got := appendLine([]byte("x"), sortKeys[i]); string(got) != "x"+string(line) {
				t.Fatalf("%q came back as %q", line, got)
			}
		}
		want := cmp.Or(bytes.Compare(keys[0], keys[1]), bytes.Compare(rests[0], rests[1]))
		if got := bytes.Compare(sortKeys[0], sortKeys[1]); got != want {
			t.Fatalf("the sort keys compare as %d; want %d", got, want)
		}
	})
}
