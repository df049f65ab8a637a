package metrics

import (
	"testing"

	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestStoreCountsWrites(t *testing.T) {
	store, err := blockstore.Open(t.Context(), blockstore.Options{Dirs: []string{t.TempDir()}, Private: true, MemoryBytes: 1 << 20})
	must(t, err)
	defer store.Close()
	for m, size := range []int{100, 200, 10_000} {
		w, err := store.Create(t.Context(), shuffle.ID{App: "app"}.Output(m, 0), blockstore.WriterOptions{Partitions: 1, MaxBytes: 8 << 10})
		must(t, err)
		must(t, w.Append(0, make([]byte, size)))
		_, err = w.Commit(t.Context())
		must(t, err)
	}
	scrape(t, registryOf(NewStoreCollector(store, Options{}))).want(t, series{
		"store_written_bytes_total": 10_300, "store_spills_total": 1, "store_commits_total": 3, "store_aborts_total": 0,
		"store_memory_commits_total": 2, "store_memory_outputs": 2, "store_memory_limit_bytes": 1 << 20,
	})
}
