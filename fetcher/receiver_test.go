package fetcher_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice-shuffle/sluice/fetcher"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// answer returns the sound answer for a map's only block, as that span of a request.
func (c *cluster) answer(span int) (wire.Data, []byte) {
	o := c.outputs[span]
	block := wire.Block{Length: int64(len(o.Blocks[0])), Checksum: o.Index.Checksums[0]}
	return wire.Data{Span: span, Payload: len(o.Blocks[0]), Checksums: true, Blocks: []wire.Block{block}}, o.Blocks[0]
}

func TestAServerThatPredatesBatchesMayAnswerInAnyOrder(t *testing.T) {
	c := newCluster(t).add(2, 10).add(1, 40_000).add(2, 700)
	request := c.request(liar(t, func(id uint32) (frames []byte) {
		for _, span := range []int{3, 0, 4, 2, 1} {
			d, payload := c.answer(span)
			frames, _ = wire.AppendFrame(frames, wire.KindData, id, &d)
			frames = append(frames, payload...)
		}
		return frames
	}))
	c.readAll(c.fetcher(fetcher.Options{Retries: -1}), request)
}

func TestABatchThatBreaksTheProtocolIsAnError(t *testing.T) {
	c := newCluster(t).add(3, 10)
	for name, test := range map[string]struct {
		kind   shuffle.Kind
		spans  []int
		change func(*wire.Data)
		cut    int // bytes that are missing at the end
	}{
		"no answer":      {kind: shuffle.ErrInvalid},
		"a span twice":   {kind: shuffle.ErrInvalid, spans: []int{0, 1, 1}},
		"one too many":   {kind: shuffle.ErrInvalid, spans: []int{0, 1, 2, 0}},
		"a span missing": {kind: shuffle.ErrLost, spans: []int{0, 2}},
		"cut short":      {kind: shuffle.ErrLost, spans: []int{0, 1, 2}, cut: 1},
		"unknown spans":  {kind: shuffle.ErrInvalid, spans: []int{0, 1, 2}, change: func(d *wire.Data) { d.Span++ }},
		"extra blocks":   {kind: shuffle.ErrInvalid, spans: []int{0, 1, 2}, change: func(d *wire.Data) { d.Blocks = append(d.Blocks, wire.Block{}) }},
		"huge blocks":    {kind: shuffle.ErrInvalid, spans: []int{0, 1, 2}, change: func(d *wire.Data) { d.Blocks[0].Length = 1 << 49 }},
		"no checksums":   {kind: shuffle.ErrUnsupported, spans: []int{0, 1, 2}, change: func(d *wire.Data) { d.Checksums = false }},
	} {
		t.Run(name, func(t *testing.T) {
			c := *c
			c.t = t
			addr := liar(t, func(id uint32) []byte {
				var table wire.Batch
				var payloads []byte
				for _, span := range test.spans {
					d, payload := c.answer(span)
					if test.change != nil {
						test.change(&d)
					}
					table.Add(&d)
					payloads = append(payloads, payload...)
				}
				frame, _ := wire.AppendFrame(nil, wire.KindBatch, id, &table)
				return slices.Concat(frame, payloads[:len(payloads)-test.cut])
			})
			options := fetcher.Options{Retries: -1}
			if test.kind == shuffle.ErrLost {
				options.Timeout = 200 * time.Millisecond
			}
			_ = c.failure(c.fetcher(options), c.request(addr), test.kind)
		})
	}
}
