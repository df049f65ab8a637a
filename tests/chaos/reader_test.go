//go:build linux

package chaos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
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
	*run
	*model
	node             *sluice.Node
	rng              *rand.Rand
	maps, partitions shuffle.Range
	options          sluice.ReadOptions
	gathers          bool             // it takes blocks whole, and retains some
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
	slots := r.slots
	if crowd {
		slots = slots[:mainDrivers]
	}
	for r.going() {
		m := slots[rng.IntN(len(slots))].Load()
		var followable, incomplete bool
		if m != nil {
			m.with(func() { followable, incomplete = m.followable, m.incomplete })
		}
		if m == nil || crowd && incomplete {
			r.pause(10 * time.Millisecond)
			continue
		}
		q := &query{run: r, model: m, node: m.nodes[n%len(m.nodes)], rng: rng, file: file, maps: shuffle.Range{End: mapCount}}
		way, reads := ways[len(ways)-1], 16
		if q.partitions = someOf(rng, partitionCount, 1); !crowd {
			way, reads, q.partitions = ways[rng.IntN(len(ways))], 1, someOf(rng, partitionCount, 4)
			if incomplete || followable && rng.IntN(2) == 0 {
				way.name, way.read = followingWay, (*query).following
			}
			q.options.ReportLost = m.lossy && rng.IntN(50) == 0
			q.gathers = rng.IntN(2) == 0
			switch rng.IntN(8) {
			case 0:
				q.options.MaxBytes = shuffle.PieceSize
			case 1:
				q.options.MaxBytes = shuffle.PieceSize + rng.Int64N(2*shuffle.PieceSize)
			case 2:
				q.options.Budget = budget
			case 3:
				q.maps = someOf(rng, mapCount, mapCount)
			case 4, 5:
				q.options.Budget = r.shared
			}
		}
		for ok := true; ok && reads > 0; reads-- {
			q.stranger = r.crowd[r.turn.Add(1)%int64(len(r.crowd))]
			if m.cluster != r.main {
				q.stranger = q.node.Fetcher()
			}
			ok = r.judge(q, way.name, way.read)
		}
	}
	r.checkGivenBack(budget)
}

func (r *run) checkGivenBack(budget shuffle.Budget) {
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
	spare := q.services[q.spare].proxy.Addr()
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
	case errors.Is(err, errSuperseded), errors.Is(err, errNotFollowable):
		r.pause(50 * time.Millisecond)
	case !q.explains(err) || q.missedStandby(err):
		r.fail("%s, %v, maps %v, partitions %v, %+v: %v", way, q.describe(), q.maps, q.partitions, q.options, err)
	case passing(err):
		r.failed.add(shuffle.KindOf(err).Name())
	default:
		r.events.add(refused + shuffle.KindOf(err).Name())
		r.pause(50 * time.Millisecond)
	}
	return false
}

// missedStandby reports whether a read was refused although it was free to take a
// standby attempt of every map.
func (q *query) missedStandby(err error) (missed bool) {
	_, missing := errors.AsType[*shuffle.MissingError](err)
	q.with(func() { missed = missing && q.moved && q.removing.IsZero() && q.options.Pinned == nil })
	return missed
}

// countStandby notes an exact read that ended on other attempts than it began with.
func (q *query) countStandby(first, last map[int]int64) {
	if !maps.Equal(first, last) {
		q.events.add(tookStandby)
	}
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

// streams advances the streams of a merge in random order. Each is checked against
// the attempt that it names once it has given a byte or ended.
func (q *query) streams(ctx context.Context) error {
	q.options.Maps = &q.maps
	merge, err := q.node.Streams(ctx, q.id, q.partitions, q.options)
	if err != nil {
		return err
	}
	defer merge.Close()
	if err := q.checkCurrent(); err != nil {
		return err
	}
	first, named, want := merge.Attempts(), map[int]int64{}, map[int][]byte{}
	buf := make([]byte, 64<<10)
	for open := slices.Clone(merge.Streams); len(open) > 0; {
		i := q.rng.IntN(len(open))
		s := open[i]
		n, err := s.Read(buf[:1+q.rng.IntN(len(buf))])
		ended := err == io.EOF //nolint:errorlint // only a bare EOF is the end
		if _, begun := named[s.Map]; !begun && (n > 0 || ended) {
			named[s.Map] = s.Attempt
			for p := q.partitions.Start; p < q.partitions.End; p++ {
				want[s.Map] = append(want[s.Map], q.block(q.id.Output(s.Map, s.Attempt).Block(p))...)
			}
		}
		if !bytes.HasPrefix(want[s.Map], buf[:n]) || ended && n < len(want[s.Map]) {
			return violated("the stream of map %d is wrong %d bytes before its end", s.Map, len(want[s.Map]))
		}
		want[s.Map] = want[s.Map][n:]
		if ended {
			open = slices.Delete(open, i, i+1)
		} else if err != nil {
			return err
		}
	}
	if !maps.Equal(named, merge.Attempts()) {
		return violated("the streams had attempts %v, and the merge reports %v", named, merge.Attempts())
	}
	if _, err := q.expect(named, q.maps, q.partitions); err != nil {
		return err
	}
	q.countStandby(first, named)
	return nil
}

// intoFile pins the attempts of an earlier read, and writes over its last bytes.
func (q *query) intoFile(ctx context.Context) error {
	earlier, err := q.node.Read(ctx, q.id, q.partitions, sluice.ReadOptions{Maps: &q.maps})
	if err != nil {
		return err
	}
	_ = earlier.Close()
	if err := q.checkCurrent(); err != nil {
		return err
	}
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
	if err := q.checkCurrent(); err != nil {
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
