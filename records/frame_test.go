package records

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

var create = flag.Bool("create", false, "write the golden blocks that do not exist yet")

var goldenPairs = []pair{{"", ""}, {"apple", "red"}, {"\x00\xff", strings.Repeat("long ", 60)}, {"apple", "green"}}

func block(t testing.TB, schema Schema[string, string], list []pair) []byte {
	out := blocks{}
	must(t, schema.Write(t.Context(), out, streamOf(list), Options{}))
	return out[0]
}

func unblock(t testing.TB, schema Schema[string, string], b []byte, piece int) ([]pair, error) {
	return collect(schema.read(t.Context(), pieces(piece, 0, blocks{0: b})))
}

func TestGoldenBlocksStayReadable(t *testing.T) {
	for _, c := range compressions {
		path, schema := filepath.Join("testdata", "v1-"+c.String()+".block"), textSchema(1, c)
		fresh := block(t, schema, goldenPairs)
		if _, err := os.Stat(path); err != nil && *create {
			must(t, os.WriteFile(path, fresh, 0o644))
		}
		golden, err := os.ReadFile(path)
		must(t, err)
		if got, err := unblock(t, schema, golden, 1<<20); err != nil || !slices.Equal(got, goldenPairs) {
			t.Errorf("%s: got %q, %v", path, got, err)
		}
		// Compressors may improve; all else is fixed.
		if fixed := formatSize + 3; !bytes.Equal(fresh[:fixed], golden[:fixed]) || c == Uncompressed && !bytes.Equal(fresh, golden) {
			t.Errorf("%s: the writer now gives %x", path, fresh)
		}
	}
}

func TestPartitionerIDsNeverChange(t *testing.T) {
	for text, p := range map[string]Partitioner[string]{
		"hash\x00\x00\x01\x02":                     ByHash[string](258),
		"func\x00\x00\x00\x02mine":                 ByFunc("mine", 2, func(string) int { return 0 }),
		"range\x00\x00\x00\x03\x01\x00a\x02\x00bc": ByRange(String(), []string{"a", "bc"}),
	} {
		if p.id != shuffle.Checksum([]byte(text)) {
			t.Errorf("the id is not the checksum of %q", text)
		}
	}
}

func TestAReaderWithAnotherSchemaIsRefused(t *testing.T) {
	written := block(t, textSchema(1, LZ4), goldenPairs)
	for says, change := range map[string]func(*Schema[string, string]){
		"compression lz4, but is read with zstd":     func(s *Schema[string, string]) { s.Compression = Zstd },
		"compression lz4, but is read with none":     func(s *Schema[string, string]) { s.Compression = Uncompressed },
		`keys were not written with codec "json"`:    func(s *Schema[string, string]) { s.Keys.Name = "json" },
		`values were not written with codec "proto"`: func(s *Schema[string, string]) { s.Values.Name = "proto" },
		"another partitioner":                        func(s *Schema[string, string]) { s.Partitioner = ByHash[string](2) },
	} {
		schema := textSchema(1, LZ4)
		change(&schema)
		_, err := unblock(t, schema, written, 1<<20)
		wantError(t, err, shuffle.ErrInvalid, says)
	}
	schema := textSchema(1, LZ4)
	a := ReduceByKey(schema, concat)
	_, err := collect(a.read(t.Context(), pieces(1<<20, 0, blocks{0: written}), Options{}))
	wantError(t, err, shuffle.ErrInvalid, "written with MapSide false")
	_, err = unblock(t, schema, []byte("text"), 1<<20)
	wantError(t, err, shuffle.ErrInvalid, "not written by package records")
	written[1]++
	_, err = unblock(t, schema, written, 1<<20)
	wantError(t, err, shuffle.ErrUnsupported, "version 2")
}

func TestEveryTruncationIsAnError(t *testing.T) {
	for _, c := range compressions {
		whole := block(t, textSchema(1, c), goldenPairs)
		for n := 1; n < len(whole); n++ {
			if _, err := unblock(t, textSchema(1, c), whole[:n], 7); !errors.Is(err, shuffle.ErrCorrupt) {
				t.Fatalf("%v, %d of %d bytes: got %v", c, n, len(whole), err)
			}
		}
	}
}

func TestFalseLengthsAreRefused(t *testing.T) {
	frame := func(c Compression, raw int, stored []byte) []byte {
		schema := textSchema(1, c)
		format := schema.format().bytes()
		header := append(format[:], make([]byte, headerSize-formatSize)...)
		putLengths(header, raw, len(stored))
		return append(header, stored...)
	}
	refused := func(c Compression, b []byte) {
		t.Helper()
		_, err := unblock(t, textSchema(1, c), b, 1<<20)
		wantError(t, err, shuffle.ErrCorrupt, "")
	}
	for _, c := range []Compression{LZ4, Zstd} {
		zeros, err := c.compress(make([]byte, 0, 8<<20), make([]byte, 8<<20))
		must(t, err)
		refused(c, frame(c, maxFrameSize, zeros)) // unpacks to more than it says
		refused(c, frame(c, 8<<20, zeros))        // says more than a frame may hold
		zeros, err = c.compress(make([]byte, 0, 1000), make([]byte, 1000))
		must(t, err)
		refused(c, frame(c, 1002, zeros)) // unpacks to less
	}
	refused(Uncompressed, frame(Uncompressed, 0, nil))
	refused(Uncompressed, frame(Uncompressed, 4, []byte{0, 0}))
	refused(Uncompressed, frame(Uncompressed, 6, []byte{0xff, 0xff, 0xff, 0xff, 0x0f, 0})) // a key of 4 GiB

	d := newDecoder(new(Schema[int, int]).format(), nil)
	must(t, d.split([]byte{0x80, 0x80, 0x80, 0x80, 0x04, 0})) // promises 1 GiB
	must(t, d.split([]byte("but little comes")))
	if cap(d.partial) > 100 {
		t.Errorf("%d bytes were allocated on a promise", cap(d.partial))
	}
}

func TestCompressionShrinksOnlyWhatItCan(t *testing.T) {
	text := []pair{{"text", strings.Repeat("again and ", 500_000)}}
	noise := []pair{{"noise", string(testenv.Bytes(1, 3<<20))}, {"after", "it"}}
	for _, c := range []Compression{LZ4, Zstd} {
		for limit, list := range map[int][]pair{100_000: text, 3<<20 + 1000: noise} {
			b := block(t, textSchema(1, c), list)
			if got, err := unblock(t, textSchema(1, c), b, 1<<20); len(b) > limit || err != nil || !slices.Equal(got, list) {
				t.Errorf("%v of %s: %d bytes, read back with %v", c, list[0].Key, len(b), err)
			}
		}
	}
}

func TestParseCompression(t *testing.T) {
	for _, c := range compressions {
		if got, err := ParseCompression(strings.ToUpper(c.String())); got != c || err != nil {
			t.Errorf("%v: got %v, %v", c, got, err)
		}
	}
	_, err := ParseCompression("gzip")
	wantError(t, err, shuffle.ErrInvalid, "none, lz4 or zstd")
}

// FuzzBlock checks that how a block is cut into pieces never changes what is read.
func FuzzBlock(f *testing.F) {
	for _, c := range compressions {
		f.Add(block(f, textSchema(1, c), goldenPairs), uint8(c), uint8(3))
	}
	f.Fuzz(func(t *testing.T, b []byte, c, piece uint8) {
		schema := textSchema(1, compressions[int(c)%len(compressions)])
		whole, wholeErr := unblock(t, schema, b, len(b))
		cut, cutErr := unblock(t, schema, b, int(piece)+1)
		if !slices.Equal(whole, cut) || shuffle.KindOf(wholeErr) != shuffle.KindOf(cutErr) || shuffle.KindOf(wholeErr) == shuffle.ErrInternal {
			t.Errorf("whole: %d records and %v; in pieces: %d and %v", len(whole), wholeErr, len(cut), cutErr)
		}
	})
}
