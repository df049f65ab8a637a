package faults

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/blockstore"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// countedStore counts the indexes that are read whole.
type countedStore struct {
	*blockstore.Store
	opens atomic.Int64
}

func (s *countedStore) Open(ctx context.Context, id shuffle.OutputID) (*os.File, *shuffle.Index, error) {
	s.opens.Add(1)
	return s.Store.Open(ctx, id)
}

func newCountedStore(t *testing.T, dirs []string) *countedStore {
	store, err := blockstore.Open(t.Context(), blockstore.Options{Dirs: dirs})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return &countedStore{Store: store}
}

// sparse returns the lengths of blocks of which every step-th has bytes.
func sparse(partitions, step int) []int {
	lengths := make([]int, partitions)
	for p := 0; p < partitions; p += step {
		lengths[p] = 16
	}
	return lengths
}

func TestAnIndexTooLargeToCacheIsReadWholeOnce(t *testing.T) {
	const maps, reads = 16, 20
	partitions := shuffle.MaxPartitions
	server := sluice.Options{Dirs: []string{t.TempDir(), t.TempDir()}}
	if testing.Short() || testenv.Race {
		partitions, server.Engine.MaxIndexBytes = 50_000, piece
	}
	served, local := newCountedStore(t, server.Dirs), newCountedStore(t, server.Dirs)
	server.Engine.Resolver, server.Fetcher.Local = served, local
	c, step := newCluster(t, server, sluice.Options{}), partitions/reads
	c.fill(c.server, maps, sparse(partitions, step)...)
	read := func(i int) (opens [2]int64) {
		c.must(c.read(c.reader, sluice.Partition(i*step), sluice.ReadOptions{}))
		c.must(c.read(c.server, sluice.Partition(i*step), sluice.ReadOptions{}))
		return [2]int64{served.opens.Load(), local.opens.Load()}
	}
	// On a busy machine the first read may be told "busy", and ask for an index twice.
	first := read(0)
	for i := 1; i < reads; i++ {
		if opens := read(i); opens != first {
			t.Fatalf("%v whole indexes were read after read %d, and %v after the first", opens, i, first)
		}
	}
	if cache := c.server.Engine().Stats().Cache; min(first[0], first[1]) < maps || max(first[0], first[1]) > 2*maps || cache.Bytes > cache.MaxBytes {
		t.Errorf("%v whole indexes were read for %d maps; %+v", first, maps, cache)
	}
}

// openOnly hides all but Open of a resolver.
type openOnly struct{ shuffle.Resolver }

func TestAPageThatIsReadAgainIsCheckedAgain(t *testing.T) {
	const maps, partitions, step = 4, 20_000, 1000
	for _, paged := range []bool{true, false} {
		server := sluice.Options{Dirs: []string{t.TempDir()}}
		server.Engine.MaxIndexBytes = 40 << 10
		if !paged {
			server.Engine.Resolver = openOnly{newCountedStore(t, server.Dirs)}
		}
		c, id := newCluster(t, server, sluice.Options{}), job.Output(0, 0)
		c.fill(c.server, maps, sparse(partitions, step)...)
		for p := 0; p < partitions; p += step {
			c.must(c.read(c.reader, sluice.Partition(p), sluice.ReadOptions{}))
		}
		c.must(c.read(c.reader, sluice.Range{Start: 5 * step, End: partitions}, sluice.ReadOptions{}))

		// The entry of partition 0 now points at the bytes of another block.
		index := strings.TrimSuffix(c.dataFile(c.server, id), ".data") + ".index"
		file, err := os.OpenFile(index, os.O_WRONLY, 0)
		c.must(err)
		_, err = file.WriteAt([]byte{16}, 7)
		c.must(errors.Join(err, file.Close()))
		err = c.read(c.reader, sluice.Partition(0), sluice.ReadOptions{})
		if c.wantBlockError(err, shuffle.ErrCorrupt, id.Block(0), c.server); !strings.Contains(err.Error(), "index fails its checksum") {
			t.Errorf("got %v", err)
		}
	}
}
