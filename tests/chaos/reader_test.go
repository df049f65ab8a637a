//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/sluice-shuffle/sluice"
	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/tracker"
)

// A query is one read, and what it is checked against.
type query struct {
	*model
	node             *sluice.Node
	rng              *rand.Rand
	maps, partitions shuffle.Range
	options          sluice.ReadOptions
	stranger         *fetcher.Fetcher // one of the crowd
	found            *tracker.Result  // of an earlier lookup, to use again
	file             *os.File
}

var ways = []struct {
	name string
	read func(*query, context.Context) error
}{
	{"arrival order", (*query).blocks},
	{"map order", func(q *query, ctx context.Context) error { q.options.InOrder = true; return q.blocks(ctx) }},
	{"streams", (*query).streams},
	{"into a file", (*query).intoFile},
	{"fetcher alone", (*query).alone},
}

func someOf(rng *rand.Rand, count, most int) shuffle.Range {
	n := 1 + rng.IntN(most)
	start := rng.IntN(count - n + 1)
	return shuffle.Range{Start: start, End: start + n}
}

// read makes random reads until the run ends. The readers of the crowd go round
// its fetchers, and so keep its connections open.
func (r *run) read(n int, crowd bool) {
	rng := r.random(readerStream, n)
	file, err := os.CreateTemp(r.scratch, "reader")
	if err != nil {
		r.fail("%v", err)
		return
	}
	defer file.Close()
	budget := shuffle.NewBudget(3 * shuffle.PieceSize)
	for r.going() {
		m := r.slots[rng.IntN(len(r.slots))].Load()
		if m == nil {
			r.pause(10 * time.Millisecond)
			continue
		}
		q := &query{model: m, node: r.nodes[n%len(r.nodes)], rng: rng, file: file, maps: shuffle.Range{End: mapCount}}
		way, reads := ways[len(ways)-1], 16
		if q.partitions = someOf(rng, partitionCount, 1); !crowd {
			way, reads, q.partitions = ways[rng.IntN(len(ways))], 1, someOf(rng, partitionCount, 4)
			q.options.ReportLost = m.lossy && rng.IntN(50) == 0
			switch rng.IntN(6) {
			case 0:
				q.options.MaxBytes = shuffle.PieceSize
			case 1:
				q.options.MaxBytes = shuffle.PieceSize + rng.Int64N(2*shuffle.PieceSize)
			case 2:
				q.options.Budget = budget
			case 3:
				q.maps = someOf(rng, mapCount, mapCount)
			}
		}
		for ok := true; ok && reads > 0; reads-- {
			q.stranger = r.crowd[r.turn.Add(1)%int64(len(r.crowd))]
			ok = r.judge(q, way.name, way.read)
		}
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), hang)
	defer cancel()
	if err := budget.Acquire(ctx, budget.Limit()); err != nil {
		r.fail("reads did not give back their budget: %v", err)
	}
}

// judge makes one read, cancelling a few in mid-course, and counts how it ended.
// It reports whether it succeeded.
func (r *run) judge(q *query, way string, read func(*query, context.Context) error) bool {
	ctx, cancel := context.WithTimeout(r.t.Context(), hang)
	defer cancel()
	if q.rng.IntN(20) == 0 {
		defer time.AfterFunc(time.Duration(q.rng.IntN(3000))*time.Microsecond, cancel).Stop()
	}
	spare := r.services[q.spare].proxy.Addr()
	q.options.OnFinish = func(m fetcher.Metrics) {
		served := slices.ContainsFunc(m.Addresses, func(a fetcher.AddressMetrics) bool { return a.Addr == spare && a.Bytes > 0 })
		for event, happened := range map[string]bool{
			retried: m.Retries > 0, failedOver: served && m.Retries > 0, readLocally: m.LocalBytes > 0, spilled: m.SpilledBytes > 0,
		} {
			if happened && m.Err == nil {
				r.events.add(event)
			}
		}
		r.bytes.Add(m.RemoteBytes + m.LocalBytes)
	}
	var removed bool
	q.with(func() { removed = q.removed && q.found == nil })

	switch err := read(q, ctx); {
	case err == nil && removed:
		r.fail("a read of %v succeeded after its removal", q.id)
	case err == nil:
		r.exact.add(way)
		return true
	case errors.Is(err, context.Canceled) && ctx.Err() != nil:
		r.events.add(cancelled)
	case !q.explains(err):
		r.fail("%s, %v, maps %v, partitions %v, %+v: %v", way, q.id, q.maps, q.partitions, q.options, err)
	case passing(err):
		r.failed.add(shuffle.KindOf(err).Name())
	default:
		r.events.add(refused + shuffle.KindOf(err).Name())
		r.pause(50 * time.Millisecond)
	}
	return false
}

func (q *query) blocks(ctx context.Context) error {
	q.options.Maps = &q.maps
	read, err := q.node.Read(ctx, q.id, q.partitions, q.options)
	if err != nil {
		return err
	}
	return q.drain(ctx, read)
}

// alone reads as an engine with a tracker of its own would, at times with no sizes.
func (q *query) alone(ctx context.Context) (err error) {
	if q.found == nil {
		if q.found, err = q.node.Tracker().Lookup(ctx, tracker.Query{Shuffle: q.id, Partitions: q.partitions, Maps: &q.maps}); err != nil {
			return err
		}
	}
	sources := slices.Clone(q.found.Sources)
	for i := range sources {
		if q.rng.IntN(4) == 0 {
			sources[i].Sizes = nil
		}
	}
	q.options.InOrder = q.rng.IntN(2) == 0
	read, err := q.stranger.Fetch(ctx, fetcher.Request{
		Shuffle: q.id, Partitions: q.partitions, Sources: sources,
		ReadOptions: fetcher.ReadOptions{InOrder: q.options.InOrder, MaxBytes: q.options.MaxBytes, Budget: q.options.Budget, OnFinish: q.options.OnFinish},
	})
	if err != nil {
		return err
	}
	return q.drain(ctx, read)
}

// drain checks each byte as it comes: a read that fails later may not have handed
// over a wrong one either. It leaves a few blocks half read.
func (q *query) drain(ctx context.Context, read *fetcher.Read) error {
	defer read.Close()
	owed, err := q.expect(read.Attempts(), q.maps, q.partitions)
	if err != nil {
		return err
	}
	for block, err := range read.All(ctx) {
		if err != nil {
			return err
		}
		i := slices.Index(owed, block.ID())
		if i < 0 || i > 0 && q.options.InOrder {
			return violated("block %v came, and %v are owed", block.ID(), owed)
		}
		owed = slices.Delete(owed, i, i+1)
		want := q.block(block.ID())
		if block.Len() != int64(len(want)) {
			return violated("block %v has %d bytes, not %d", block.ID(), block.Len(), len(want))
		}
		for more := true; more; more = len(want) == 0 || q.rng.IntN(20) > 0 {
			piece, err := block.Next(ctx)
			if err == io.EOF && len(want) == 0 { //nolint:errorlint // only a bare EOF is the end
				break
			} else if err != nil {
				return err
			} else if len(piece) == 0 || !bytes.HasPrefix(want, piece) {
				return violated("block %v is wrong %d bytes before its end", block.ID(), len(want))
			}
			want = want[len(piece):]
		}
	}
	if len(owed) > 0 {
		return violated("the read ended without %v", owed)
	}
	return nil
}

// streams advances the streams of a merge in random order.
func (q *query) streams(ctx context.Context) error {
	q.options.Maps = &q.maps
	merge, err := q.node.Streams(ctx, q.id, q.partitions, q.options)
	if err != nil {
		return err
	}
	defer merge.Close()
	owed, err := q.expect(merge.Attempts(), q.maps, q.partitions)
	if err != nil {
		return err
	}
	want := map[int][]byte{}
	for _, id := range owed {
		want[id.Map] = append(want[id.Map], q.block(id)...)
	}
	buf := make([]byte, 64<<10)
	for open := slices.Clone(merge.Streams); len(open) > 0; {
		i := q.rng.IntN(len(open))
		s := open[i]
		n, err := s.Read(buf[:1+q.rng.IntN(len(buf))])
		if !bytes.HasPrefix(want[s.Map], buf[:n]) {
			return violated("the stream of map %d is wrong %d bytes before its end", s.Map, len(want[s.Map]))
		}
		if want[s.Map] = want[s.Map][n:]; err == io.EOF && len(want[s.Map]) == 0 { //nolint:errorlint // only a bare EOF is the end
			open = slices.Delete(open, i, i+1)
			delete(want, s.Map)
		} else if err != nil {
			return err
		}
	}
	if len(want) > 0 {
		return violated("%d maps had no stream", len(want))
	}
	return nil
}

// intoFile pins the attempts of an earlier read, and writes over its last bytes.
func (q *query) intoFile(ctx context.Context) error {
	earlier, err := q.node.Read(ctx, q.id, q.partitions, sluice.ReadOptions{Maps: &q.maps})
	if err != nil {
		return err
	}
	_ = earlier.Close()
	q.options.Maps, q.options.Pinned = &q.maps, earlier.Attempts()
	owed, err := q.expect(q.options.Pinned, q.maps, q.partitions)
	if err != nil {
		return err
	}
	end, err := q.file.Seek(q.rng.Int64N(100), io.SeekStart)
	if err != nil {
		return err
	}
	places, err := q.node.ReadToFile(ctx, q.id, q.partitions, q.file, q.options)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(places, owed, func(p fetcher.Placement, id shuffle.BlockID) bool { return p.Block == id }) {
		return violated("the file has %v, not %v", places, owed)
	}
	for _, place := range places {
		got := make([]byte, place.Length)
		if _, err := q.file.ReadAt(got, end); err != nil || place.Offset != end {
			return violated("%v is not at %d: %v", place, end, err)
		}
		if err := q.check(place.Block, got); err != nil {
			return err
		}
		end += place.Length
	}
	return nil
}
