package blockstore

import (
	"testing"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// shortShuffle writes four outputs of four blocks, finds each as a server would,
// and removes them.
func shortShuffle(tb testing.TB, s *Store, n int, blocks [][]byte) {
	id := shuffle.ID{App: "app", Shuffle: n}
	for m := range 4 {
		put(tb, s, id.Output(m, 0), blocks)
		if s.InMemory(id.Output(m, 0)) == nil {
			file, _, err := s.Open(tb.Context(), id.Output(m, 0))
			must(tb, err)
			must(tb, file.Close())
		}
	}
	remove(tb, s, shuffle.ShuffleScope(id), 4)
}

func BenchmarkShortShuffle(b *testing.B) {
	for name, opts := range map[string]Options{
		"SharedDisk":    {},
		"SharedMemory":  {MemoryBytes: 1 << 20},
		"PrivateDisk":   {Private: true},
		"PrivateMemory": {Private: true, MemoryBytes: 1 << 20},
	} {
		b.Run(name, func(b *testing.B) {
			opts.Dirs = tempDirs(b, 1)
			s, err := open(b.Context(), opts, nil)
			must(b, err)
			defer s.Close()
			blocks := blocksOf(1, 1024, 1024, 1024, 1024)
			b.ReportAllocs()
			for n := 0; b.Loop(); n++ {
				shortShuffle(b, s, n, blocks)
			}
		})
	}
}
