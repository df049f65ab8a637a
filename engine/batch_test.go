package engine_test

import (
	"bytes"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/sluice-shuffle/sluice/engine"
	"github.com/sluice-shuffle/sluice/internal/testutil/testenv"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// addMaps stores outputs of one block each, and returns their spans and bytes.
func (r *rig) addMaps(lengths ...int) (spans []wire.Span, blocks [][]byte) {
	for m, length := range lengths {
		o := r.Add(id.Output(m, 0), length)
		spans, blocks = append(spans, spanOf(o, 0, 0)), append(blocks, o.Blocks[0])
	}
	return spans, blocks
}

// expectAll checks that each span of a request is answered once, in any order. The
// blocks repeat if there are more spans.
func (c *client) expectAll(spans int, blocks [][]byte) {
	c.Helper()
	answered := make([]bool, spans)
	for range spans {
		a := c.next()
		if a.err != nil || answered[a.Span] || !bytes.Equal(a.payload, blocks[a.Span%len(blocks)]) {
			c.Fatalf("span %d: %d bytes and %v", a.Span, len(a.payload), a.err)
		}
		answered[a.Span] = true
	}
}

// connectSlow returns a client whose socket holds little, so that the server's fills.
func (r *rig) connectSlow() *client {
	c := r.connect()
	must(r, c.conn.(*net.TCPConn).SetReadBuffer(64<<10))
	return c
}

// awaitFullSocket waits until the server holds answers that it cannot send.
func (r *rig) awaitFullSocket() {
	var last engine.Traffic
	unchanged := 0
	testenv.Until(r, "the socket is full", func() bool {
		stats := r.engine.Stats()
		unchanged++
		if stats.Sent.Total() != last || stats.QueuedBytes == 0 {
			last, unchanged = stats.Sent.Total(), 0
		}
		return unchanged >= 10
	})
}

func TestSlowClientsOfOneLoopGetTheirOwnBytesInAnyMixOfSizes(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		rng := rand.New(rand.NewPCG(1, 0))
		lengths := make([]int, 100)
		for m := range lengths {
			lengths[m] = []int{0, 1, 700, 2049, 4096, 9000, 32<<10 + 1, 128 << 10, 128<<10 + 1}[rng.IntN(9)]
		}
		spans, blocks := r.addMaps(lengths...)
		spans = append(spans, wire.Span{Map: len(spans), Count: 1}) // which is lost
		r.start(engine.Options{Loops: 1})

		const requests = 3
		clients, asked := []*client{r.connectSlow(), r.connectSlow(), r.connectSlow()}, map[[3]int]int{}
		for i, c := range clients {
			for range requests {
				var request []wire.Span
				for position, m := range rng.Perm(len(spans)) {
					request = append(request, spans[m])
					asked[[3]int{i, int(c.lastID) + 1, position}] = m
				}
				c.fetch(request...)
			}
		}
		r.awaitFullSocket()
		for range requests * len(spans) {
			for i, c := range clients {
				a := c.next()
				key := [3]int{i, int(a.ID), a.Span}
				m, open := asked[key]
				delete(asked, key)
				lost := m == len(blocks)
				if !open || lost != (a.err != nil) || !lost && !bytes.Equal(a.payload, blocks[m]) {
					r.Fatalf("client, request and span %v: %d bytes and %v", key, len(a.payload), a.err)
				}
			}
		}
		if got := clients[0].batches; (got > 0) != (r.features != 0) {
			r.Errorf("%d batches", got)
		}
		var want engine.Traffic
		for _, length := range lengths {
			want.Blocks += int64(requests * len(clients) * min(length, 1))
			want.Bytes += int64(requests * len(clients) * length)
		}
		testenv.Until(r, "all is counted and released", func() bool {
			r.engine.Forget(shuffle.ShuffleScope(id))
			stats := r.engine.Stats()
			return stats.Sent.Total() == want && stats.QueuedBytes == 0 && stats.Cache.Files == 0
		})
	})
}

func TestATableOfManyEmptyBlocksIsSplit(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		const spans = wire.MaxSpans
		one, blocks := r.addMaps(0)
		r.start(engine.Options{})
		c := r.connect()
		c.fetch(slices.Repeat(one, spans)...)
		c.expectAll(spans, blocks)
	})
}

func TestAFileThatShrinksWithinABatchNeverShiftsItsNeighbours(t *testing.T) {
	withAndWithoutBatches(t, func(r *rig) {
		const size, victim = 40 << 10, 2
		spans, blocks := r.addMaps(slices.Repeat([]int{size}, 5)...)
		shrinking := r.Add(id.Output(victim, 0), size)
		spans[victim], blocks[victim] = spanOf(shrinking, 0, 0), shrinking.Blocks[0]
		r.start(engine.Options{})
		c := r.connect()
		c.fetch(spans...)
		c.expectAll(len(spans), blocks)
		must(r, os.Truncate(shrinking.Path, size/2))
		c.fetch(spans...)
		for range spans {
			a := c.next()
			if a.err != nil {
				return
			}
			if !bytes.Equal(a.payload, blocks[a.Span]) {
				r.Fatalf("span %d has the wrong bytes", a.Span)
			}
		}
		r.Error("no answer failed")
	})
}
