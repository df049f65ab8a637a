package blockstore

import (
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// What testdata/v1 holds. Every release must go on reading it: never write it again.
var goldenOutputs = []struct {
	id       shuffle.OutputID
	content  shuffle.ContentID
	metadata string
	blocks   []string
}{
	{shuffle.ID{App: "Word Count: é"}.Output(0, 0), 0x5100000000000001, "", []string{"one"}},
	{shuffle.ID{App: "orchard", Shuffle: 2}.Output(3, 0), 0x5100000000000002, "codec=none", []string{"apple", "", "pear plum"}},
	{shuffle.ID{App: "orchard", Shuffle: 2}.Output(10, 1<<40), 0x5100000000000003, "", []string{"", "", ""}},
	{shuffle.ID{App: "orchard", Shuffle: 11}.Output(0, 0), 0x5100000000000004, "", []string{"x", strings.Repeat("0123456789\n", 95_326)}},
	{shuffle.ID{App: strings.Repeat("ü", 34)}.Output(0, 0), 0x5100000000000005, "", []string{"long name"}},
}

// unpack restores the one large file, which has a block of two pieces.
func unpack(t *testing.T, path string) {
	packed, err := os.Open(path + ".gz")
	must(t, err)
	defer packed.Close()
	r, err := gzip.NewReader(packed)
	must(t, err)
	b, err := io.ReadAll(r)
	must(t, errors.Join(err, os.WriteFile(path, b, 0o666)))
}

func TestGoldenStore(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "v1"))))
	unpack(t, filepath.Join(dir, "orchard", "shuffle_11", "shuffle_11_0_0.data"))
	s, _ := quietStore(t, Options{Dirs: []string{dir}, TombstoneTTL: time.Hour}) // the copy made the tombstones new
	must(t, s.Sweep(t.Context()))
	infos, err := s.List(t.Context(), shuffle.Scope{}, shuffle.OutputID{}, 100)
	if err != nil || len(infos) != len(goldenOutputs) {
		t.Fatalf("listed %+v, %v", infos, err)
	}
	for i, want := range goldenOutputs {
		var blocks [][]byte
		for _, block := range want.blocks {
			blocks = append(blocks, []byte(block))
		}
		wantOutput(t, s, want.id, blocks)
		_, index, err := get(t.Context(), s, want.id)
		must(t, err)
		if info := infos[i]; info.ID != want.id || info.Content != want.content || info.Partitions != len(blocks) ||
			index.Content != want.content || string(index.Metadata) != want.metadata {
			t.Errorf("%v is listed as %+v, with content %v and metadata %q", want.id, info, index.Content, index.Metadata)
		}
	}
	wantOpenError(t, s, shuffle.ID{App: "orchard", Shuffle: 1}.Output(0, 0), shuffle.ErrRemoved)
	wantOpenError(t, s, shuffle.ID{App: "Old App", Shuffle: 9}.Output(0, 0), shuffle.ErrRemoved)
}
