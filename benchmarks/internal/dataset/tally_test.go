package dataset

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestTallyCatchesWrongBytes(t *testing.T) {
	store, err := blockstore.Open(t.Context(), blockstore.Options{Dirs: []string{t.TempDir()}})
	testenv.Must(t, err)
	defer store.Close()
	plain := t.TempDir()
	set, err := Write(t.Context(), store, plain, shuffle.ID{App: App, Shuffle: 1}, Shape{Maps: 2, Partitions: 3, Size: 100})
	testenv.Must(t, err)
	block := func(m, p int) []byte {
		data, err := os.ReadFile(Path(plain, 1, m))
		testenv.Must(t, err)
		return data[set.Offset(p):set.Offset(p+1)]
	}
	good := slices.Concat(block(0, 1), block(1, 1))
	flipped := bytes.Clone(good)
	flipped[150] ^= 1

	for _, c := range []struct {
		name     string
		bytes    []byte
		thorough bool
		want     string
	}{
		{"good", good, true, ""},
		{"flipped", flipped, true, "bench/1/1.0/1 fails its checksum"},
		{"short", good[:199], false, "has 99 bytes"},
		{"long", slices.Concat(good, []byte{0}), false, "past its last block"},
		{"swapped", slices.Concat(block(1, 1), block(0, 1)), false, "another block's name"},
		{"other partition", slices.Concat(block(0, 1), block(1, 2)), false, "another block's name"},
	} {
		tally := set.NewTally(c.thorough)
		tally.Reset(1)
		for part := range slices.Chunk(c.bytes, 7) {
			_, err = tally.Write(part)
		}
		if err == nil {
			err = tally.Check()
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v; want %q", c.name, err, c.want)
		}
	}
}
