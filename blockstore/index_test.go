package blockstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

var sampleIndex = &shuffle.Index{
	Content:   0x0102030405060708,
	Blocks:    []shuffle.Extent{{Offset: 0, Length: 9}, {Offset: 9, Length: 0}},
	Checksums: []uint32{shuffle.Checksum([]byte("123456789"))},
	Metadata:  []byte("hi"),
}

// The example of docs/storage.md.
const sampleIndexHex = `
	0000000000000000 0000000000000009
	0000000000000009 0000000000000000
	e3069283
	6869
	534c554943454958 00000001 00000002 00000001 00000002
	0000000000000009 0102030405060708 7faee8c8`

func sampleIndexBytes(tb testing.TB) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(sampleIndexHex), ""))
	must(tb, err)
	return b
}

// resealed returns b with a right checksum at its end.
func resealed(b []byte) []byte {
	body := slices.Clone(b[:max(len(b)-4, 0)])
	return binary.BigEndian.AppendUint32(body, shuffle.Checksum(body))
}

func TestIndexBytes(t *testing.T) {
	want := sampleIndexBytes(t)
	if got := appendIndex(nil, sampleIndex); !bytes.Equal(got, want) || indexSize(sampleIndex) != len(want) {
		t.Fatalf("encoded as %x", got)
	}
	got, err := ParseIndex(want)
	if clear(want); err != nil || !reflect.DeepEqual(got, sampleIndex) {
		t.Fatalf("decoded as %+v, %v", got, err)
	}
}

func TestEveryDamagedIndexIsRefused(t *testing.T) {
	good := sampleIndexBytes(t)
	refused := func(b []byte, kind shuffle.Kind) {
		t.Helper()
		_, err := ParseIndex(b)
		wantKind(t, err, kind)
	}
	for i := range good {
		refused(good[:i], shuffle.ErrCorrupt)
		refused(good[i+1:], shuffle.ErrCorrupt)
		for bit := range 8 {
			b := slices.Clone(good)
			b[i] ^= 1 << bit
			refused(b, shuffle.ErrCorrupt)
		}
	}
	changed := func(offset int, to ...byte) []byte {
		b := slices.Clone(good)
		copy(b[offset:], to)
		return resealed(b)
	}
	footer := len(good) - footerSize
	refused(changed(footer+11, 2), shuffle.ErrUnsupported)
	for _, offset := range []int{0, 8, 15, 31, footer + 12, footer + 16, footer + 20, footer + 24, footer + 31} {
		refused(changed(offset, 0xff), shuffle.ErrCorrupt)
	}
	refused(changed(footer+32, make([]byte, 8)...), shuffle.ErrCorrupt)
}

func FuzzParseIndex(f *testing.F) {
	f.Add(sampleIndexBytes(f))
	f.Add(appendIndex(nil, &shuffle.Index{Content: 1, Blocks: make([]shuffle.Extent, 1)}))
	f.Add(appendIndex(nil, &shuffle.Index{Content: 1, Blocks: []shuffle.Extent{{Offset: 7, Length: 2<<20 + 1}}, Checksums: []uint32{1, 2, 3}}))
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, b := range [][]byte{raw, resealed(raw)} { // the second gets past the checksum
			x, err := ParseIndex(b)
			if err != nil {
				if !errors.Is(err, shuffle.ErrCorrupt) && !errors.Is(err, shuffle.ErrUnsupported) {
					t.Fatal(err)
				}
				continue
			}
			must(t, errors.Join(x.Validate(), checkSize(x)))
			if again := appendIndex(nil, x); !bytes.Equal(again, b) {
				t.Fatalf("%x encodes back as %x", b, again)
			}
		}
	})
}

type failingReader struct{}

func (failingReader) ReadAt([]byte, int64) (int, error) { return 0, os.ErrDeadlineExceeded }

func TestVerifyNamesDamagedPartitions(t *testing.T) {
	s, ctx := storeIn(t), t.Context()
	blocks := blocksOf(1, 10, 0, 2*shuffle.PieceSize+5, 10, 10)
	put(t, s, sampleID, blocks)
	_, index, err := get(ctx, s, sampleID)
	must(t, err)
	data := bytes.Join(blocks, nil)
	check := func(data []byte, index *shuffle.Index, want ...int) {
		t.Helper()
		if got, err := Verify(ctx, bytes.NewReader(data), index); err != nil || !slices.Equal(got, want) {
			t.Fatalf("damaged: %v, %v; want %v", got, err, want)
		}
	}
	check(data, index)
	data[10+shuffle.PieceSize]++
	check(data, index, 2)
	check(data[:len(data)-1], index, 2, 4)
	check(data[:len(data)-11], &shuffle.Index{Blocks: index.Blocks}, 3, 4)

	_, err = Verify(ctx, failingReader{}, index)
	wantKind(t, err, shuffle.ErrIO)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := Verify(cancelled, bytes.NewReader(data), index); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
