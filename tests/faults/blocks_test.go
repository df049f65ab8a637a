package faults

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"testing"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestAPromisedBlockThatIsNotThereIsAnError(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c, id := newCluster(t, server, sluice.Options{}), job.Output(0, 0)
		c.must(c.server.Register(c.ctx, job, 1, 3))
		commit, err := c.write(c.server, id, small, 0, small).Commit(c.ctx)
		c.must(err)
		_, err = c.server.Tracker().RemoveOutput(c.ctx, id, c.server.Location(), 0)
		c.must(err)
		commit.Status.Sizes[1], commit.Status.Epoch = shuffle.SizeOf(small), 0
		_, err = c.server.Tracker().Add(c.ctx, job, commit.Status)
		c.must(err)

		for _, node := range []*sluice.Node{c.reader, c.server} {
			c.everyWay(node, sluice.Range{End: 3}, sluice.ReadOptions{}, func(err error) {
				c.wantBlockError(err, shuffle.ErrCorrupt, id.Block(1), c.server)
			})
		}
		_, err = c.reader.Fetcher().Remove(c.ctx, c.server.Addr(), shuffle.OutputScope(id))
		c.must(err)
		c.everyWay(c.reader, sluice.Partition(2), sluice.ReadOptions{}, func(err error) {
			c.wantBlockError(err, shuffle.ErrLost, id.Block(2), c.server)
		})
	})
}

func TestTenRecordsAmongTwoMillionBlocksAllArrive(t *testing.T) {
	if testenv.Race {
		t.Skip("too slow under the race detector")
	}
	const maps, partitions = 1000, 2001
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		coarse := server.Engine.Portable
		if coarse {
			server.Registry.MaxBytes = 1 << 20
		}
		c := newCluster(t, server, sluice.Options{})
		c.must(c.server.Register(c.ctx, job, maps, partitions))
		for i := range maps {
			lengths := make([]int, partitions)
			if i%111 == 0 {
				lengths[i*2+i/999*2] = 1 // the first and the last partition among them
			}
			c.commit(c.server, job.Output(i, 0), lengths...)
		}
		if info, err := c.reader.Tracker().Describe(c.ctx, job); err != nil || info.Coarse != coarse {
			t.Fatalf("the shuffle is %+v, %v", info, err)
		}
		var blocks int64
		options := sluice.ReadOptions{OnFinish: func(m fetcher.Metrics) { blocks += m.TotalBlocks }}
		for p := 0; p < partitions; p += 29 {
			c.must(c.read(c.reader, sluice.Range{Start: p, End: p + 29}, options))
		}
		if blocks != 10 {
			t.Errorf("%d blocks arrived", blocks)
		}
	})
}

func TestAnEmptyPartitionEndsWithNoRequest(t *testing.T) {
	c := newCluster(t, sluice.Options{}, sluice.Options{})
	c.fill(c.server, 20, small, 0, small)
	c.everyWay(c.reader, sluice.Partition(1), sluice.ReadOptions{}, c.must)
	if asked := c.reader.Fetcher().Stats().Addresses; len(asked) > 0 || c.proxy.Connections() > 0 {
		t.Errorf("the reader turned to %+v", asked)
	}
}

func TestABlockLargerThanEveryLimitArrives(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Engine.MaxQueuedBytes, server.Engine.MaxIndexBytes, server.Engine.MaxOpenFiles, server.Engine.DiskWorkers = 1, 1, 1, 1
		c := newCluster(t, server, sluice.Options{
			Budget:  shuffle.NewBudget(piece),
			Fetcher: fetcher.Options{MaxBytesPerAddress: piece, MaxBlocksPerAddress: 1, MaxRequestsPerAddress: 1},
		})
		c.fill(c.server, 2, small, large, small)
		var readers sync.WaitGroup
		for range 2 {
			readers.Go(func() {
				c.everyWay(c.reader, sluice.Range{End: 3}, sluice.ReadOptions{}, func(err error) {
					if err != nil {
						t.Error(err)
					}
				})
			})
		}
		readers.Wait()
		if peak := c.reader.Fetcher().Stats().Addresses[0].PeakBytesInFlight; peak > piece {
			t.Errorf("%d bytes were in flight", peak)
		}
	})
}

// The block is a sparse file in which each piece starts with its own offset.
func TestABlockOf2600MBArrivesInBoundedMemory(t *testing.T) {
	if testing.Short() || testenv.Race || runtime.GOOS == "windows" {
		t.Skip("moves 5 GB out of sparse files")
	}
	const length = 2_600_000_000
	buf := make([]byte, piece)
	pieceAt := func(offset int64) []byte {
		binary.BigEndian.PutUint64(buf, uint64(offset)+1)
		return buf[:min(piece, length-offset)]
	}
	index := &shuffle.Index{Content: 1, Blocks: []shuffle.Extent{{Length: length}}}
	for offset := int64(0); offset < length; offset += piece {
		index.Checksums = append(index.Checksums, shuffle.Checksum(pieceAt(offset)))
	}
	dir := t.TempDir()

	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		server.Dirs = []string{dir}
		m, node := newModel(t), start(t, server)
		m.must(node.Register(m.ctx, job, 1, 1))
		m.must(node.Store().Import(m.ctx, job.Output(0, 0), index, func(file *os.File) error {
			err := errors.Join(file.Truncate(0), file.Truncate(length))
			for offset := int64(0); offset < length && err == nil; offset += piece {
				_, err = file.WriteAt(pieceAt(offset)[:8], offset)
			}
			return err
		}))
		_, err := node.Tracker().Add(m.ctx, job, shuffle.MapStatus{Location: node.Location(), Content: index.Content, Sizes: index.Sizes()})
		m.must(err)

		read, err := start(t, sluice.Options{Tracker: node.Addr()}).Read(m.ctx, job, sluice.Partition(0), sluice.ReadOptions{MaxBytes: 4 * piece})
		m.must(err)
		block, err := read.Next(m.ctx)
		m.must(err)
		before := liveHeap()
		for offset := int64(0); offset < length; offset += piece {
			got, err := block.Next(m.ctx)
			if m.must(err); !bytes.Equal(got, pieceAt(offset)) {
				t.Fatalf("the piece at %d is wrong", offset)
			}
			if offset%(1000*piece) == 0 && liveHeap() > before+16*piece {
				t.Fatalf("the heap has grown from %d bytes to %d", before, liveHeap())
			}
		}
		if _, err := block.Next(m.ctx); !errors.Is(err, io.EOF) {
			t.Errorf("after the last piece: %v", err)
		}
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestManySmallFetchesShareFewConnections(t *testing.T) {
	onBothDrivers(t, func(t *testing.T, server sluice.Options) {
		c := newCluster(t, server, sluice.Options{})
		c.fill(c.server, 2, 10, 20)
		var readers sync.WaitGroup
		each := 100
		if testing.Short() {
			each = 10
		}
		for range 200 {
			readers.Go(func() {
				for i := range each {
					if err := c.read(c.reader, sluice.Partition(i%2), sluice.ReadOptions{}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		readers.Wait()
		// Two for blocks, and one for the tracker.
		if accepted, reads := c.server.Engine().Stats().Accepted, c.reader.Fetcher().Stats().Reads; accepted > 3 || reads != int64(200*each) {
			t.Errorf("%d connections for %d reads", accepted, reads)
		}
	})
}

func TestAWrappedErrorStillNamesMapAndNode(t *testing.T) {
	c := newCluster(t, sluice.Options{Executor: "executor 7"}, sluice.Options{})
	c.fill(c.server, 4, small, small)
	c.proxy.SetTarget("")
	err := c.read(c.reader, sluice.Partition(1), sluice.ReadOptions{Maps: &sluice.Range{Start: 2, End: 3}})
	err = fmt.Errorf("stage: %w", errors.Join(errors.New("another"), fmt.Errorf("task: %w", err)))
	c.wantBlockError(err, shuffle.ErrLost, job.Output(2, 0).Block(1), c.server)
	if !errors.Is(err, shuffle.ErrUnavailable) || errors.Is(err, io.EOF) {
		t.Errorf("%v should match its cause, and never the end of a read", err)
	}
}
