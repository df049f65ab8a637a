package blockstore

import (
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

func streamingWriter(t *testing.T, s *Store, blocks [][]byte) *Writer {
	w, err := begun(t.Context(), s, sampleID, WriterOptions{MaxBytes: 2 << 20}, blocks)
	must(t, err)
	if spills := w.Metrics().Spills; spills != 0 {
		t.Fatalf("appends in order spilled %d times", spills)
	}
	return w
}

func TestWriterMayGoBackAfterAppendsInOrder(t *testing.T) {
	onEveryKind(t, Options{}, func(t *testing.T, s *Store) {
		blocks := blocksOf(1, 100, 0, 3*shuffle.PieceSize+1, shuffle.PieceSize, 7)
		w := streamingWriter(t, s, blocks)
		for p := range blocks {
			must(t, w.Append(p, []byte("more")))
			blocks[p] = slices.Concat(blocks[p], []byte("more"))
		}
		_, err := w.Commit(t.Context())
		must(t, err)
		wantOutput(t, s, sampleID, blocks)
		wantFiles(t, s, 2)
	})
}

func TestDamagedStreamFailsTheWriter(t *testing.T) {
	s := storeIn(t)
	for _, offset := range []int{0, 100, 2 << 20} {
		w := streamingWriter(t, s, blocksOf(1, 100, 3<<20))
		flipByte(t, w.data.file.file.OS.Name(), offset)
		wantKind(t, w.Append(0, []byte("x")), shuffle.ErrCorrupt)
		wantEmpty(t, s)
	}
}
