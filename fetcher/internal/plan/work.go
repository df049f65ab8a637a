package plan

import (
	"container/heap"
	"slices"

	"github.com/sluice-shuffle/sluice/shuffle"
)

// A position is a place in the order of reading.
type position struct{ rank, partition, piece int32 }

func (a position) before(b position) bool {
	if a.rank != b.rank {
		return a.rank < b.rank
	}
	if a.partition != b.partition {
		return a.partition < b.partition
	}
	return a.piece < b.piece
}

// A span is neighbouring blocks of one source, or one piece of a block.
type span struct {
	position
	count  int32 // of partitions
	cap    int32 // the most bytes to ask for; 0 until the span is cut
	copy   uint8 // that it was last routed to
	verify bool  // its bytes came wrong once, so the server is to check its disk
	source *source
	long   *longBlock // if its block is thought to have several pieces
	length int64      // of its first block, if an answer has told it

	failed copySet  // copies that cannot serve it
	retry  *history // nil until something goes wrong
}

// A history is what has gone wrong with a span.
type history struct {
	failure *shuffle.BlockError // of the copy that failed last
	damaged int32               // which of its blocks failed the checksum, while verify is set
	busyAt  *Node               // that last answered "busy"
	locate  int                 // the lookup that it waits for, as numbered by router.asked
}

// history returns the span's history, for changing.
func (s *span) history() *history {
	if s.retry == nil {
		s.retry = new(history)
	}
	return s.retry
}

// stale reports whether nobody wants the span any more.
func (s *span) stale() bool {
	return s.source.replaced || s.long != nil && !s.long.wants(int(s.piece))
}

// rest returns a span for the blocks of s after the first n.
func (s *span) rest(n int32) span {
	return span{position: position{rank: s.rank, partition: s.partition + n}, count: s.count - n, source: s.source, failed: s.failed}
}

// A longBlock is a block of several pieces, each of which has a batch of its own.
// Its pieces are asked for by the hint, before the first answer gives its length.
type longBlock struct {
	length  int64
	exact   bool
	planned int // how many of its pieces have had a span made
	started bool
	left    bool           // the consumer has gone on to another block
	batches map[int]*Batch // by piece
}

func (l *longBlock) pieces() int { return shuffle.Extent{Length: l.length}.Pieces() }

func (l *longBlock) wants(piece int) bool { return !l.left && (piece == 0 || piece < l.pieces()) }

// firstGuess is the length of a block for which there is no hint.
const firstGuess = 64 << 10

// A workQueue holds the spans that are not in a batch, in the order of reading. It
// makes the spans of a source only when their turn comes.
type workQueue struct {
	partitions shuffle.Range
	sources    []*source // in the order of reading
	begun      int       // how many of them have had spans made
	spans      spanHeap  // of the sources that have begun
	guess      int64

	// A read in order stops at the rank gap, while the map there has to run again.
	hasGap bool
	gap    int32

	batchBytes, batchBlocks int
}

func (q *workQueue) push(s span) {
	q.spans = append(q.spans, s) // heap.Push would allocate
	heap.Fix(&q.spans, len(q.spans)-1)
}

// whole returns a span for all of a source.
func (q *workQueue) whole(s *source) span {
	return span{position: position{rank: int32(s.rank), partition: int32(q.partitions.Start)}, count: int32(q.partitions.Len()), source: s}
}

// firstBegun returns the first span among the sources that have begun, or nil.
func (q *workQueue) firstBegun() *span {
	for len(q.spans) > 0 && q.spans[0].stale() {
		q.spans.remove(0)
	}
	if len(q.spans) == 0 {
		return nil
	}
	return &q.spans[0]
}

func (q *workQueue) isBehindGap(at position) bool { return q.hasGap && at.rank > q.gap }

// empty reports whether pop has nothing to give.
func (q *workQueue) empty() bool {
	if first := q.firstBegun(); first != nil {
		return q.isBehindGap(first.position)
	}
	return q.begun == len(q.sources) || q.hasGap
}

// pop takes the first span, cut to what one answer can hold.
func (q *workQueue) pop(s *span) bool {
	for {
		switch {
		case q.empty():
			return false
		case len(q.spans) > 0:
			*s = q.spans.remove(0)
		default:
			*s = q.whole(q.sources[q.begun])
			q.begun++
		}
		if q.cut(s) {
			return true
		}
	}
}

// popPiece takes the span of one piece of a block.
func (q *workQueue) popPiece(s *span, long *longBlock, piece int) bool {
	i := slices.IndexFunc(q.spans, func(s span) bool { return s.long == long && int(s.piece) == piece })
	if i < 0 {
		return false
	}
	*s = q.spans.remove(i)
	return q.cut(s)
}

// hint returns how long a block is thought to be. Only an empty one gets 0.
func (q *workQueue) hint(s *source, partition int32) int64 {
	if s.Sizes != nil {
		return s.Sizes[int(partition)-q.partitions.Start].Bytes()
	}
	return q.guess
}

// learn adapts the guess to the length of a block that had no hint.
func (q *workQueue) learn(length int64) {
	const leastGuess = 256
	q.guess = min(max(length+length/4, q.guess-q.guess/8, leastGuess), shuffle.PieceSize)
}

// cut settles what a span asks for, and queues what it leaves out. It reports
// whether there is anything to ask for.
func (q *workQueue) cut(s *span) bool {
	if s.cap > 0 {
		return true
	}
	length := s.length
	if s.long != nil {
		length = s.long.length
	}
	for length == 0 && s.count > 0 {
		length = q.hint(s.source, s.partition)
		if length == 0 {
			s.partition++
			s.count--
		}
	}
	if s.count == 0 {
		return false
	}

	total, count := length-int64(s.piece)*shuffle.PieceSize, int32(1)
	for i := int32(1); i < min(s.count, int32(q.batchBlocks)); i++ {
		hint := q.hint(s.source, s.partition+i)
		if total+hint > int64(q.batchBytes) {
			break
		}
		total += hint
		if hint > 0 {
			count = i + 1
		}
	}
	s.cap = int32(min(total, shuffle.PieceSize))
	if count < s.count {
		q.push(s.rest(count))
		s.count = count
	}
	if length > shuffle.PieceSize && s.long == nil {
		s.long = newLongBlock(length)
	}
	if s.long != nil && int(s.piece)+1 == s.long.planned {
		q.pushNextPiece(s)
	}
	return true
}

func newLongBlock(length int64) *longBlock {
	return &longBlock{length: length, planned: 1, batches: map[int]*Batch{}}
}

// pushNextPiece queues the first piece of s's block that has no span yet, if any.
func (q *workQueue) pushNextPiece(s *span) {
	if long := s.long; long.planned < long.pieces() {
		at := position{rank: s.rank, partition: s.partition, piece: int32(long.planned)}
		q.push(span{position: at, count: 1, source: s.source, long: long, failed: s.failed})
		long.planned++
	}
}

type spanHeap []span

func (h spanHeap) Len() int           { return len(h) }
func (h spanHeap) Less(i, j int) bool { return h[i].before(h[j].position) }
func (h spanHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *spanHeap) Push(x any)        { *h = append(*h, x.(span)) }

// Pop returns nothing, since boxing the span would allocate. Use remove.
func (h *spanHeap) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}

func (h *spanHeap) remove(i int) span {
	s := (*h)[i]
	heap.Remove(h, i)
	return s
}
