package plan

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-shuffle/sluice/internal/bufpool"
	"github.com/sluice-shuffle/sluice/shuffle"
	"github.com/sluice-shuffle/sluice/wire"
)

// A Batch is spans that are asked of one node in one request, charged together, and
// received into one buffer. From Schedule until Return its exported fields and
// methods belong to whoever fetches it.
type Batch struct {
	Node          *Node
	Spans         []wire.Span
	Verify        bool // the server is to check its disk first
	Bytes, Blocks int  // the most that the spans can bring

	// Broken is why the connection failed before every span was answered. Reused
	// says that it had carried answers before, and so may just have gone stale.
	Broken error
	Reused bool

	answers    []answer     // one for each span
	table      []wire.Block // the blocks of all the answers
	unanswered int
	buffer     *bufpool.Buffer
	filled     int // bytes of buffer that answers have claimed
	cancelled  atomic.Bool

	batchState
}

// batchState is the planner's own part of a Batch.
type batchState struct {
	spans     []span // as Batch.Spans
	stage     stage
	key       position // of the first block that is not yet consumed
	charge    int64
	round     int // of its node, when it was sent
	sentAt    time.Duration
	notBefore time.Duration // for a delayed batch
	index     int           // in Planner.batches
	heapIndex int           // in Planner.next, or -1

	// The first block that is not yet consumed.
	span, block, offset int // in spans; in that span's answer; in that answer's bytes

	retained int  // blocks of it that the consumer has retained
	escaped  bool // the consumer may still refer to the buffer, which must not be reused
}

type stage uint8

const (
	delayed stage = iota // waits for its node to be tried again
	sent
	ready
	consumed // but the consumer still holds a block of it
	recalled // sent, and no longer wanted
	probing  // sent for a survey
)

// An answer is what came back for a span.
type answer struct {
	done           bool
	first, count   int32 // its blocks, in Batch.table
	offset, length int32 // its bytes, in Batch.buffer
	damaged        int32 // which of its blocks err is about
	content        shuffle.ContentID
	next           int64 // the length of the first block left out
	err            error
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

func newBatch(node *Node, verify bool) *Batch {
	b := batches.Get().(*Batch)
	b.Node, b.Verify, b.heapIndex = node, verify, -1
	return b
}

func (b *Batch) add(s *span) {
	b.spans = append(b.spans, *s)
	b.answers = append(b.answers, answer{})
	b.Spans = append(b.Spans, wire.Span{
		Map: s.source.Map, Attempt: s.source.Attempt, Content: s.source.content,
		Partition: int(s.partition), Count: int(s.count), Piece: int(s.piece), Cap: int(s.cap),
	})
	b.Bytes += int(s.cap)
	b.Blocks += int(s.count)
	b.unanswered++
}

// Discard recycles a batch that its planner will never see again.
func (b *Batch) Discard() {
	if !b.escaped {
		bufpool.Put(b.buffer)
	}
	clear(b.spans)
	*b = Batch{Spans: b.Spans[:0], answers: b.answers[:0], table: b.table[:0], batchState: batchState{spans: b.spans[:0]}}
	batches.Put(b)
}

// Cancelled reports whether the batch is no longer wanted. It need then be neither
// sent nor filled.
func (b *Batch) Cancelled() bool { return b.cancelled.Load() }

// Answered reports whether every span has had its answer.
func (b *Batch) Answered() bool { return b.unanswered == 0 }

// Failure returns why the connection broke, or else the first answer that is an error.
func (b *Batch) Failure() error {
	err := b.Broken
	for i := 0; err == nil && i < len(b.answers); i++ {
		err = b.answers[i].err
	}
	return err
}

// Violation returns the error for an answer that the protocol does not allow.
func Violation(what string) error {
	return shuffle.ErrInvalid.Errorf("the server broke the protocol: %s", what)
}

func (b *Batch) checkUnanswered(i int) error {
	if i >= len(b.answers) || b.answers[i].done {
		return Violation("a second answer to a span, or one to no span")
	}
	return nil
}

// Fail answers span i with an error. It fails if that span has had its answer.
func (b *Batch) Fail(i int, cause error) error {
	if err := b.checkUnanswered(i); err != nil {
		return err
	}
	b.answers[i] = answer{done: true, err: cause}
	b.unanswered--
	return nil
}

// FailRest answers with an error every span that has had no answer.
func (b *Batch) FailRest(cause error) {
	for i := range b.answers {
		if !b.answers[i].done {
			b.answers[i] = answer{done: true, err: cause}
		}
	}
	b.unanswered = 0
}

// Accept notes the answer to a span, if it is one that the span allows. Its payload
// belongs in the buffer after those of the answers before it: see PayloadBuffer. The caller
// must then Check, Reject or Retract it.
func (b *Batch) Accept(d *wire.Data) error {
	if err := b.checkUnanswered(d.Span); err != nil {
		return err
	}
	s, payload := &b.Spans[d.Span], 0
	for _, block := range d.Blocks {
		if block.Length > shuffle.PieceSize && len(d.Blocks) > 1 {
			return Violation("a block of several pieces is not alone in its answer")
		}
		payload += block.PieceLen(s.Piece)
	}
	switch {
	case len(d.Blocks) > s.Count || d.Payload > s.Cap || d.Payload != payload:
		return Violation("an answer is longer than was allowed, or than it says")
	case len(d.Blocks) == 0 && (wire.Block{Length: d.Next}).PieceLen(s.Piece) <= s.Cap:
		return Violation("a block was left out that would have fitted")
	}
	b.answers[d.Span] = answer{
		done: true, first: int32(len(b.table)), count: int32(len(d.Blocks)),
		offset: int32(b.filled), length: int32(payload), content: d.Content, next: d.Next,
	}
	b.table = append(b.table, d.Blocks...)
	b.filled += payload
	b.unanswered--
	return nil
}

// PayloadBuffer returns the buffer for the payloads that were accepted last, of n bytes
// together. The buffer is taken only now, so that it is one that was just in use and
// is still in the processor's cache.
func (b *Batch) PayloadBuffer(n int) []byte {
	if n == 0 {
		return nil
	}
	if b.buffer == nil {
		size := b.Bytes
		if b.Answered() {
			size = b.filled
		}
		b.buffer = bufpool.Get(size)
	}
	return b.buffer.B[b.filled-n : b.filled]
}

// NextPayloadBuffer returns the buffer for the payload of the next answer, of n bytes, so that it
// can be filled before the answer is accepted.
func (b *Batch) NextPayloadBuffer(n int) []byte {
	if b.buffer == nil {
		b.buffer = bufpool.Get(b.Bytes)
	}
	return b.buffer.B[b.filled : b.filled+n]
}

// Reject makes an accepted answer a failure.
func (b *Batch) Reject(i int, cause error) { b.answers[i].err = cause }

// Retract takes back an accepted answer whose payload did not arrive. Nothing more
// may be accepted after that.
func (b *Batch) Retract(i int) {
	b.answers[i] = answer{}
	b.unanswered++
}

// Check rejects an answer, with the given error, if its payload fails its checksums.
func (b *Batch) Check(i int, mismatch error) {
	a, piece := &b.answers[i], b.Spans[i].Piece
	if a.err != nil || a.length == 0 {
		return
	}
	payload := b.buffer.B[a.offset : a.offset+a.length]
	for n, block := range b.blocksOf(a) {
		size := block.PieceLen(piece)
		if size > 0 && shuffle.Checksum(payload[:size]) != block.Checksum {
			a.err, a.damaged = mismatch, int32(n)
			return
		}
		payload = payload[size:]
	}
}

func (b *Batch) blocksOf(a *answer) []wire.Block { return b.table[a.first : a.first+a.count] }

// Received returns the sound bytes that have come, and how many blocks end in them.
func (b *Batch) Received() (bytes, blocks int64) {
	for i := range b.answers {
		a := &b.answers[i]
		if a.err != nil {
			continue
		}
		bytes += int64(a.length)
		for _, block := range b.blocksOf(a) {
			if (shuffle.Extent{Length: block.Length}).Pieces() == b.Spans[i].Piece+1 {
				blocks++
			}
		}
	}
	return bytes, blocks
}

// seek moves on to the first block, from the current one, that has bytes for the
// consumer, and reports whether there is one.
func (b *Batch) seek() bool {
	for ; b.span < len(b.spans); b.span, b.block, b.offset = b.span+1, 0, 0 {
		s, a := &b.spans[b.span], &b.answers[b.span]
		if s.stale() {
			continue
		}
		for ; b.block < int(a.count); b.block++ {
			if b.table[int(a.first)+b.block].Length > 0 {
				return true
			}
		}
	}
	return false
}

// position returns the place of the current block.
func (b *Batch) position() position {
	at := b.spans[b.span].position
	at.partition += int32(b.block)
	return at
}

// A batchHeap yields the batch with the lowest key.
type batchHeap []*Batch

func (h batchHeap) Len() int           { return len(h) }
func (h batchHeap) Less(i, j int) bool { return h[i].key.before(h[j].key) }

func (h batchHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *batchHeap) Push(x any) {
	b := x.(*Batch)
	b.heapIndex = len(*h)
	*h = append(*h, b)
}

func (h *batchHeap) Pop() any {
	last := len(*h) - 1
	b := (*h)[last]
	b.heapIndex = -1
	*h = (*h)[:last]
	return b
}
