package blockstore

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func filling(b []byte) func(*os.File) error {
	return func(f *os.File) error {
		_, err := f.Write(b)
		return err
	}
}

func TestImportKeepsTheIndex(t *testing.T) {
	from, to, ctx := storeIn(t), storeIn(t), t.Context()
	blocks := blocksOf(1, 10, 0, shuffle.PieceSize+1)
	w, err := begun(ctx, from, sampleID, WriterOptions{}, blocks)
	must(t, errors.Join(err, w.SetMetadata([]byte("schema"))))
	_, err = w.Commit(ctx)
	must(t, err)
	_, index, err := get(ctx, from, sampleID)
	must(t, err)
	fill := filling(bytes.Join(blocks, nil))

	must(t, to.Import(ctx, sampleID, index, fill))
	if _, copied, err := get(ctx, to, sampleID); err != nil || !reflect.DeepEqual(copied, index) {
		t.Fatalf("the copy has index %+v, %v; want %+v", copied, err, index)
	}
	must(t, to.Import(ctx, sampleID, index, func(*os.File) error { return errors.New("a second copy was made") }))

	other := *index
	other.Content++
	wantKind(t, to.Import(ctx, sampleID, &other, fill), shuffle.ErrExists)

	flipByte(t, pathOf(to, sampleID, dataSuffix), 20)
	must(t, to.Import(ctx, sampleID, index, fill))
	wantOutput(t, to, sampleID, blocks)
	wantFiles(t, to, 2)
}

func TestImportCompletesAForeignIndex(t *testing.T) {
	s := storeIn(t)
	index := &shuffle.Index{Blocks: []shuffle.Extent{{Offset: 4, Length: 2}, {Offset: 0, Length: 3}}}
	must(t, s.Import(t.Context(), sampleID, index, filling([]byte("abc-de"))))
	data, got, err := s.Open(t.Context(), sampleID)
	must(t, errors.Join(err, data.Close()))
	want := []uint32{shuffle.Checksum([]byte("de")), shuffle.Checksum([]byte("abc"))}
	if got.Content == 0 || !reflect.DeepEqual(got.Checksums, want) || index.Content != 0 || index.Checksums != nil {
		t.Fatalf("stored %+v from %+v", got, index)
	}
}

func TestFailedImportLeavesNothing(t *testing.T) {
	s, ctx := storeIn(t), t.Context()
	index := &shuffle.Index{Content: 1, Blocks: []shuffle.Extent{{Length: 5}}, Checksums: []uint32{1}}
	wantKind(t, s.Import(ctx, sampleID, nil, filling(nil)), shuffle.ErrInvalid)
	wantKind(t, s.Import(ctx, sampleID, index, nil), shuffle.ErrInvalid)
	wantKind(t, s.Import(ctx, sampleID, &shuffle.Index{Blocks: []shuffle.Extent{{Length: 1 << 50}}}, filling(nil)), shuffle.ErrLimit)
	wantKind(t, s.Import(ctx, sampleID, index, filling([]byte("four"))), shuffle.ErrCorrupt)
	wantKind(t, s.Import(ctx, sampleID, index, func(*os.File) error { return shuffle.ErrIO.Errorf("of another node") }), shuffle.ErrIO)
	wantKind(t, s.Import(ctx, sampleID, index, func(f *os.File) error {
		remove(t, s, shuffle.ShuffleScope(sample), 0)
		return filling([]byte("fifth"))(f)
	}), shuffle.ErrRemoved)
	wantFiles(t, s, 0)
	must(t, s.Disks()[0].Err)
}
