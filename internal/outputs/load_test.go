package outputs

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/internal/testutil/testfiles"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// A pagedOpener reads one output's index whole or in parts, or fails with err.
type pagedOpener struct {
	output *testfiles.Output
	err    error
}

func (pagedOpener) Disk() string { return "" }

func (o pagedOpener) Open(context.Context) (*os.File, *shuffle.Index, error) {
	if o.err != nil {
		return nil, nil, o.err
	}
	file, err := os.Open(o.output.Path)
	return file, &o.output.Index, err
}

func (o pagedOpener) ReadIndex(_ context.Context, blocks, sums shuffle.Range) (*shuffle.Index, error) {
	index := &o.output.Index
	return &shuffle.Index{Blocks: index.Blocks[blocks.Start:blocks.End], Checksums: index.Checksums[sums.Start:sums.End]}, o.err
}

const (
	sparsePartitions = 20*pagePartitions + 7
	fewPages         = 12 << 10 // bytes of cache
)

// addSparse stores an output whose partitions are mostly empty, some for whole pages.
func addSparse(files *testfiles.Files, seed uint64) *testfiles.Output {
	rng, lengths := rand.New(rand.NewPCG(seed, 0)), make([]int, sparsePartitions)
	for range 30 {
		lengths[rng.IntN(len(lengths))] = 1 + rng.IntN(100)
	}
	return files.Add(shuffle.ID{App: "a"}.Output(0, 0), lengths...)
}

func wantOf(partitions shuffle.Range) *Want {
	return &Want{Key: Key{Owner: NativeOwner("a")}, Partitions: partitions}
}

// checkRange loads some partitions, and compares even the empty ones with the index.
func checkRange(t *testing.T, c *Cache, o *testfiles.Output, partitions shuffle.Range) {
	var table Table
	f, err := c.Load(t.Context(), wantOf(partitions), pagedOpener{output: o}, &table)
	if err != nil {
		t.Error(err)
		return
	}
	defer f.Release()
	for p := partitions.Start; p < partitions.End; p++ {
		if got := table.Block(p); got != o.Index.Blocks[p] || table.Content != o.Index.Content {
			t.Errorf("partition %d of content %v is %v, want %v", p, table.Content, got, o.Index.Blocks[p])
			return
		}
	}
}

func TestRangesOverManyPagesAreRightWhileThePagesAreEvicted(t *testing.T) {
	c, o := New(fewPages, 0), addSparse(testfiles.New(t), 1)
	checkRange(t, c, o, shuffle.Partition(0))
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 1))
			for range 200 {
				start := rng.IntN(sparsePartitions)
				checkRange(t, c, o, shuffle.Range{Start: start, End: min(start+1+rng.IntN(3*pagePartitions), sparsePartitions)})
				if stats := c.Stats(); stats.Bytes > fewPages {
					t.Errorf("%+v", stats)
				}
			}
		})
	}
	readers.Wait()
	c.Close()
	if stats := c.Stats(); stats.Bytes != 0 || stats.Files != 0 || c.indexes.pageBytes != 0 {
		t.Errorf("after closing: %+v, and %d bytes of pages", stats, c.indexes.pageBytes)
	}
}

func TestAnIndexReplacedBetweenPageReadsIsNeverMixedWithTheOld(t *testing.T) {
	c, files := New(fewPages, 0), testfiles.New(t)
	defer c.Close()
	checkRange(t, c, addSparse(files, 1), shuffle.Partition(0))
	checkRange(t, c, addSparse(files, 2), shuffle.Range{End: sparsePartitions}) // the old file still exists
}

func TestAReadThatIsCancelledOrShortOfDescriptorsKeepsTheIndex(t *testing.T) {
	o, last := addSparse(testfiles.New(t), 1), shuffle.Partition(sparsePartitions-1)
	for _, failure := range []error{context.Canceled, syscall.EMFILE} {
		c := New(fewPages, 0)
		checkRange(t, c, o, shuffle.Partition(0))
		ctx, cancel := context.WithCancel(testenv.Context(t))
		if errors.Is(failure, context.Canceled) {
			cancel()
		}
		_, err := c.Load(ctx, wantOf(last), pagedOpener{o, failure}, new(Table))
		cancel()
		if indexes := c.Stats().Indexes; err == nil || indexes != 1 {
			t.Errorf("%v: got %v, and %d indexes are left", failure, err, indexes)
		}
		checkRange(t, c, o, last)
		c.Close()
	}
}
