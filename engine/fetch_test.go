package engine_test

import (
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

func TestEachSizeTakesItsPath(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 512, piece/2, 0, piece+10)
		r.start(engine.Options{})
		c := r.connect()
		for p, want := range [][]byte{o.Blocks[0], o.Blocks[1], nil, o.Blocks[3][:piece]} {
			c.fetch(spanOf(o, p, 0))
			if a := c.expect(want); a.Blocks[0] != (wire.Block{Length: int64(len(o.Blocks[p])), Checksum: shuffle.Checksum(want)}) {
				r.Errorf("partition %d: %+v", p, a.Data)
			}
		}
		c.fetch(spanOf(o, 3, 1))
		c.expect(o.Blocks[3][piece:])
		c.fetch(spanOf(o, 3, 2))
		c.expect(nil)

		total := engine.Traffic{Blocks: 3, Bytes: 522 + piece*3/2}
		testenv.Until(r, "the counters settle", func() bool { return r.engine.Stats().Sent.Total() == total })
		stats := r.engine.Stats()
		if r.portable && stats.Sent.Copy != total || !r.portable && hasLoops && (stats.Sent.Gather.Bytes != 522 || stats.Sent.Sendfile.Bytes != piece*3/2) {
			r.Errorf("%+v", stats.Sent)
		}
		testenv.Until(r, "the app is counted", func() bool {
			stats := r.engine.Stats()
			return slices.Equal(stats.Apps, []engine.Use{{Name: "test", Traffic: total}}) && slices.Equal(stats.Clients, []engine.Use{{Name: "127.0.0.1", Traffic: total}})
		})
	})
}

func TestASpanNeverGetsMoreThanItsCap(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100, 0, 200, 300, 2*piece)
		r.start(engine.Options{})
		c := r.connect()
		for _, test := range []struct{ limit, blocks, next int }{{0, 0, 100}, {99, 0, 100}, {100, 2, 200}, {599, 3, 300}, {piece, 4, 2 * piece}} {
			c.fetch(wire.Span{Count: 5, Cap: test.limit})
			if a := c.expect(slices.Concat(o.Blocks[:test.blocks]...)); len(a.Blocks) != test.blocks || a.Next != int64(test.next) || a.Content != o.Index.Content {
				r.Errorf("cap %d: %+v", test.limit, a.Data)
			}
		}
	})
}

func TestOneSpansFailureSparesItsNeighbours(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		o := r.Add(id.Output(0, 0), 100)
		r.start(engine.Options{})
		c, stale := r.connect(), spanOf(o, 0, 0)
		stale.Content++
		c.fetch(wire.Span{Map: 9, Count: 1}, spanOf(o, 0, 0), spanOf(o, 1, 0), stale)
		got := make([]shuffle.Kind, 4)
		for range got {
			a := c.next()
			got[a.Span] = shuffle.KindOf(a.err)
		}
		if want := []shuffle.Kind{shuffle.ErrLost, 0, shuffle.ErrInvalid, shuffle.ErrLost}; !slices.Equal(got, want) || r.engine.Stats().Errors[shuffle.ErrLost] != 2 {
			r.Errorf("got %v; counted %v", got, r.engine.Stats().Errors)
		}
	})
}

func TestANameWrittenAgainIsNeverServedFromTheCache(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		r.start(engine.Options{})
		c := r.connect()
		for round := range 6 {
			o := r.Add(id.Output(0, 0), 100)
			span := spanOf(o, 0, 0)
			span.Content *= shuffle.ContentID(round % 2)
			c.fetch(span)
			c.expect(o.Blocks[0])
			r.engine.Forget(shuffle.AppScope("another"))
			if os.Remove(o.Path) != nil {
				r.engine.Forget(shuffle.ShuffleScope(id)) // Windows keeps open files
			}
		}
	})
}

func TestAFileThatShrinksIsAnErrorOrAClose(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		r.start(engine.Options{})
		for m, size := range []int{1000, piece} {
			o, c := r.Add(id.Output(m, 0), 10, size), r.connect()
			c.fetch(spanOf(o, 0, 0))
			c.expect(o.Blocks[0])
			must(r, os.Truncate(o.Path, int64(size)))
			c.fetch(spanOf(o, 1, 0))
			if err := c.next().err; !errors.Is(err, shuffle.ErrCorrupt) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, io.EOF) {
				r.Errorf("got %v", err)
			}
			c = r.connect()
			c.fetch(spanOf(o, 1, 0))
			c.expectError(shuffle.ErrCorrupt)
		}
	})
}

func TestMoreOutputsThanTheCachesHold(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		const maps, maxBytes = 300, 100 << 10
		var spans []wire.Span
		var want [][]byte
		for m := range maps {
			o := r.Add(id.Output(m, 0), 100+m%2*20000)
			spans, want = append(spans, spanOf(o, 0, 0)), append(want, o.Blocks[0])
		}
		r.start(engine.Options{MaxOpenFiles: 8, MaxIndexBytes: maxBytes})
		c := r.connect()
		for _, n := range []int{50, 50, maps, maps} {
			c.fetch(spans[:n]...)
			for range n {
				if a := c.next(); a.err != nil || !slices.Equal(a.payload, want[a.Span]) {
					r.Fatalf("span %d: %v", a.Span, a.err)
				}
			}
		}
		testenv.Until(r, "files are closed", func() bool { return r.engine.Stats().Cache.Files <= 8 })
		if cache := r.engine.Stats().Cache; cache.Bytes > maxBytes || cache.Indexes < 50 || cache.Loads <= maps {
			r.Errorf("%+v", cache)
		}
		testenv.Until(r, "idle files are closed too", func() bool { return r.engine.Stats().Cache.Files == 0 })
	})
}

func TestAHungDiskStallsOnlyItsOwnBlocks(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		sick, well := r.Add(id.Output(0, 0), 10), r.Add(id.Output(1, 0), 10)
		sick.Disk = "sick"
		_, release := r.hold(0)
		r.start(engine.Options{DiskWorkers: 2})
		c := r.connect()
		c.fetch(append(slices.Repeat([]wire.Span{spanOf(sick, 0, 0)}, 200), spanOf(well, 0, 0))...)
		c.expect(well.Blocks[0])
		for range 200 {
			c.expectError(shuffle.ErrBusy)
		}
		if disks := r.engine.Stats().Disks; len(disks) != 2 || disks[0].Stuck || !disks[1].Stuck {
			r.Errorf("%+v", disks)
		}
		release()
		testenv.Until(r, "the disk recovers", func() bool { return r.engine.Stats().Disks[1].Workers == 0 })
		c.fetch(spanOf(sick, 0, 0))
		c.expect(sick.Blocks[0])
	})
}

func TestOneHungFileIsBusyThoughItsDiskAnswersOthers(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		sick := r.Add(id.Output(0, 0), 10)
		reached, _ := r.hold(0)
		r.start(engine.Options{})
		c := r.connect()
		c.fetch(spanOf(sick, 0, 0))
		<-reached
		for r.ctx.Err() == nil { // a missing output goes to the disk every time
			c.fetch(wire.Span{Map: 9, Count: 1})
			if a := c.next(); a.ID == 1 {
				if !errors.Is(a.err, shuffle.ErrBusy) {
					r.Errorf("got %v", a.err)
				}
				return
			}
		}
		r.Error("the hung request was never answered")
	})
}

func TestWorkForAClosedConnectionReachesNoOther(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		secret, own := r.Add(id.Output(0, 0), 100), r.Add(id.Output(1, 0), 100)
		reached, release := r.hold(0)
		r.start(engine.Options{Loops: 1})
		old := r.connect()
		old.fetch(spanOf(secret, 0, 0))
		<-reached
		must(r, old.conn.Close())
		testenv.Until(r, "it is closed", func() bool { return r.engine.Stats().Connections == 0 })
		c := r.connect()
		release()
		testenv.Until(r, "the work is done", func() bool { return r.engine.Stats().Disks[0].Workers == 0 })
		c.fetch(spanOf(own, 0, 0))
		c.expect(own.Blocks[0])
	})
}

func TestAClientThatDoesNotReadHoldsLittleAndLosesNothing(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		const spans = 8000
		o := r.Add(id.Output(0, 0), 8000)
		r.start(engine.Options{Loops: 1})
		greedy, modest := r.connect(), r.connect()
		modest.fetch(spanOf(o, 0, 0))
		modest.expect(o.Blocks[0])
		greedy.fetch(slices.Repeat([]wire.Span{spanOf(o, 0, 0)}, spans)...)
		testenv.Until(r, "answers back up", func() bool { return r.engine.Stats().QueuedBytes > 0 })
		for range 50 {
			modest.fetch(spanOf(o, 0, 0))
			modest.expect(o.Blocks[0])
		}
		if stats := r.engine.Stats(); stats.Sent.Total().Blocks >= spans || hasLoops && testenv.LoopsRead(r, r.Dir) && stats.QueuedBytes > 1<<20 {
			r.Errorf("%d bytes are queued, and %d blocks were produced", stats.QueuedBytes, stats.Sent.Total().Blocks)
		}
		for range spans {
			greedy.expect(o.Blocks[0])
		}
		testenv.Until(r, "idle connections hold nothing", func() bool { return r.engine.Stats().QueuedBytes == 0 })
	})
}
