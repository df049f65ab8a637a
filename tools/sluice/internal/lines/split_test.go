package lines

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
)

// linesOf is the plain way to cut texts into lines.
func linesOf(texts ...string) (lines []string) {
	for _, text := range texts {
		if text != bom {
			for line := range strings.Lines(text) {
				lines = append(lines, strings.TrimSuffix(line, "\n"))
			}
		}
	}
	return lines
}

func quietScanner(buffer int, read *int64) *scanner {
	return &scanner{buf: make([]byte, buffer), check: func(*input, []byte) error { return nil }, progress: func(n int64) { *read += n }}
}

func TestEachLineBelongsToOneSplit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "spool")
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"\n", "\r\n", "a", bom, strings.Repeat("long", 9)}), 1, 12),
		func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(rt *rapid.T) {
		texts := rapid.SliceOfN(text, 0, 4).Draw(rt, "texts")
		testenv.Must(t, os.WriteFile(path, []byte(strings.Join(texts, "")), 0o600))
		var inputs []input
		var total, read int64
		for _, text := range texts {
			inputs, total = append(inputs, input{path: path, base: total, size: int64(len(text))}), total+int64(len(text))
		}
		for _, n := range []int{1, 2, 7, 1000} {
			var got []string
			read = 0
			s, splits := quietScanner(rapid.IntRange(1, 64).Draw(rt, "buffer"), &read), cut(inputs, total, n)
			for _, sp := range splits {
				testenv.Must(t, s.scan(t.Context(), sp, func(line []byte) error { got = append(got, string(line)); return nil }))
			}
			if want := linesOf(texts...); !slices.Equal(got, want) || s.lines != int64(len(want)) || read != total || len(splits) > n {
				rt.Fatalf("%d splits gave %q, counted as %d lines and %d of %d bytes; want %q", len(splits), got, s.lines, read, total, want)
			}
		}
		keys, err := sampleKeys(t.Context(), inputs, total, 10, 1000)
		testenv.Must(t, err)
		for _, key := range keys {
			if !slices.ContainsFunc(append(linesOf(texts...), ""), func(line string) bool { return string(keyOf([]byte(line))) == string(key) }) {
				rt.Fatalf("the sample holds %q, which is no key", key)
			}
		}
	})
}

func TestAFileThatShrinksIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	testenv.Must(t, os.WriteFile(path, []byte("a\nb\n"), 0o600))
	sp := cut([]input{{name: "log", path: path, size: 10}}, 10, 1)[0]
	err := quietScanner(64, new(int64)).scan(t.Context(), sp, func([]byte) error { return nil })
	if _, ok := errors.AsType[*InputError](err); !ok || !strings.Contains(err.Error(), `"log": it has shrunk`) {
		t.Errorf("got %v", err)
	}
}

func TestSniff(t *testing.T) {
	header := strings.Repeat("m", 257)
	for text, want := range map[string]string{
		"\xff\xfea\x00\r\x00\n\x00":                   "UTF-16",
		"\xfe\xff\x00a\x00\n\x00b":                    "UTF-16",
		"\xff\xfe\x0a\x4e\x0a\x4e\n\x00":              "UTF-16",
		"\xff\xfea\x00b\x00":                          "UTF-16",
		"\xff\xfe\x00\x00a\x00\x00\x00\n\x00\x00\x00": "UTF-32",
		"\x1f\x8b\x08\x00":                            "gzip",
		"a\rb\r":                                      "CR alone",
		"\xff\xfeab":                                  "UTF-16",
		"\x00\x00\xfe\xff":                            "UTF-32",
		"a\x00\n\x00":                                 "",
		"BZh91AY&SY\x00":                              "bzip2",
		"BZh1\x17rE8P\x90":                            "bzip2",
		"BZh9 is a key\n":                             "",
		"BZh":                                         "",
		"\x04\x22\x4d\x18":                            "lz4",
		"7z\xbc\xaf\x27\x1c":                          "7z",
		"7z\tPK\n":                                    "",
		header + "ustar\x0000":                        "tar",
		header + "ustar  \x00":                        "tar",
		header + "ustard\n":                           "",
		"a,b\n":                                       "no tabs",
		"a\tb,c\n":                                    "",
		"a\r":                                         "",
		"a\rb\r\n":                                    "",
	} {
		var said string
		if err := sniff("data.CSV", []byte(text), func(s string) { said = s }); errors.Is(err, ErrWideText) {
			said = err.Error()
		}
		if !strings.Contains(said, want) || want == "" && said != "" {
			t.Errorf("%q: said %q; want %q", text, said, want)
		}
	}
}
