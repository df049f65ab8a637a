//go:build !poll_opt

package engine_test

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

// sendEqualBlocks has a slow client fetch blocks of one size, and returns their paths.
func sendEqualBlocks(t *testing.T) engine.Sent {
	const size, maps, repeats = 40 << 10, 10, 20
	r := newBatchRig(t)
	spans, blocks := r.addMaps(slices.Repeat([]int{size}, maps)...)
	r.start(engine.Options{})
	c := r.connect()
	c.fetch(spans...)
	c.expectAll(maps, blocks)
	c = r.connectSlow()
	c.fetch(slices.Repeat(spans, repeats)...)
	r.awaitFullSocket()
	c.expectAll(maps*repeats, blocks)
	total := engine.Traffic{Blocks: maps * (repeats + 1), Bytes: size * maps * (repeats + 1)}
	testenv.Until(t, "all is counted", func() bool { return r.engine.Stats().Sent.Total() == total })
	return r.engine.Stats().Sent
}

func TestBatchesSurviveTheLossOfSpliceAndThenOfSendfile(t *testing.T) {
	if !inChild(t, nil) {
		return
	}
	if sent := sendEqualBlocks(t); sent.Splice.Bytes == 0 {
		t.Errorf("with both: %+v", sent)
	}
	forbid(t, unix.SYS_SPLICE)
	if sent := sendEqualBlocks(t); sent.Sendfile != sent.Total() {
		t.Errorf("without splice: %+v", sent)
	}
	forbid(t, unix.SYS_SENDFILE)
	if sent := sendEqualBlocks(t); sent.Copy != sent.Total() {
		t.Errorf("without either: %+v", sent)
	}
}

func TestABlockIsCountedOnThePathOfItsBytes(t *testing.T) {
	const size = 40 << 10
	r := newBatchRig(t)
	spans, blocks := r.addMaps(size, size)
	r.start(engine.Options{})
	c := r.connect()
	for _, n := range []int{1, 2, 2, 1, 2} { // one goes by sendfile, and two through the pipe
		c.fetch(spans[:n]...)
		c.expectAll(n, blocks)
	}
	testenv.Until(t, "all is counted", func() bool { return r.engine.Stats().Sent.Total() == engine.Traffic{Blocks: 8, Bytes: 8 * size} })
	if sent := r.engine.Stats().Sent; sent.Splice.Blocks*size != sent.Splice.Bytes || sent.Sendfile.Blocks*size != sent.Sendfile.Bytes {
		t.Errorf("%+v", sent)
	}
}

func TestAClientThatDoesNotReadHoldsFewFilesOpen(t *testing.T) {
	// Each request begins with a block that is sent from its file, and then has tiny ones.
	const maps, requests = 400, 60
	lengths := slices.Repeat([]int{100}, maps)
	lengths[0] = 40 << 10
	for name, test := range map[string]struct{ maxOpen, most int }{"past the limit": {4, 10}, "once kept": {maps, 130}} {
		t.Run(name, func(t *testing.T) {
			r := newBatchRig(t)
			if !testenv.LoopsRead(t, r.Dir) {
				t.Skip("this file system does not tell what is in memory")
			}
			spans, blocks := r.addMaps(lengths...)
			r.start(engine.Options{MaxOpenFiles: test.maxOpen})
			c := r.connectSlow()
			c.fetch(spans...)
			c.expectAll(maps, blocks)
			for range requests {
				c.fetch(spans...)
			}
			r.awaitFullSocket()
			r.engine.Forget(shuffle.ShuffleScope(id)) // so that only the connection holds files
			testenv.Until(t, "few files are open", func() bool { return r.engine.Stats().Cache.Files <= int64(test.most) })
			for range requests * maps {
				if a := c.next(); a.err != nil || !slices.Equal(a.payload, blocks[a.Span]) {
					t.Fatalf("span %d: %v", a.Span, a.err)
				}
			}
		})
	}
}

func TestBytesEvictedWhileAClientStallsAreReadByAWorker(t *testing.T) {
	r := newBatchRig(t)
	skipUnlessOnDisk(t, r.Dir)
	o := r.Add(id.Output(0, 0), piece)
	r.start(engine.Options{})
	c := r.connectSlow()
	// The page cache may hold a written file in units too large to evict in part.
	evict(t, o.Path)
	c.fetch(spanOf(o, 0, 0))
	r.awaitFullSocket()
	before := r.engine.Stats()
	if before.Sent.Total().Bytes > piece*7/8 {
		t.Skip("the sockets took nearly all of the block")
	}
	evict(t, o.Path)
	time.Sleep(300 * time.Millisecond) // the stall
	c.expect(o.Blocks[0])
	testenv.Until(t, "the workers have ended", func() bool { return r.engine.Stats().Disks[0].Workers == 0 })
	if r.engine.Stats().Disks[0].Finished == before.Disks[0].Finished {
		t.Error("the event loop read them")
	}
}

func TestALoopWithoutConnectionsHoldsNoPipe(t *testing.T) {
	r := newBatchRig(t)
	spans, blocks := r.addMaps(40<<10, 40<<10)
	r.start(engine.Options{Loops: 1})
	before := testenv.Descriptors(t)
	c := r.connect()
	for range 2 {
		c.fetch(spans...)
		c.expectAll(len(spans), blocks)
	}
	must(t, c.conn.Close())
	r.engine.Forget(shuffle.ShuffleScope(id))
	testenv.Until(t, "the descriptors are closed", func() bool { return testenv.Descriptors(t) <= before })
}
