package uploader_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
)

func TestOutputsOfEveryShapeArriveExactlyOnOneConnection(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		wide := make([]int64, shuffle.MaxPartitions)
		for p := 0; p < len(wide); p += 50 {
			wide[p] = int64(p % 7)
		}
		described := newSource(r, 10)
		described.index.Metadata = testenv.Bytes(1, shuffle.MaxMetadata)
		sources := []*source{
			newSource(r, 1),
			newSource(r, 0),
			newSource(r, 0, 0, 0),
			newSource(r, 0, piece, 0, piece-1, 3*piece+1, 5, 0),
			newSource(r, slices.Repeat([]int64{300}, 10000)...),
			newSource(r, wide...),
			described,
			newSourceAt(r, []shuffle.Extent{ // out of order, with gaps and an overlap
				{Offset: 2 * piece, Length: piece + 9}, {Offset: 7, Length: 100}, {Offset: 50}, {Offset: 107, Length: 3},
				{Offset: 0, Length: 40000}, {Offset: piece, Length: 1}, {Offset: 500, Length: 200000},
			}),
		}
		var total int64
		for i, s := range sources {
			must(r, r.upload(i, s))
			r.expectStored(i, s)
			total += s.size
		}
		if got := r.engine.Stats(); got.Accepted != 1 || got.Uploads.Done != int64(len(sources)) || got.Uploads.Bytes != total || got.Uploads.Active != 0 {
			r.Errorf("%d connections and %+v, for %d bytes", got.Accepted, got.Uploads, total)
		}
	})
}

func TestCountersTellZeroCopyFromCopy(t *testing.T) {
	onBothDrivers(t, func(r *rig) {
		r.start(engine.Options{})
		s := newSource(r, 3*piece, 100)
		must(r, r.upload(0, s))
		var spliced, sent int64
		if runtime.GOOS == "linux" {
			sent = s.size
			if !r.portable {
				spliced = s.size
			}
		}
		if got := r.stats(); got.SplicedBytes != spliced || got.CopiedBytes != s.size-spliced {
			r.Errorf("the server counts %+v", got)
		}
		if got := r.client.Stats(); got.SendfileBytes != sent || got.CopiedBytes != s.size-sent || got.Done != 1 {
			r.Errorf("the client counts %+v", got)
		}
		if disks := r.engine.Stats().Disks; len(disks) != 1 || disks[0].Name != r.store.Disk(demo.Output(0, 0)) || disks[0].Finished == 0 {
			r.Errorf("the writes did not go through the queue of the store's disk: %+v", disks)
		}
	})
}
